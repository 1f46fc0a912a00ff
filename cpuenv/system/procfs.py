"""Small facts about live processes. One that is gone or off limits reads as empty."""

from __future__ import annotations

import os
import sys
import time
from io import FileIO

from ..errors import tolerate
from ..text import whole_number

FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC
LIMIT_NAME_WIDTH, FEW_FILES = 26, 50
TICK = 1 / os.sysconf("SC_CLK_TCK") if hasattr(os, "sysconf") else 0.01


class Stat:
    """The fields of /proc/PID/stat. Times are in seconds."""

    def __init__(self, name: str, fields: list[bytes]) -> None:
        self.name, self.state = name, fields[0]
        self.parent, self.group, self.flags = int(fields[1]), int(fields[2]), int(fields[6])
        self.faults = int(fields[7]) + int(fields[9])
        self.in_user, self.in_kernel = int(fields[11]) * TICK, int(fields[12]) * TICK
        self.started, self.cpu = int(fields[19]) * TICK, int(fields[36])


def read(process: int | str, name: str) -> bytes:
    with tolerate(OSError), FileIO(f"/proc/{process}/{name}") as file:  # jobs mock `open`
        return file.readall()
    return b""


def stat(process: int | str) -> Stat | None:
    front, _, back = read(process, "stat").rpartition(b")")  # the name may hold brackets itself
    fields = back.split()
    return Stat(os.fsdecode(front.partition(b"(")[2]), fields) if len(fields) > 36 else None


def now() -> float:
    """Seconds since the boot. Not time.monotonic, which jobs fake in their tests."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) if sys.platform == "linux" else time.monotonic()


def age() -> float | None:
    known = stat("self")
    return now() - known.started if known else None


def is_fork(process: int | str = "self") -> bool:
    known = stat(process)
    return bool(known and known.flags & FORKED_WITHOUT_EXEC)


def name_of(process: int | str) -> str:
    return os.fsdecode(read(process, "comm")).rstrip("\n")


def environment_at_exec(process: int | str) -> dict[str, str]:
    entries = os.fsdecode(read(process, "environ")).split("\0")
    return dict(entry.partition("=")[::2] for entry in entries if entry)


def numbered(folder: str) -> list[int]:
    with tolerate(OSError):
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    return []


def thread_ids(process: int | str = "self") -> list[int]:
    return numbered(f"/proc/{process}/task")


OWN_LIBRARIES: dict[bytes | None, list[str]] = {}


def loaded_libraries(process: int | str = "self") -> list[str]:
    """With torch loaded this takes 5 ms, so our own list is kept until a library comes or goes."""
    size = status_field(process, "VmLib") if process == "self" else None
    if (paths := OWN_LIBRARIES.get(size)) is None:
        lines = (line for line in read(process, "maps").split(b"\n") if b".so" in line)
        paths = list(map(os.fsdecode, dict.fromkeys(line.split(None, 5)[-1] for line in lines)))
        if size:
            OWN_LIBRARIES.clear()
            OWN_LIBRARIES[size] = paths
    return paths


def mask_of(thread: int) -> list[int]:
    with tolerate(OSError):
        return sorted(os.sched_getaffinity(thread)) if hasattr(os, "sched_getaffinity") else []
    return []


def cpus_of(process: int | str) -> list[int]:
    return sorted(set().union(*map(mask_of, thread_ids(process))))


def status_field(process: int | str, name: str) -> bytes | None:
    after = read(process, "status").partition(f"\n{name}:".encode())[2].split(None, 1)
    return after[0] if after else None


def signal_set(process: int | str, name: str) -> set[int] | None:
    """Return a set that the status file shows, such as SigIgn or ShdPnd."""
    field = status_field(process, name)
    bits = int(field, 16) if field else None
    return None if bits is None else {n + 1 for n in range(bits.bit_length()) if bits >> n & 1}


def limits(process: int | str) -> dict[str, list[int | None]]:
    """The soft and the hard value of each, by a name such as "Max open files". None: unlimited."""
    rows = read(process, "limits").decode().splitlines()
    return {
        row[:LIMIT_NAME_WIDTH].strip(): list(map(whole_number, row[LIMIT_NAME_WIDTH:].split()[:2]))
        for row in rows
    }


def open_files(process: int | str) -> tuple[int, ...]:
    """How many it has, and its soft and hard limit. Empty where there are only a few."""
    count = len(numbered(f"/proc/{process}/fd"))
    soft, hard = (limits(process) if count > FEW_FILES else {}).get("Max open files", (0, 0))
    return (count, soft, hard or soft) if soft else ()
