"""The one thread that cpuenv adds to a job: it has libgomp sleep while the process is crowded.

It runs only in a process that has loaded libgomp. It imports nothing, takes none of the job's
locks or signals, and is unknown to `threading`.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
from resource import RUSAGE_SELF, getrusage

from ..errors import is_the_jobs, signals_blocked, tolerate
from ..hints import Any, Protocol
from ..libraries import gomp, openmp
from ..libraries.patching import SINGLE_THREADED, around, replace
from ..policy.crowding import CALM_PAUSE, CROWDED_PAUSE, PREEMPTIONS_A_SECOND, Crowding, Load
from ..policy.state import LOADER, ProcessState
from ..policy.waiting import is_left_to_us
from ..system import heap, procfs
from ..system.loads import Loads
from ..system.procfs import now
from .crowd_notice import tell_once

IDLE_LOAD, IDLE_SECONDS = 0.02, 0.3
LONGEST_STOP = 1.0


def unpatched(name: str) -> Any:
    """gevent and eventlet replace these functions with ones that make no real thread."""
    if gevent := sys.modules.get("gevent.monkey"):
        return gevent.get_original("_thread", name)
    eventlet = sys.modules.get("eventlet.patcher")
    return getattr(eventlet.original("_thread") if eventlet else sys.modules["_thread"], name)


def can_help(state: ProcessState) -> bool:
    """Whether this process may run a team of libgomp's, whose waiting is left to us."""
    plan = state.plan
    may_have_a_team = plan and (plan.threads > 1 or plan.share or plan.adapts)
    is_wanted = may_have_a_team and state.role.kind != LOADER and is_left_to_us(os.environ)
    return bool(is_wanted and openmp.gnu_runtimes() and is_main_interpreter())


def is_main_interpreter() -> bool:
    """Another one aborts the process if it is destroyed while it has a thread."""
    python = ctypes.pythonapi
    current = python[
        "PyInterpreterState_Get" if sys.version_info >= (3, 9) else "_PyInterpreterState_Get"
    ]
    main = python["PyInterpreterState_Main"]
    current.restype = main.restype = ctypes.c_void_p
    return bool(current() == main())


class Watched(Protocol):
    """What the monitor needs of the process's run-time."""

    children: set[str]

    @property
    def state(self) -> ProcessState: ...


