"""Find processes that make no progress, and what they wait for. The latter needs ptrace rights."""

import contextlib
import os
import platform
import re
import signal
from collections import defaultdict
from typing import NamedTuple

from ..system import procfs
from .counters import Reading
from .samples import DEADLOCK, LOCK, OTHER_WAIT, Stall

SHORTEST_STALL = 2.0
LONGEST_EXIT = 1.0  # a process that is killed in a stall runs for a moment, which is no recovery
IDLE_LOAD, PARENTS_IDLE_LOAD = 0.005, 0.1
FUTEX_CALLS = {"x86_64": b"202", "aarch64": b"98", "riscv64": b"98", "ppc64le": b"221"}
FUTEX_PRIVATE_FLAG = 128
STACK_BYTES = 4096
LOCKS_HOME = re.compile(r"lib(c|pthread|stdc\+\+)[.-]|ld-")  # the caller of these is of interest


class Progress(NamedTuple):
    """When a process was last seen to move, and the counters of that time."""

    time: float
    schedule: bytes
    running: float
    parents_running: float


class Futex(NamedTuple):
    is_private: bool
    is_timed: bool


class Stalls:
    def __init__(self) -> None:
        self.progress: dict[int, Progress] = {}
        self.found: dict[int, Stall] = {}  # one that ends in a stall stays here
        self.recovered: dict[int, float] = {}  # when each of those was first seen to run again

    def update(self, now: float, threads: dict[int, Reading], parents: dict[int, int]) -> None:
        running: dict[int, float] = defaultdict(float)
        for thread in threads.values():
            running[thread.pid] += thread.totals.running
        earlier, self.progress = self.progress, {}
        for pid in parents.keys() & threads.keys():
            main = threads[pid]
            if main.state == b"Z":
                continue
            if now > self.recovered.get(pid, now) + LONGEST_EXIT:
                del self.found[pid], self.recovered[pid]
            seen = Progress(now, main.schedule, running[pid], running[parents[pid]])
            last = earlier.get(pid, seen)
            seconds = now - last.time
            is_asleep = main.state == b"S" and seen.schedule == last.schedule  # not in disk I/O
            if not is_asleep or seen.running - last.running > IDLE_LOAD * seconds:
                self.progress[pid] = seen
                if pid in self.found:
                    self.recovered.setdefault(pid, now)
                continue
            self.progress[pid] = last
            if seconds >= SHORTEST_STALL:
                known = self.found.get(pid) or Stall(seconds, wait_of(pid), library_of(pid))
                parents_load = (seen.parents_running - last.parents_running) / seconds
                is_awaited = parents[pid] in parents and parents_load < PARENTS_IDLE_LOAD
                self.found[pid] = Stall(seconds, known.wait, known.library, is_awaited)


def futex_of(task: str) -> Futex | None:
    number, *arguments = procfs.read(task, "syscall").split() or [b""]
    if number != FUTEX_CALLS.get(platform.machine()):
        return None
    _, operation, _, timeout = (int(word, 16) for word in arguments[:4])
    return Futex(bool(operation & FUTEX_PRIVATE_FLAG), bool(timeout))


def wait_of(pid: int) -> str:
    waits = {}
    for tid in procfs.thread_ids(pid):
        futex = futex_of(task := f"{pid}/task/{tid}")
        # Libraries' timers, and our monitor, block all signals. They release no lock of the job's.
        is_a_timer = signal.SIGUSR1 in (procfs.signal_set(task, "SigBlk") or ()) and tid != pid
        if not (is_a_timer and futex and futex.is_timed):
            waits[tid] = futex
    if set(waits.values()) == {Futex(is_private=True, is_timed=False)}:
        return DEADLOCK
    main = waits.get(pid)
    return LOCK if main and not main.is_timed and all(waits.values()) else OTHER_WAIT


def library_of(pid: int) -> str:
    """Name the code that the main thread waits in, by the first address of code on its stack."""
    call = procfs.read(pid, "syscall").split()
    if len(call) < 3:
        return ""
    stack, addresses = int(call[-2], 16), [int(call[-1], 16)]
    with contextlib.suppress(OSError), open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        addresses += memoryview(os.pread(memory.fileno(), STACK_BYTES, stack)).cast("P")
    code = []
    for fields in (line.split(None, 5) for line in procfs.read(pid, "maps").splitlines()):
        name = os.path.basename(os.fsdecode(fields[-1]))
        if b"x" in fields[1] and fields[5:] and not LOCKS_HOME.match(name):
            low, high = (int(end, 16) for end in fields[0].split(b"-"))
            code.append((range(low, high), re.split(r"[.-]", name)[0]))
    return next((name for address in addresses for span, name in code if address in span), "")
