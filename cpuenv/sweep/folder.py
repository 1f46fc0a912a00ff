"""A sweep's folder: its list, its logs, and the record of what has run."""

import contextlib
import fcntl
import itertools
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import BadUsage
from .commands import Command

RECORD, VERSION = "record.jsonl", 1
LOCK_TRIES, LOCK_PAUSE = 20, 0.05  # a sweep that was killed holds it until its commands have ended


class Outcome(NamedTuple):
    """A line of the record."""

    command: str
    occurrence: int
    folder: str
    """The working folder."""
    status: int
    seconds: float
    cpus: list[int]
    gpus: list[str]
    peak_bytes: int | None
    log: str


def numbered(stem: str, suffix: str = "") -> Iterator[str]:
    yield stem + suffix
    yield from (f"{stem}.{number}{suffix}" for number in itertools.count(2))


def new_folder() -> Path:
    names = numbered(time.strftime("sweep-%Y-%m-%d-%H%M%S"))
    while True:
        with contextlib.suppress(FileExistsError):
            os.mkdir(name := next(names))
            return Path(name)


class Folder:
    """The record only grows, by whole lines. A last one that was cut short does not count."""

    def __init__(self, path: Path) -> None:
        self.path, self.working = path, os.getcwd()
        self.unwritten: list[dict[str, Any]] = []
        self.settings: dict[str, Any] = {}  # the last that the record holds
        path.mkdir(parents=True, exist_ok=True)
        self.descriptor = os.open(path / RECORD, os.O_RDWR | os.O_CREAT, 0o666)
        self.lock()
        self.size = 0

    def lock(self) -> None:
        for _ in range(LOCK_TRIES):
            try:
                return fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(LOCK_PAUSE)
            except OSError:  # some network file systems have no locks
                return None
        raise BadUsage(f"{self.path} is in use by another sweep")

    def entries(self) -> Iterator[Any]:
        self.size = 0
        with open(self.descriptor, "rb", closefd=False) as file:
            file.seek(0)
            for line in file:
                if line.endswith(b"\n"):
                    self.size += len(line)
                    yield json.loads(line)
        yield from self.unwritten

    def outcomes(self) -> Iterator[Outcome]:
        """Read the record, with its settings. Yield the outcomes for this working folder."""
        try:
            for entry in self.entries():
                if "version" in entry:
                    if entry["version"] != VERSION:
                        raise BadUsage(f"{self.path / RECORD} is from a later release of cpuenv")
                    self.settings = {name: entry[name] for name in ("trainers", "threads")}
                elif (outcome := Outcome(**entry)).folder == self.working:
                    yield outcome
        except BadUsage:
            raise
        except (ValueError, TypeError, KeyError):
            raise BadUsage(f"{self.path / RECORD} is not a sweep's record, or is damaged") from None

    def latest(self, commands: list[Command]) -> list[Outcome | None]:
        found = {(each.command, each.occurrence): each for each in self.outcomes()}
        return [found.get((command.text, command.occurrence)) for command in commands]

    def append(self, entry: dict[str, Any]) -> None:
        """Raises OSError. The entry is then written along with the next one."""
        self.unwritten.append(entry)
        data = "".join(json.dumps(each) + "\n" for each in self.unwritten).encode()
        os.ftruncate(self.descriptor, self.size)
        written = 0
        while written < len(data):
            written += os.pwrite(self.descriptor, data[written:], self.size + written)
        self.size += written
        self.unwritten.clear()

    def begin(self, listed: bytes, trainers: int, threads: int | str) -> Path:
        """Note this run's settings, and keep its list. Return where that is."""
        paths = (self.path / name for name in numbered("commands", ".txt"))
        path = next(each for each in paths if not each.exists() or each.read_bytes() == listed)
        if not path.exists():
            partial = self.path / ".commands"
            partial.write_bytes(listed)
            partial.rename(path)
        self.append({"version": VERSION, "trainers": trainers, "threads": threads})
        return path

    def new_log(self, line: int) -> tuple[str, int]:
        """Return its name and its descriptor. Earlier logs are kept."""
        names, flags = numbered(f"{line:04}", ".log"), os.O_WRONLY | os.O_APPEND | os.O_CREAT
        while True:
            with contextlib.suppress(FileExistsError):
                name = next(names)
                return name, os.open(self.path / name, flags | os.O_EXCL, 0o666)
