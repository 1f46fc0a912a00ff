"""What was seen of a job over a stretch of time. Loads are in CPUs: 1.0 is one CPU kept busy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

BUSY = 0.2
LOADER_NAME = "pt_data_worker"  # torch gives it to a worker's main thread
DEADLOCK = "deadlock"  # every thread waits for a lock that only one of them could release
LOCK = "lock"  # the main thread waits for a lock, and no thread for a file or a socket
OTHER_WAIT = "other"


@dataclass(frozen=True)
class Thread:
    pid: int
    tid: int
    mask: tuple[int, ...]
    name: str = ""
    running: float = 0.0
    queued: float = 0.0
    """Ready to run, but without a CPU. That includes being throttled."""
    in_kernel: float = 0.0
    blocked: float = 0.0
    """In uninterruptible sleep, which is mostly disk or network-disk I/O."""
    seen_on: tuple[int, ...] = ()
    faults: int = 0
    read: int = 0
    """Bytes through read(), from files, pipes or the page cache."""
    written: int = 0
    disk_read: int = 0
    disk_written: int = 0

    @property
    def demand(self) -> float:
        return self.running + self.queued


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int = 0
    name: str = ""
    command: tuple[str, ...] = ()
    settings: dict[str, str] | None = None
    """Its thread and allocator variables at exec, or None if they cannot be read."""
    rank: int | None = None
    is_worker: bool = False
    """Forked, or started by multiprocessing."""
    runtimes: dict[str, str] = field(default_factory=dict)
    holds_gpu: bool = False
    options: dict[str, str] | None = None
    """Those of its plan, if it was started under one."""
    is_retitled: bool = False
    """It has written over its command line."""
    memory_by_node: dict[int, int] = field(default_factory=dict)
    files: tuple[int, ...] = ()
    """The most that it had open, and its soft and hard limit. Empty for only a few."""
    shared_dirty: int | None = None
    """Of a fork: the fewest written bytes that it still shared with another process."""


@dataclass(frozen=True)
class Stall:
    """A process whose main thread has not run for some time."""

    seconds: float
    wait: str
    """DEADLOCK, LOCK or OTHER_WAIT."""
    library: str = ""
    is_awaited: bool = False
    """Its parent has been idle meanwhile."""


@dataclass(frozen=True)
class Loader:
    """A DataLoader, as its trainer has timed it."""

    line: str = ""
    dataset: str = ""
    workers: int = 0
    starts: int = 0
    """Of its workers."""
    batches: int = 0
    waiting: float = 0.0
    restarting: float = 0.0
    """The part of `waiting` that went to starting workers, their first batch, and ending them."""
    is_stream: bool = False
    shards: int | None = None
    divides_itself: bool = False
    suits_auto: bool = False
    obstacle: str = ""
    """Why other workers might change its data."""


@dataclass(frozen=True)
class Inside:
    """What a Python process has said of itself: `cpuenv.status()`, and more. Times are seconds."""

    pid: int
    parent: int = 0
    rank: int | None = None
    kind: str = ""
    """Its role, if it has taken one."""
    why: str = ""
    """For its thread count."""
    plan: str = ""
    share: int = 0
    """The most threads that its plan allows a pool, or 0 without a plan."""
    cpus: list[int] = field(default_factory=list)
    pools: dict[str, int] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    since: float = 0.0
    at: float = 0.0
    steps: int = 0
    seconds: float = 0.0
    waiting: float = 0.0
    """For data, within its steps."""
    began: float = 0.0
    last: float | None = None
    """With `began`, when its steps were."""
    loaders: list[dict[str, object]] = field(default_factory=list)
    """As `status()` has them."""
    loader_times: list[Loader] = field(default_factory=list)
    age: float = 0.0
    start_up: float = 0.0
    data: float = 0.0
    gc: float = 0.0
    blocked: float = 0.0
    """With the three before, parts of its age. This is the wait for other ranks."""
    crowded: float | None = None
    queued: float = 0.0
    """The share of its age in which its worst-off thread waited for a CPU."""
    slept: float = 0.0
    """For how long a crowd kept its idle threads from spinning."""
    jobs: int = 0
    """How many jobs like it made that crowd, if it has watched for one."""
    spin_trouble: str = ""
    """Why its threads cannot stop spinning in a crowd."""
    shared_bytes: int = 0
    """What its loader's batches need in /dev/shm."""
    dataset: str = ""
    fetch_seconds: float = 0.0
    """With `dataset`: what a loader's worker reads, and its time for a batch."""
    inherited_bytes: int = 0
    """Of a fork: the memory that was in use as it began."""
    files: tuple[int, ...] = ()
    python_threads: list[int] = field(default_factory=list)
    late_settings: list[dict[str, Any]] = field(default_factory=list)

    @property
    def loop_seconds(self) -> float:
        return max(self.age - self.start_up, 1e-9)


