"""How busy the CPUs are with other work, and how long this process's threads wait for one."""

from __future__ import annotations

import time

from ..hints import TYPE_CHECKING
from . import procfs
from .schedstat import ThreadTimes

if TYPE_CHECKING:
    Ticks = tuple[int, int, int, int]


def read_cpus() -> dict[int, Ticks]:
    """Return each CPU's ticks: all, idle, in the kernel, and in interrupts."""
    ticks = {}
    for name, *fields in map(bytes.split, filter(None, procfs.read(".", "stat").splitlines())):
        if name.startswith(b"cpu") and name[3:].isdigit() and len(fields) >= 7:
            user, nice, kernel, idle, iowait, hard, soft = map(int, fields[:7])
            everything = user + nice + kernel + idle + iowait + hard + soft
            ticks[int(name[3:])] = everything, idle + iowait, kernel, hard + soft
    return ticks


class Loads:
    """Each `look` gives the averages since the one before, in CPUs."""

    def __init__(self) -> None:
        self.times = ThreadTimes()
        self.last: tuple[float, dict[int, tuple[float, float]], dict[int, Ticks]] | None = None
        self.seconds = self.own = self.cpu_seconds = 0.0
        self.running: dict[int, float] = {}  # by thread of this process
        self.queued: dict[int, float] = {}
        self.busy: dict[int, float] = {}  # by CPU, with anyone's work

    def look(self) -> bool:
        """Return whether there was one before."""
        last, self.last = self.last, (procfs.now(), self.times.read(), read_cpus())
        earlier_cpu_seconds, self.cpu_seconds = self.cpu_seconds, time.process_time()
        if last is None:
            return False
        (then, old_times, old_ticks), (now, times, ticks) = last, self.last
        self.seconds = seconds = max(now - then, 1e-9)
        self.own = (
            self.cpu_seconds - earlier_cpu_seconds
        ) / seconds  # with threads that came or went
        threads = times.keys() & old_times.keys()
        self.running = {t: (times[t][0] - old_times[t][0]) / seconds for t in threads}
        self.queued = {t: (times[t][1] - old_times[t][1]) / seconds for t in threads}
        self.busy = {
            cpu: busy_share(old_ticks[cpu], ticks[cpu]) for cpu in ticks if cpu in old_ticks
        }
        return True

    def others_by_cpu(self, cpus: list[int], own_cpus: tuple[int, ...]) -> dict[int, float]:
        """What other processes took of each CPU, if ours ran evenly on `own_cpus`."""
        own = self.own / len(own_cpus)
        return {cpu: self.busy[cpu] - own * (cpu in own_cpus) for cpu in cpus if cpu in self.busy}


def busy_share(before: Ticks, after: Ticks) -> float:
    everything, idle, _, interrupts = (new - old for old, new in zip(before, after))
    return (everything - idle - interrupts) / max(1, everything)
