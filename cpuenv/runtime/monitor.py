"""The one thread that cpuenv adds to a job: it has libgomp sleep while the process is crowded.

It runs only in a process that has loaded libgomp. It imports nothing, takes none of the job's
locks or signals, and is unknown to `threading`.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import atexit
import os
import sys
from resource import RUSAGE_SELF, getrusage

from ..errors import tolerate
from ..hints import Any, Runtime
from ..libraries import gomp, openmp
from ..policy.allotment import LOADER
from ..policy.crowding import CALM_PAUSE, CROWDED_PAUSE, PREEMPTIONS_A_SECOND, Crowding, Load
from ..policy.waiting import is_left_to_us
from ..system import heap, procfs
from ..system.loads import read_cpus
from ..system.procfs import now
from ..system.schedstat import ThreadTimes
from .crowd_notice import tell_once

IDLE_LOAD, IDLE_SECONDS = 0.02, 0.3
LONGEST_STOP = 1.0


def unpatched(name: str) -> Any:
    """gevent and eventlet replace these functions with ones that make no real thread."""
    if gevent := sys.modules.get("gevent.monkey"):
        return gevent.get_original("_thread", name)
    eventlet = sys.modules.get("eventlet.patcher")
    return getattr(eventlet.original("_thread") if eventlet else sys.modules["_thread"], name)


class Monitor:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.times = runtime, ThreadTimes()
        self.new_lock, self.new_thread = unpatched("allocate_lock"), unpatched("start_new_thread")
        self.spins: dict[str, gomp.SpinCount | None] = {}
        self.trouble = "" if self.times.read() else "the kernel keeps no scheduler statistics"
        self.begin_process()
        atexit.register(self.end)

    def begin_process(self) -> None:
        """A forked child has no thread of ours, and a life of its own."""
        self.crowding, self.trimmer = Crowding(), heap.Trimmer()
        self.running: dict[str, Any] = {}
        self.thread_id, self.has_ended = 0, False
        self.looked = self.worked = now()
        self.usage = getrusage(RUSAGE_SELF)
        self.last: tuple[float, dict[int, tuple[float, float]], dict[int, Any]] | None = None
        self.let_spin(True)

    def start(self) -> None:
        if self.trouble or self.has_ended:
            return
        stop = self.new_lock()
        stop.acquire()
        if self.running.setdefault("stop", stop) is stop:  # threads may fork at the same time
            self.thread_id = 0
            try:
                self.new_thread(self.run, (stop,))
            except RuntimeError:
                self.running.clear()
                self.trouble = "no thread could be started"
                self.let_spin(True)

    def stop(self) -> None:
        """Wait until the kernel no longer counts the thread, as Python's warning at a fork does."""
        if stop := self.running.pop("stop", None):
            stop.release()
            pause, deadline = self.new_lock(), now() + LONGEST_STOP
            pause.acquire()
            while now() < deadline and (
                not self.thread_id or os.access(f"/proc/self/task/{self.thread_id}", os.F_OK)
            ):
                pause.acquire(timeout=0.0001)

    def end(self) -> None:
        if not self.has_ended:
            self.has_ended = True
            self.stop()
            with tolerate(Exception):
                tell_once(self.runtime, self.crowding)

    def run(self, stop: Any) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        self.thread_id = sys.modules["_thread"].get_native_id()
        while self.runtime.role[:1] != (LOADER,):  # which runs one thread
            pause = CROWDED_PAUSE if self.crowding.is_crowded else CALM_PAUSE
            if stop.acquire(timeout=max(0.001, self.looked + pause - now())):
                break
            with tolerate(Exception):  # such as having no descriptor left: the next look may work
                self.look()

    def look(self) -> None:
        then, before = self.looked, self.usage
        self.looked, self.usage = now(), getrusage(RUSAGE_SELF)
        seconds, was_crowded = self.looked - then, self.crowding.is_crowded
        self.trim_if_idle((sum(self.usage[:2]) - sum(before[:2])) / seconds)
        # That count is one system call, where the threads' times take three each.
        is_preempted = self.usage.ru_nivcsw - before.ru_nivcsw > PREEMPTIONS_A_SECOND * seconds
        if not (was_crowded or is_preempted):
            self.last = None
        elif load := self.measure():
            self.crowding.look(load, self.looked)
        if was_crowded or self.crowding.is_crowded:
            is_wanted = self.runtime.plan is not None and is_left_to_us(os.environ)
            self.let_spin(not (self.crowding.is_crowded and is_wanted))

    def measure(self) -> Load | None:
        last, self.last = self.last, (now(), self.times.read(), read_cpus())
        if last is None:
            return None
        seconds, mask = self.last[0] - last[0], procfs.mask_of(os.getpid())
        spent = {
            thread: [(b - a) / seconds for a, b in zip(last[1][thread], times)]
            for thread, times in self.last[1].items()
            if thread in last[1]
        }
        own = spent.pop(self.thread_id, [0.0])[0]  # this thread is no member of a team
        running, queued = ([times[n] for times in spent.values()] for n in (0, 1))
        cpus = (cpu for cpu in mask if cpu in last[2])
        ticks = [[b - a for a, b in zip(last[2][cpu], self.last[2][cpu])] for cpu in cpus]
        busy = sum(
            (every - idle - interrupts) / max(1, every) for every, idle, _, interrupts in ticks
        )
        others = max(0, (busy if ticks else len(mask)) - sum(running) - own)
        return Load(
            seconds=seconds,
            running=running,
            queued=queued,
            cpus=len(mask),
            others=others,
            monitor=own,
        )

    def let_spin(self, may_spin: bool) -> None:
        if not (may_spin and self.spins):  # another copy may have loaded
            for path in set(openmp.gnu_runtimes()).difference(self.spins):
                self.spins[path] = gomp.find_spin_count(path)
        for spin in filter(None, self.spins.values()):
            spin.set(may_spin)

    def trim_if_idle(self, load: float) -> None:
        if load > IDLE_LOAD:
            self.worked = self.looked
        elif self.trimmer.trimmed < self.worked < self.looked - IDLE_SECONDS:
            self.trimmer.trim()

    def why_it_cannot_work(self) -> str:
        unknown = [os.path.basename(path) for path, spin in self.spins.items() if spin is None]
        return self.trouble or (f"the spin count of {unknown[0]} was not found" if unknown else "")


def start_monitor(runtime: Runtime) -> None:
    """For a process that may just have loaded libgomp."""
    plan = runtime.plan
    has_a_team = plan and (plan.threads > 1 or plan.share or plan.adapts)
    if has_a_team and is_left_to_us(os.environ) and openmp.gnu_runtimes():
        with runtime.lock:
            runtime.monitor = runtime.monitor or Monitor(runtime)
        runtime.monitor.start()
        if not runtime.monitor.trouble:
            heap.keep_all()