class Monitor:
    def __init__(self, runtime: Watched) -> None:
        self.runtime, self.loads = runtime, Loads()
        self.new_lock, self.new_thread = unpatched("allocate_lock"), unpatched("start_new_thread")
        self.get_ident = unpatched("get_ident")
        self.spins: dict[str, gomp.SpinCount | None] = {}
        self.trouble = "" if self.loads.times.read() else "the kernel keeps no scheduler statistics"
        self.begin_process()

    def begin(self) -> None:
        atexit.register(self.end)
        self.hide_from_stack_dumps()
        for name in filter(vars(os).get, SINGLE_THREADED):
            around(os, name)(lambda *_, **__: self.end())
        self.start()
        if not self.trouble:
            heap.keep_all()

    def hide_from_stack_dumps(self) -> None:
        """They look up each thread of `sys._current_frames` in `threading`."""
        original = sys._current_frames

        def current_frames() -> Any:
            frames = original()
            frames.pop(self.ident, None)
            frames[self.get_ident()] = sys._getframe().f_back or sys._getframe()  # not this wrapper
            return frames

        replace(sys, "_current_frames", current_frames)

    def begin_process(self) -> None:
        """A forked child has no thread of ours, and a life of its own."""
        self.crowding, self.trimmer = Crowding(), heap.Trimmer()
        self.running: dict[str, Any] = {}
        self.thread_id, self.ident, self.has_ended = 0, 0, False
        self.looked = self.worked = now()
        self.slept = 0.0  # for how many seconds it has kept libgomp from spinning
        self.usage = getrusage(RUSAGE_SELF)
        self.loads.last, self.is_fork = None, procfs.is_fork()
        self.let_spin(True)

    def start(self) -> None:
        if self.trouble or self.has_ended:
            return
        stop = self.new_lock()
        stop.acquire()
        if self.running.setdefault("stop", stop) is stop:  # threads may fork at the same time
            self.thread_id = 0
            try:
                with signals_blocked():  # which the thread inherits, so that it never takes one
                    self.ident = self.new_thread(self.run, (stop,))
            except RuntimeError as error:
                if is_the_jobs(error):
                    raise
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
                self.let_spin(True)
                tell_once(self.runtime.state.plan, self.crowding, self.jobs)

    @property
    def jobs(self) -> int:
        """How many jobs like this one made the crowd. Its own loader workers are no other job."""
        return 1 if LOADER in self.runtime.children else self.crowding.jobs

    def run(self, stop: Any) -> None:
        self.thread_id = sys.modules["_thread"].get_native_id()
        while self.runtime.state.role.kind != LOADER and not self.has_ended:  # a loader has no team
            pause = CROWDED_PAUSE if self.crowding.is_crowded else CALM_PAUSE
            if stop.acquire(timeout=max(0.001, self.looked + pause - now())):
                break
            with tolerate(Exception), tolerate(OSError):  # with no descriptor left, try again later
                self.look()
        self.ident = 0  # which a thread of the job may get next

    def look(self) -> None:
        then, before = self.looked, self.usage
        self.looked, self.usage = now(), getrusage(RUSAGE_SELF)
        seconds, was_crowded = self.looked - then, self.crowding.is_crowded
        self.slept += seconds * self.is_sleeping
        cpu_seconds = sum(self.usage[:2]) - sum(before[:2])
        if cpu_seconds > IDLE_LOAD * seconds:
            self.worked = self.looked
        elif self.worked < self.looked - IDLE_SECONDS:
            self.while_idle()
        # That count is one system call, where the threads' times take three each.
        is_preempted = self.usage.ru_nivcsw - before.ru_nivcsw > PREEMPTIONS_A_SECOND * seconds
        if not (was_crowded or is_preempted):
            self.loads.last = None
        elif load := self.measure():
            self.crowding.look(load, self.looked)
        if was_crowded or self.crowding.is_crowded:
            is_wanted = self.runtime.state.plan is not None and is_left_to_us(os.environ)
            self.let_spin(not (self.crowding.is_crowded and is_wanted))

    def measure(self) -> Load | None:
        loads, mask = self.loads, procfs.mask_of(os.getpid())
        if not loads.look():
            return None
        team = [thread for thread in loads.running if thread != self.thread_id]
        others = loads.others_by_cpu(mask, tuple(mask)) if mask else {}
        unaccounted = len(mask) - loads.own  # where /proc/stat shows no CPUs
        return Load(
            seconds=loads.seconds,
            running=[loads.running[thread] for thread in team],
            queued=[loads.queued[thread] for thread in team],
            cpus=len(mask),
            others=max(0, sum(others.values()) if others else unaccounted),
            monitor=loads.running.get(self.thread_id, 0.0),
        )

    def let_spin(self, may_spin: bool) -> None:
        if not (may_spin and self.spins):  # another copy may have loaded
            for path in set(openmp.gnu_runtimes()).difference(self.spins):
                self.spins[path] = gomp.find_spin_count(path)
        for spin in filter(None, self.spins.values()):
            spin.set(may_spin)
        self.is_sleeping = not may_spin and any(self.spins.values())

    def while_idle(self) -> None:
        if self.trimmer.trimmed < self.worked:
            self.trimmer.trim()
        # In the child of a thread's fork, the process ends only with its last thread.
        if self.is_fork and (stat := procfs.stat("self")) and stat.state == b"Z":
            self.has_ended = True

    def why_it_cannot_work(self) -> str:
        for path, spin in self.spins.items():
            if gomp.spins_long(path) and not (spin and spin.is_confirmed()):
                return self.trouble or f"the spin count of {os.path.basename(path)} was not found"
        return self.trouble
