"""The one object that holds a process's state, and through which its events pass.

Part of the start-up hook: see boot.py for why it imports so little at first.
"""

import _thread
import os
import sys

from ..errors import tolerate, warn
from ..hints import TYPE_CHECKING, Any, Callable, Changes, Patch
from ..policy import kmp
from ..policy.handoff import Handoff, read_handoff
from ..policy.state import RANK, ProcessState
from .imports import Imports
from .overrides import Overrides

if TYPE_CHECKING:
    from ..libraries.library import Library, Pool
    from ..policy.process import ChildRole, Event
    from ..steps.counter import Counter
    from .monitor import Monitor


class Runtime:
    """The environment is its input at the start. After that it is only written, for children."""

    def __init__(self, export: "Handoff | None" = None) -> None:
        """An export's plan counts only in a process that the hook has seen start with it."""
        plan = export or read_handoff(os.environ)
        self._state = ProcessState(plan=plan if export or (plan and plan.base) else None)
        self._thread: Any = _thread._local()  # its `share`, while threads divide the budget
        self.exported = export and dict(os.environ)  # the variables as the shell had them
        self.overrides = Overrides()
        self.imports = Imports(self, self.overrides)
        self.steps: Counter | None = None
        self.monitor: Monitor | None = None  # once libgomp has loaded
        self.reporter: Callable[..., None] | None = None  # under `check` and `doctor`
        self.begin_process()

    def begin_process(self) -> None:
        """Start what a forked child does not inherit."""
        self.lock = _thread.RLock()
        self._thread_groups = 0  # how many groups of threads divide the budget now
        self.children: set[str] = set()  # the kinds of roles that it has started processes for
        self.loaders: list[Any] = []  # under --num-workers; each has a `status`

    @property
    def state(self) -> ProcessState:
        return self._state

    @property
    def plan(self) -> "Handoff | None":
        return self._state.plan

    @property
    def budget(self) -> int:
        """The threads that the calling thread may use, or 0 without a plan."""
        plan = self._state.plan
        return (getattr(self._thread, "share", 0) or plan.threads) if plan else 0

    def share(self, workers: int, tasks: "int | None" = None) -> int:
        """Each task's part of the budget. After `export 4`, four workers are the four trainers."""
        from ..policy.sharing import share

        plan, budget = self._state.plan, self.budget
        total = plan.total if plan and budget == plan.threads else budget
        return min(budget, share(total, workers, tasks))

    @property
    def usable_cpus(self) -> int:
        """Our mask's size, with CPU0 and the loaders' CPUs, or 0 if the mask is not our doing."""
        if not ((plan := self.plan) and hasattr(os, "sched_getaffinity")):
            return 0
        our_masks = plan.slice.cpus, plan.slice.training, plan.tuned
        return plan.usable_cpus if sorted(os.sched_getaffinity(0)) in our_masks else 0

    def handle(self, event: "Event", tell: "Callable[[str], None]" = warn) -> "Callable[..., None]":
        """Write the settings that the event calls for. Return a function that undoes that.

        `tell` gets what could not be done.
        """
        from ..libraries.catalog import VARIABLES
        from ..policy.process import Context
        from .writing import Writing

        with self.lock:
            earlier = self._state
            state, settings = event.decide(earlier, Context(environ=os.environ, known=VARIABLES))
            writing = Writing(settings, self.overrides, tell)
            if settings.threads:
                writing.find_pools(self.free_pools)
            self._state = state
            writing.write(state)

        def undo(only_this_thread: bool = False) -> None:
            with self.lock:
                writing.undo(only_this_thread)
                if not only_this_thread:
                    restored = {n: getattr(earlier, n) for n in ("plan", "has_asked", "why")}
                    self._state = self._state.changed(**restored)

        return undo

    def free_pools(self) -> "list[Pool]":
        """The loaded pools that the job has not sized itself."""
        from ..libraries.pools import known_pools

        pools = known_pools()
        if not self._thread_groups:  # or a size may be another thread's share
            self.overrides.look_at_sizes(pools, self.plan.threads if self.plan else 0)
        return [pool for pool in pools if pool.key not in self.overrides.chosen]

    def variables_for_worker(self, threads: int) -> "Changes":
        """The changes for a new process that is to start with that share."""
        from ..libraries.catalog import VARIABLES
        from ..policy.process import share_settings
        from .writing import variables_for

        settings = self.plan and share_settings(self.plan, threads, VARIABLES.growing)
        return variables_for(settings, self._state, self.overrides) if settings else {}

    def take_role(self, role: "ChildRole") -> None:
        """A spawned child is told twice: before it imports the main module, and as it starts."""
        if (plan := self.plan) is None or role == self._state.role:
            return
        self.overrides.is_worker = role.kind != RANK
        self.handle(role)
        if plan.base and (launch := getattr(role, "launch", None)):
            from .plans import plan_anew

            plan_anew(self, launch)
        self.report()

    def starting_child(self, kind: str) -> None:
        self.children.add(kind)

    def starting_program(self, *_: object, **__: object) -> "Patch":
        """For a patch to delegate to. Programs other than Python have no hook to unbind them."""
        if self.overrides.has_news:
            self.follow_environment()
        if self.plan and kmp.binds_for_us(os.environ, self.plan.binding):
            kmp.send(kmp.OFF)
        try:
            yield None
        finally:
            kmp.resend(os.environ)

    def begin_thread_group(self) -> int:
        """Threads are about to divide the calling thread's budget. Return its own share, or 0."""
        with self.lock:
            self.free_pools()  # later, the job's own sizes could not be told from shares
            self._thread_groups += 1
        return getattr(self._thread, "share", 0)

    def take_thread_share(self, threads: int) -> None:
        from ..policy.process import ThreadTookTask

        with self.lock:
            if self._thread_groups:  # a task may start after its group has ended
                self._thread.share = threads
                self.handle(ThreadTookTask(threads=threads))

    def end_thread_group(self, makers_share: int) -> None:
        from ..policy.process import ThreadsEnded

        with self.lock:
            self._thread.share = makers_share
            try:
                if self._thread_groups == 1:
                    self.handle(ThreadsEnded(budget=self.budget))
                elif makers_share:
                    self.take_thread_share(makers_share)
            finally:
                self._thread_groups -= 1

    def follow_environment(self, is_starting: bool = False) -> None:
        """Bring our variables in line with the job's, before a library or a child reads them.

        It changes no state, and must not take our lock: an import calls it under Python's own.
        """
        self.overrides.has_news = self.overrides.is_restoring = False
        with tolerate(Exception, "cannot follow the job's settings"):
            from ..system.mallopt import follow_variables

            follow_variables(is_starting)
            self.overrides.write(self.overrides.changes_for(os.environ))

    def fit_mask(self) -> None:
        """Look at the mask, which the job may have narrowed, before a library counts it."""
        if not ((plan := self.plan) and hasattr(os, "sched_getaffinity")):
            return
        mask = sorted(os.sched_getaffinity(0))
        if len(mask) < max(plan.threads, plan.total):  # the hook's usual path ends here
            from ..libraries.openmp import binding_runtimes
            from ..policy.process import SawMask

            is_openmps = len(mask) == 1 and kmp.binds(os.environ) and bool(binding_runtimes())
            self.handle(SawMask(mask=mask, is_openmps=is_openmps))

    @property
    def is_monitored(self) -> bool:
        return self.monitor is not None

    def look_for_libgomp(self, library: "str | None" = None) -> None:
        """Start the monitor, if this loaded library, or else any, has brought libgomp."""
        if self.plan and not self.monitor and sys.platform == "linux":
            with tolerate(Exception, "cannot watch for a crowd"):
                from ..libraries.openmp import needs_openmp

                if library is None or needs_openmp(library):
                    from .monitor import Monitor, can_help

                    with self.lock:
                        if not self.monitor and can_help(self._state):
                            self.monitor = Monitor(self)
                            self.monitor.begin()

    def stop_monitor(self) -> None:
        if self.monitor:
            self.monitor.end()

    def library(self, module: str) -> "Library | None":
        return self.imports.library(module)

    def take_over_loaders(self) -> None:
        from ..loading.takeover import take_over

        take_over(self)

    def time_loaders(self) -> None:
        from ..loading.timing import time_waits

        if self.counter.timeline:
            time_waits(self.counter, self.counter.timeline)

    @property
    def counter(self) -> "Counter":
        if self.steps is None:
            from ..steps.counter import Counter

            self.steps = Counter()
        return self.steps

    def report(self, **more: object) -> None:
        """Tell `check` or `doctor` what holds, if either is watching."""
        if self.reporter:
            self.reporter(**more)


def get_runtime(export: "Handoff | None" = None) -> Runtime:
    """It is kept on `sys`, so that the hook's copy of cpuenv and an imported one share it."""
    if "_cpuenv" not in vars(sys):
        vars(sys).setdefault("_cpuenv", Runtime(export))
    runtime: Runtime = vars(sys)["_cpuenv"]
    return runtime


def get_counter() -> "Counter":
    return get_runtime().counter
