"""How busy the CPUs are with other work, and how long this process's threads wait for one."""

from __future__ import annotations

import os
import time

from . import procfs


def read_cpus() -> dict[int, tuple[int, int, int, int]]:
    """Return each CPU's ticks: all, idle, in the kernel, and in interrupts."""
    ticks = {}
    for name, *fields in map(bytes.split, filter(None, procfs.read(".", "stat").splitlines())):
        if name.startswith(b"cpu") and name[3:].isdigit() and len(fields) >= 7:
            user, nice, kernel, idle, iowait, hard, soft = map(int, fields[:7])
            everything = user + nice + kernel + idle + iowait + hard + soft
            ticks[int(name[3:])] = everything, idle + iowait, kernel, hard + soft
    return ticks


def queued_seconds() -> dict[int, float]:
    rows = (
        (tid, procfs.read(f"self/task/{tid}", "schedstat").split()) for tid in procfs.thread_ids()
    )
    return {tid: int(row[1]) / 1e9 for tid, row in rows if row and row != [b"0"] * 3}


class Loads:
    """Each `look` gives the averages since the one before, in CPUs."""

    def __init__(self, cpus: list[int]) -> None:
        self.cpus, self.last = cpus, self.read()
        self.by_cpu: dict[int, float] = {}
        self.others = self.queued = 0.0

    @staticmethod
    def read() -> tuple[float, float, dict[int, float], dict[int, float]]:
        idle = {cpu: ticks[1] * procfs.TICK for cpu, ticks in read_cpus().items()}
        return time.monotonic(), sum(os.times()[:2]), idle, queued_seconds()

    def look(self, own_cpus: tuple[int, ...]) -> None:
        (then, used, idle, queued), self.last = self.last, self.read()
        seconds, own = self.last[0] - then, self.last[1] - used
        known = (cpu for cpu in self.cpus if cpu in idle and cpu in self.last[2])
        self.by_cpu = {cpu: 1 - (self.last[2][cpu] - idle[cpu]) / seconds for cpu in known}
        for cpu in self.by_cpu.keys() & own_cpus:
            self.by_cpu[cpu] -= own / seconds / len(own_cpus)
        self.others = max(0, sum(self.by_cpu.values()))
        self.queued = sum(now - queued.get(tid, 0) for tid, now in self.last[3].items()) / seconds
