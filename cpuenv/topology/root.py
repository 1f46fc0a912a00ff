"""Every read of a machine goes through a Root, so that any captured machine replays."""

from __future__ import annotations

import os

from ..cpulist import parse_list, parse_mask
from ..errors import BadUsage
from ..text import whole_number

LSCPU_COPY = "commands/lscpu"
MAX_FILE_BYTES = 256 << 20


class Root:
    """Paths are relative and use `/`. A file that cannot be read counts as absent."""

    live = False

    def read_bytes(self, path: str) -> bytes | None:
        raise NotImplementedError

    def names(self, folder: str) -> list[str]:
        raise NotImplementedError

    def may_open(self, device: str) -> bool:
        """Whether a device file that is listed may be used."""
        return True

    def lscpu(self) -> str | None:
        return self.text(LSCPU_COPY)

    def text(self, path: str) -> str | None:
        data = self.read_bytes(path)
        return None if data is None else data.decode(errors="surrogateescape").strip("\0 \t\r\n")

    def number(self, path: str) -> int | None:
        return whole_number(self.text(path))

    def cpus(self, *paths: str) -> list[int] | None:
        """Read the first of `paths` that holds a CPU list or, going by its name, a mask."""
        for path in paths:
            is_mask = path.endswith(("map", "_siblings", "local_cpus"))
            if text := self.text(path):
                try:
                    return parse_mask(text) if is_mask else parse_list(text)
                except BadUsage as error:
                    raise BadUsage(f"/{path}: {error}") from None
                except ValueError:
                    continue
        return None

    def numbered(self, folder: str, prefix: str) -> list[int]:
        """Return N for each entry of `folder` named `prefix` + N."""
        endings = (name[len(prefix) :] for name in self.names(folder) if name.startswith(prefix))
        return sorted(n for n in map(whole_number, endings) if n is not None)


class LiveRoot(Root):
    live = True

    def locate(self, path: str) -> str:
        return f"/{path}"

    def read_bytes(self, path: str) -> bytes | None:
        try:
            with open(self.locate(path), "rb", buffering=0) as file:
                return file.readall()
        except (OSError, ValueError):
            return None

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self.locate(folder))
        except (OSError, ValueError):
            return []

    def may_open(self, device: str) -> bool:
        # This asks the device cgroup too, and does not wake the device as opening it would.
        return not self.live or os.access(self.locate(device), os.R_OK)

    def lscpu(self) -> str | None:
        import subprocess

        try:
            return subprocess.run(
                ["lscpu", "--parse=CPU,CORE,SOCKET,NODE,CACHE"],
                env={**os.environ, "LC_ALL": "C", "LANGUAGE": "C"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=5,
                check=True,
            ).stdout.decode(errors="replace")
        except (OSError, subprocess.SubprocessError):
            return None


class FolderRoot(LiveRoot):
    """A captured machine in a folder. Links that leave the folder lead nowhere."""

    live = False

    def __init__(self, folder: str) -> None:
        self.top = os.path.join(os.path.realpath(folder), "")

    def locate(self, path: str) -> str:
        real = os.path.realpath(self.top + path)
        if not os.path.join(real, "").startswith(self.top):
            raise FileNotFoundError(path)
        # A pipe would block the read, and a device might never end it.
        is_file = os.path.isfile(real) and os.stat(real).st_size <= MAX_FILE_BYTES
        if not (is_file or os.path.isdir(real)):
            raise FileNotFoundError(path)
        return real

    def lscpu(self) -> str | None:
        return Root.lscpu(self)
