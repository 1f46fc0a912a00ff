"""Read the kernel's running totals for threads and cgroups."""

from typing import NamedTuple

from ..system import procfs, schedstat
from ..topology.root import LiveRoot


class Totals(NamedTuple):
    """One thread's. Times are in seconds."""

    running: float = 0.0
    queued: float = 0.0
    in_kernel: float = 0.0
    blocked: float = 0.0
    faults: int = 0
    read: int = 0
    written: int = 0
    disk_read: int = 0
    disk_written: int = 0


class Reading(NamedTuple):
    pid: int
    name: str
    state: bytes
    mask: tuple[int, ...]
    seen_on: frozenset[int]
    schedule: bytes
    totals: Totals


def named_numbers(text: bytes) -> dict[bytes, int]:
    rows = (line.split() for line in text.splitlines())
    return {row[0].rstrip(b":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def read_thread(pid: int, tid: int, last: Reading | None, elapsed: float) -> Reading | None:
    """`elapsed` is the time since `last`, for what the kernel shows only as a state."""
    task = f"{pid}/task/{tid}"
    schedule = procfs.read(task, "schedstat")
    times = schedstat.parse(schedule)
    if last and last.state == b"S" and schedule == last.schedule and any(times):
        return last  # it slept throughout, as most threads do
    stat = procfs.stat(task)
    if stat is None:
        return None
    state, before = stat.state, last.totals if last else Totals()
    if not any(times):  # no scheduler statistics: estimate from the state
        running = stat.in_user + stat.in_kernel
        runnable = before.running + before.queued + elapsed * (state == b"R")
        times = running, runnable - running if last else 0.0
    io = named_numbers(procfs.read(task, "io"))
    moved = (
        io.get(key, old)
        for key, old in zip((b"rchar", b"wchar", b"read_bytes", b"write_bytes"), before[5:])
    )
    totals = Totals(
        times[0],
        times[1],
        stat.in_kernel,
        before.blocked + elapsed * (state == b"D"),
        stat.faults,
        *moved,
    )
    mask = tuple(procfs.mask_of(tid)) or (last.mask if last else ())
    seen_on = (last.seen_on if last and last.mask == mask else frozenset()) | {stat.cpu}
    return Reading(pid, stat.name, state, mask, seen_on, schedule, totals)


def read_throttling(folder: str) -> tuple[int, int, float]:
    """Return a group's periods, its throttled periods, and the seconds that it was stopped."""
    stat = named_numbers(LiveRoot().read_bytes(f"{folder}/cpu.stat") or b"")
    stopped = stat.get(b"throttled_usec", 0) / 1e6 + stat.get(b"throttled_time", 0) / 1e9
    return stat.get(b"nr_periods", 0), stat.get(b"nr_throttled", 0), stopped


def read_huge_faults() -> int:
    return named_numbers(procfs.read(".", "vmstat")).get(b"thp_fault_alloc", 0)
