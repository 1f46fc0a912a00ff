"""Read a captured machine from a tar archive, in memory: nothing is unpacked to disk."""

from __future__ import annotations

import io
import json
import lzma
import posixpath
import zlib

from ..errors import BadUsage, Failure
from . import tar
from .root import Root

MANIFEST = "cpuenv-capture.json"
FORMAT_VERSION = 1
MAX_LINK_HOPS = 40
MAX_DEPTH = 40  # sysfs nests less than half as deep
CONTENTS = {"proc", "sys", "dev", "commands", MANIFEST}


class ArchiveRoot(Root):
    def __init__(self, files: dict[str, bytes | None], links: dict[str, str]) -> None:
        self.files, self.links = files, links
        self.folders: dict[str, set[str]] = {}
        for path in [*files, *links]:
            while path and path.count("/") < MAX_DEPTH:
                path, _, name = path.rpartition("/")
                if name in self.folders.setdefault(path, set()):
                    break
                self.folders[path].add(name)
        # The machine may lie in one folder, beside a README or the `._` files of macOS.
        tops = self.folders.get("", set())
        machines = [top for top in tops if self.folders.get(top, set()) & CONTENTS]
        self.top = machines[0] if len(machines) == 1 and not tops & CONTENTS else ""

    def follow(self, path: str) -> str:
        done, waiting, hops = self.top, path.split("/")[::-1], 0
        while waiting and hops < MAX_LINK_HOPS:
            done = posixpath.join(done, waiting.pop())
            if done in self.links:
                waiting += self.links[done].split("/")[::-1]
                done, hops = "", hops + 1
        return done

    def read_bytes(self, path: str) -> bytes | None:
        data = self.files.get(name := self.follow(path))
        if data is None and name in self.files:
            raise BadUsage(
                f"the archive's {path} is over the limit of {tar.MAX_FILE >> 20} MiB a file"
            )
        return data

    def names(self, folder: str) -> list[str]:
        return list(self.folders.get(self.follow(folder), ()))


def inside(path: str, entry: str) -> str:
    normal = posixpath.normpath(path) if "/." in path or "//" in path or path[:1] == "." else path
    if normal.startswith("/") or normal.split("/")[0] == "..":
        raise Failure(f"the archive's entry {entry[:200]!r} points outside its folder")
    return normal.rstrip("/")


def unpack(file: io.BufferedReader) -> ArchiveRoot:
    files, links = {}, {}
    for kind, entry, link, data in tar.entries(file):
        name = inside(entry, entry)
        if kind == tar.SYMBOLIC_LINK:
            links[name] = inside(posixpath.join(posixpath.dirname(name), link), entry)
        elif kind == tar.HARD_LINK:
            links[name] = inside(link, entry)
        elif kind == tar.FILE:
            files[name] = data
    return ArchiveRoot(files, links)


def read_archive(path: str) -> ArchiveRoot:
    try:
        with open(path, "rb") as file:
            root = unpack(file)
        manifest = root.text(MANIFEST)
        version = FORMAT_VERSION if manifest is None else json.loads(manifest)["version"]
    except BadUsage:
        raise
    except PermissionError as error:
        raise Failure(f"cannot read {path!r}: {error.strerror}") from None
    except (OSError, EOFError, ValueError, lzma.LZMAError, zlib.error) as error:
        raise Failure(f"{path!r} is damaged or not a tar archive: {error}") from None
    except (KeyError, TypeError, RecursionError):
        raise Failure(f"{path!r} is damaged: its {MANIFEST} gives no version") from None
    if version != FORMAT_VERSION:
        raise Failure(
            f"{path!r} has format version {version!r}, and this cpuenv reads {FORMAT_VERSION}:"
            " upgrade cpuenv"
        )
    return root