@dataclass(frozen=True)
class Cpu:
    busy: float = 0.0
    kernel: float = 0.0
    interrupts: float = 0.0


@dataclass(frozen=True)
class Throttling:
    quota: float
    periods: float
    """The share of the scheduler's periods in which the group was stopped."""
    stalled: float


@dataclass(frozen=True)
class Window:
    seconds: float
    threads: list[Thread]
    processes: dict[int, Process]
    """The job's first process comes first."""
    cpus: dict[int, Cpu]
    """The CPUs of the job's cpuset, with everyone's load."""
    nodes: dict[int, list[int]] = field(default_factory=dict)
    quota: float | None = None
    throttling: Throttling | None = None
    huge_faults: int = 0
    """Of the whole machine."""
    is_running: bool = True
    inside: dict[int, Inside] = field(default_factory=dict)
    shared_memory: tuple[int, ...] = ()
    """The size of the job's /dev/shm, and the least that was free."""
    parts: list[Window] = field(default_factory=list)
    """The same stretch in pieces, to tell a lasting state from a phase."""
    stalls: dict[int, Stall] = field(default_factory=dict)
    run_flags: tuple[str, ...] = ()
    """Those of the `cpuenv run` that started the job, where that is known."""

    @cached_property
    def busy(self) -> list[Thread]:
        busy = (thread for thread in self.threads if thread.demand + thread.blocked >= BUSY)
        return sorted(busy, key=lambda thread: -thread.demand)

    @cached_property
    def by_process(self) -> dict[int, list[Thread]]:
        threads: dict[int, list[Thread]] = {}
        for thread in self.threads:
            threads.setdefault(thread.pid, []).append(thread)
        return threads

    @cached_property
    def working(self) -> list[Process]:
        """The processes that do the work, as opposed to shells and launchers."""
        return [
            self.processes[pid]
            for pid, threads in self.by_process.items()
            if sum(thread.demand + thread.blocked for thread in threads) >= BUSY
        ]

    @cached_property
    def mask(self) -> set[int]:
        masks = {thread.mask for process in self.working for thread in self.by_process[process.pid]}
        return set().union(*masks)

    @cached_property
    def stepping(self) -> list[Inside]:
        """Those with enough steps to go by."""
        return [each for each in self.inside.values() if each.steps >= 3 and each.seconds >= 0.5]

    @property
    def span(self) -> float:
        """The time that a finding's share is of: the job's after its start-up, where known."""
        return max((each.loop_seconds for each in self.stepping), default=self.seconds)

    def mostly(self, holds: Callable[[Window], object]) -> bool:
        """Whether something holds in at least half of the parts."""
        return 2 * sum(bool(holds(part)) for part in self.parts) >= len(self.parts)

    def demand_of(self, pid: int) -> float:
        return sum(thread.demand for thread in self.by_process.get(pid, ()))

    def idle(self, cpus: set[int]) -> float:
        return sum(1 - self.cpus[cpu].busy for cpu in cpus if cpu in self.cpus)


@dataclass(frozen=True)
class Finding:
    code: str
    evidence: str
    fix: str
    """A command, or a line of Python, to paste."""
    advice: str = ""
    share: float = 0.0
    """The share of the job's time that is at stake. Findings are ranked by it."""
    stake: str = ""
    """What is at stake, where that is no measured time."""
