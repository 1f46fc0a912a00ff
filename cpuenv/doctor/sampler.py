"""Watch a process tree over time, and cut windows from what was seen."""

import contextlib
import dataclasses
import itertools
import math
import os
import time
from typing import Any, NamedTuple

from ..system import procfs
from ..system.loads import read_cpus
from ..system.tree import ProcessTree, is_alive
from ..topology import cgroups
from ..topology.detect import read_machine
from ..topology.root import LiveRoot
from . import counters
from .counters import Reading, Totals
from .processes import read_process, shared_dirty_bytes
from .samples import Cpu, Process, Thread, Throttling, Window
from .stalls import Stalls

LEAST_PAUSE = 0.1
PAUSE_PER_COST = 70  # keeps the watching to about 1.5% of one CPU
KEPT_SNAPSHOTS = 128
PARTS = 4
BRIEF_LIFE = 0.4
NEGLIGIBLE_SECONDS = 0.01


class Snapshot(NamedTuple):
    time: float
    threads: dict[int, Reading]
    cpus: dict[int, tuple[int, int, int, int]]
    groups: dict[str, tuple[int, int, float]]
    huge_faults: int


class Sampler:
    def __init__(self) -> None:
        self.machine = read_machine(LiveRoot())
        self.cpuset = self.machine.online
        self.quotas: dict[str, float] = {}
        self.processes: dict[int, Process] = {}
        self.born: dict[int, float] = {}
        self.next_look: dict[int, float] = {}
        self.stalls = Stalls()
        self.shared_memory: tuple[int, ...] = ()
        self.snapshots: list[Snapshot] = []

    def look_at(self, pid: int, parent: int) -> None:
        age = time.monotonic() - self.born.setdefault(pid, time.monotonic())
        # A loader's workers come and go by the hundred, and a process's memory is costly to read.
        is_fork = procfs.is_fork(pid)
        with_memory = not is_fork or age > BRIEF_LIFE or parent not in self.processes
        with_nodes = with_memory and len(self.machine.node_ids) > 1
        process = read_process(pid, parent, with_memory, with_nodes)
        earlier = self.processes.setdefault(pid, Process(pid, parent, procfs.name_of(pid)))
        if process is None:
            return
        shared = shared_dirty_bytes(pid) if is_fork and with_memory else None
        sizes = (size for size in (shared, earlier.shared_dirty) if size is not None)
        self.processes[pid] = dataclasses.replace(
            process,
            holds_gpu=process.holds_gpu or earlier.holds_gpu,
            files=max(process.files, earlier.files),
            shared_dirty=min(sizes, default=None),
        )
        root = LiveRoot()
        for folder in cgroups.group_folders(root, "cpu", str(pid)):
            if quota := cgroups.own_quota(root, folder):
                self.quotas[folder] = quota
        if pid == next(iter(self.processes)):
            self.cpuset = cgroups.read_cpuset(root, str(pid)) or self.machine.online

    def sample(self, members: dict[int, int]) -> float:
        """Take a snapshot, and return the CPU time that the routine part of it took."""
        now = time.monotonic()
        last = self.snapshots[-1] if self.snapshots else Snapshot(now, {}, {}, {}, 0)
        for pid, parent in members.items():
            # Often while a process is young and loads its libraries, and then ever more seldom.
            if now >= self.next_look.get(pid, now):
                self.look_at(pid, parent)
                self.next_look[pid] = now + min(60, max(0.5, (now - self.born[pid]) / 2))
        started, now = time.thread_time(), time.monotonic()
        threads = {
            tid: reading
            for tid, reading in last.threads.items()
            if reading.totals.running > NEGLIGIBLE_SECONDS
        }
        for pid in members:
            for tid in procfs.thread_ids(pid):
                if reading := counters.read_thread(
                    pid, tid, last.threads.get(tid), now - last.time
                ):
                    threads[tid] = reading
        self.stalls.update(now, {tid: t for tid, t in threads.items() if t.pid in members}, members)
        with contextlib.suppress(OSError):
            space = os.statvfs(f"/proc/{next(iter(self.processes), 0)}/root/dev/shm")
            free = min([space.f_bavail * space.f_frsize, *self.shared_memory[1:]])
            self.shared_memory = space.f_blocks * space.f_frsize, free
        groups = {folder: counters.read_throttling(folder) for folder in self.quotas}
        if len(self.snapshots) >= KEPT_SNAPSHOTS:  # drop the one that is closest to its neighbours
            times = [snapshot.time for snapshot in self.snapshots]
            del self.snapshots[
                min(range(1, len(times) - 1), key=lambda n: times[n + 1] - times[n - 1])
            ]
        self.snapshots.append(
            Snapshot(now, threads, read_cpus(), groups, counters.read_huge_faults())
        )
        return time.thread_time() - started

    def follow(self, tree: ProcessTree, seconds: float) -> bool:
        """Sample a job that we did not start, for this long. Return whether it still runs."""
        self.sample(tree.refresh())
        deadline, pause = time.monotonic() + seconds, LEAST_PAUSE
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, pause))
            if not any(map(is_alive, tree.parents)):
                return False
            pause = max(LEAST_PAUSE, self.sample(tree.refresh()) * PAUSE_PER_COST)
        for pid, parent in tree.parents.items():
            self.look_at(pid, parent)
        return True

    def window(self, start: float = 0.0, end: float = math.inf, **facts: Any) -> Window:
        """It is of 0 seconds if under two snapshots lie between these times."""
        facts.update(shared_memory=self.shared_memory, stalls=self.stalls.found)
        kept = [each for each in self.snapshots if start <= each.time <= end]
        if len(kept) < 2:
            return Window(0.0, [], self.processes, {}, **facts)
        cuts = sorted({round(part * (len(kept) - 1) / PARTS) for part in range(PARTS + 1)})
        # A sliver would show little but the cost of the samples at its ends.
        shortest = (kept[-1].time - kept[0].time) / PARTS / 3
        ends = itertools.pairwise(kept[cut] for cut in cuts)
        parts = [self.between(a, b) for a, b in ends if b.time - a.time >= shortest]
        parts = [dataclasses.replace(part, **facts) for part in parts]
        return dataclasses.replace(self.between(kept[0], kept[-1]), parts=parts, **facts)

    def between(self, first: Snapshot, last: Snapshot) -> Window:
        seconds = last.time - first.time
        threads = [
            thread_load(tid, reading, first.threads.get(tid), seconds)
            for tid, reading in last.threads.items()
        ]
        usable = (
            set(self.cpuset).difference(self.machine.isolated).union(*{t.mask for t in threads})
        )
        cpus = {}
        for cpu in sorted(usable & first.cpus.keys() & last.cpus.keys()):
            ticks, idle, kernel, interrupts = (
                b - a for a, b in zip(first.cpus[cpu], last.cpus[cpu])
            )
            cpus[cpu] = (
                Cpu(max(0, 1 - idle / ticks), kernel / ticks, interrupts / ticks)
                if ticks > 0
                else Cpu()
            )
        throttlings = []
        for folder in first.groups.keys() & last.groups.keys():
            periods, throttled, stopped = (
                b - a for a, b in zip(first.groups[folder], last.groups[folder])
            )
            if periods:
                throttlings.append(
                    Throttling(self.quotas[folder], throttled / periods, stopped / seconds)
                )
        return Window(
            seconds=seconds,
            threads=threads,
            processes=self.processes,
            cpus=cpus,
            nodes=dict(zip(self.machine.node_ids, self.machine.numa_nodes)),
            quota=min(self.quotas.values(), default=None),
            throttling=max(throttlings, key=lambda each: each.stalled, default=None),
            huge_faults=last.huge_faults - first.huge_faults,
        )


def thread_load(tid: int, now: Reading, before: Reading | None, seconds: float) -> Thread:
    changes = [max(0, b - a) for a, b in zip(before.totals if before else Totals(), now.totals)]
    running, queued, in_kernel, blocked = (min(1.0, change / seconds) for change in changes[:4])
    return Thread(
        now.pid,
        tid,
        now.mask,
        now.name,
        running,
        min(queued, 1 - running),
        min(in_kernel, running),
        blocked,
        tuple(sorted(now.seen_on)),
        *map(int, changes[4:]),
    )
