"""Small facts about live processes. One that is gone or off limits reads as empty."""

from __future__ import annotations

import os

FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC


def read(process: int | str, name: str) -> bytes:
    try:
        with open(f"/proc/{process}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def stat_fields(process: int | str) -> list[bytes]:
    """Return the fields after the name, which may itself hold spaces and brackets."""
    return read(process, "stat").rpartition(b")")[2].split()


def parent_of(process: int | str) -> int:
    fields = stat_fields(process)
    return int(fields[1]) if fields else 0


def is_fork(process: int | str = "self") -> bool:
    fields = stat_fields(process)
    return bool(fields and int(fields[6]) & FORKED_WITHOUT_EXEC)


def name_of(process: int | str) -> str:
    return os.fsdecode(read(process, "comm")).rstrip("\n")


def environment_at_exec(process: int | str) -> dict[str, str]:
    entries = os.fsdecode(read(process, "environ")).split("\0")
    return dict(entry.partition("=")[::2] for entry in entries if entry)


def numbered(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except OSError:
        return []


def process_ids() -> list[int]:
    return numbered("/proc")


def thread_ids(process: int | str = "self") -> list[int]:
    return numbered(f"/proc/{process}/task")


def loaded_libraries(process: int | str = "self") -> list[str]:
    lines = (line for line in read(process, "maps").split(b"\n") if b".so" in line)
    return list(dict.fromkeys(os.fsdecode(line.split(None, 5)[-1]) for line in lines))


def mask_of(thread: int) -> list[int]:
    try:
        return sorted(os.sched_getaffinity(thread))
    except (OSError, AttributeError):
        return []
