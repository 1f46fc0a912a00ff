"""Measure a data folder within a fixed time: count every file, but stat and read only a sample."""

import contextlib
import os
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass

from ..system import procfs
from .counters import named_numbers

COUNT_SECONDS, STAT_SECONDS, READ_SECONDS = 5.0, 1.0, 2.0
SAMPLE_FILES = 50_000
MOST_OF_ONE_FILE = 64 << 20


@dataclass(frozen=True)
class Storage:
    files: int
    counted_all: bool
    size: int
    size_is_exact: bool
    files_read: int
    bytes_per_second: float
    from_disk: float
    """The share of the sample that did not come from the page cache."""
    seconds_for_all: float | None
    unreadable: int


def walk(top: str, failures: list[str]) -> Iterator[str]:
    folders, linked = [top], {os.path.realpath(top)}
    while folders:
        folder = folders.pop()
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif not entry.is_symlink():
                        yield from [entry.path] * entry.is_file()
                    elif os.path.isfile(entry.path):
                        yield entry.path
                    elif os.path.isdir(real := os.path.realpath(entry.path)) and is_apart(
                        real, linked
                    ):
                        linked.add(real)
                        folders.append(real)
        except OSError:
            failures.append(folder)


def is_apart(folder: str, known: set[str]) -> bool:
    """Data sets link to folders elsewhere. A link into or above the tree would count it twice."""
    return all(os.path.commonpath([folder, other]) not in (folder, other) for other in known)


def disk_bytes() -> int:
    return named_numbers(procfs.read("self", "io")).get(b"read_bytes", 0)


def measure_storage(top: str) -> Storage:
    chooser, failures = random.Random(0), list[str]()
    files, sample, counted_all = 0, list[str](), True
    deadline = time.monotonic() + COUNT_SECONDS
    for files, path in enumerate(walk(top, failures), 1):
        if files <= SAMPLE_FILES:
            sample.append(path)
        elif (slot := int(chooser.random() * files)) < SAMPLE_FILES:
            sample[slot] = path
        if time.monotonic() > deadline:
            counted_all = False
            break
    chooser.shuffle(sample)

    sizes, deadline = {}, time.monotonic() + STAT_SECONDS
    for path in sample:
        with contextlib.suppress(OSError):
            sizes[path] = os.stat(path).st_size
        if time.monotonic() > deadline:
            break
    size = sum(sizes.values()) * files // max(1, len(sizes))

    files_read = bytes_read = 0
    whole_files_seconds, buffer = 0.0, bytearray(1 << 20)
    disk_before, started = disk_bytes(), time.monotonic()
    for path, length in sizes.items():
        opened, got = time.monotonic(), 0
        try:
            with open(path, "rb", buffering=0) as file:
                while got < MOST_OF_ONE_FILE and (more := file.readinto(buffer)):
                    got += more
                    if time.monotonic() > started + READ_SECONDS:
                        break
        except OSError:
            failures.append(path)
            continue
        files_read, bytes_read = files_read + 1, bytes_read + got
        whole_files_seconds += (time.monotonic() - opened) * (
            length / got if 0 < got < length else 1
        )
        if time.monotonic() > started + READ_SECONDS:
            break
    return Storage(
        files=files,
        counted_all=counted_all,
        size=size,
        size_is_exact=counted_all and len(sizes) == files,
        files_read=files_read,
        bytes_per_second=bytes_read / max(time.monotonic() - started, 1e-9),
        from_disk=min(1.0, (disk_bytes() - disk_before) / max(1, bytes_read)),
        seconds_for_all=whole_files_seconds * files / files_read if files_read else None,
        unreadable=len(failures),
    )
