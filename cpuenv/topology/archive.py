"""Read a captured machine from a tar archive, in memory: nothing is unpacked to disk."""

from __future__ import annotations

import bz2
import gzip
import io
import json
import lzma
import posixpath
import tarfile
import zlib
from typing import IO, cast

from ..errors import BadUsage, Failure
from .root import MAX_FILE_BYTES, Root

MANIFEST = "cpuenv-capture.json"
FORMAT_VERSION = 1
MAX_LINK_HOPS = 40


class ArchiveRoot(Root):
    def __init__(self, files: dict[str, bytes], links: dict[str, str]) -> None:
        self.files, self.links = files, links
        self.folders: dict[str, set[str]] = {}
        for path in [*files, *links]:
            while path:
                path, _, name = path.rpartition("/")
                if name in self.folders.setdefault(path, set()):
                    break
                self.folders[path].add(name)
        tops = self.folders.get("", set())
        is_wrapped = len(tops) == 1 and not tops & {"proc", "sys", "commands", MANIFEST}
        self.top = min(tops) if is_wrapped else ""

    def follow(self, path: str) -> str:
        done, waiting, hops = self.top, path.split("/")[::-1], 0
        while waiting and hops < MAX_LINK_HOPS:
            done = posixpath.join(done, waiting.pop())
            if done in self.links:
                waiting += self.links[done].split("/")[::-1]
                done, hops = "", hops + 1
        return done

    def read_bytes(self, path: str) -> bytes | None:
        return self.files.get(self.follow(path))

    def names(self, folder: str) -> list[str]:
        return list(self.folders.get(self.follow(folder), ()))


class Unpacker:
    """The unpacked bytes of a file, which may not pass the size limit."""

    def __init__(self, file: io.BufferedReader) -> None:
        magic, self.total = file.peek(6), 0
        self.stream: io.BufferedIOBase = file
        if magic.startswith(b"\x1f\x8b"):
            self.stream = gzip.GzipFile(fileobj=file)
        elif magic.startswith(b"\xfd7zXZ"):
            self.stream = lzma.LZMAFile(file)  # noqa: SIM115
        elif magic.startswith(b"BZh"):
            self.stream = bz2.BZ2File(file)

    def check_room(self, size: int) -> None:
        if self.total + size > MAX_FILE_BYTES:
            raise BadUsage(
                f"the archive unpacks to more than the limit of {MAX_FILE_BYTES >> 20} MiB"
            )

    def read(self, size: int) -> bytes:
        data = self.stream.read(size)
        self.check_room(len(data))
        self.total += len(data)
        return data


def inside(path: str, member: tarfile.TarInfo) -> str:
    normal = posixpath.normpath(path)
    if normal.startswith("/") or normal.split("/")[0] == "..":
        raise Failure(f"the archive's entry {member.name!r} points outside its folder")
    return normal


def unpack(file: io.BufferedReader) -> ArchiveRoot:
    stream, files, links = Unpacker(file), {}, {}
    with tarfile.open(fileobj=cast("IO[bytes]", stream), mode="r|") as archive:
        for member in archive:
            name = inside(member.name, member)
            stream.check_room(member.size)
            if member.issym():
                links[name] = inside(
                    posixpath.join(posixpath.dirname(name), member.linkname), member
                )
            elif member.islnk():
                links[name] = inside(member.linkname, member)
            elif (
                member.isfile() and not member.issparse() and (data := archive.extractfile(member))
            ):
                files[name] = data.read()
        # tarfile takes a cut or garbled header for the end. The real end is blocks of zeros.
        rest = archive.fileobj.read(tarfile.BLOCKSIZE) if archive.fileobj else b""
        if rest != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it ends early")
    while stream.read(1 << 20):  # the checksum comes last
        pass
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
    except (OSError, EOFError, ValueError, tarfile.TarError, lzma.LZMAError, zlib.error) as error:
        raise Failure(f"{path!r} is damaged or not a tar archive: {error}") from None
    except (KeyError, TypeError):
        raise Failure(f"{path!r} is damaged: its {MANIFEST} gives no version") from None
    if version != FORMAT_VERSION:
        raise Failure(
            f"{path!r} has format version {version!r}, and this cpuenv reads {FORMAT_VERSION}:"
            " upgrade cpuenv"
        )
    return root
