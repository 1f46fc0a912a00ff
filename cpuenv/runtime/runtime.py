"""The one object that holds a process's plan, and sets its thread counts and its mask.

Part of the start-up hook: see boot.py for why it imports so little at first.
"""

import _thread
import os
import sys

from ..errors import tolerate, warn
from ..hints import Any, Callable, Changes, Counter, Monitor, Patch, Pool, Role
from ..policy import kmp
from ..policy.allotment import FORK, LOADER, POOL, RANK, REQUEST, THREAD, TUNER, WORKER, Allotment
from ..policy.handoff import VARIABLE, Launch, read_handoff
from ..policy.sharing import share
from .imports import Imports
from .overrides import Overrides


class Runtime:
    """The environment is its input at the start. After that it is only written, for children."""

    def __init__(self) -> None:
        inherited = read_handoff(os.environ)
        self.plan = inherited if inherited and inherited.base else None  # an export has no CPUs
        self.overrides, self.imports = Overrides(), Imports(self)
        self.thread: Any = _thread._local()  # its `share`, while threads divide the budget
        self.steps: Counter | None = None
        self.monitor: Monitor | None = None  # once libgomp has loaded
        self.reporter: Callable[..., None] | None = None  # under `check` and `doctor`
        self.team_would_hang: bool | None = None  # known only if we saw this process being forked
        self.exported: dict[str, str] | None = None  # the variables as the shell had them
        self.has_hooks = self.openmp_has_old_mask = False
        self.begin_process()

    def begin_process(self) -> None:
        """Start what a forked child does not inherit."""
        self.lock = _thread.RLock()
        self.role: Role = ()
        self.undo_claim: Callable[[], None] | None = None  # of apply(claim=True)
        self.tuned = 0  # the count that the tuner has set
        self.thread_groups = 0  # how many groups of threads divide the budget now
        self.has_ranks = self.has_loaders = False  # it has started such processes
        self.loaders: list[Any] = []  # under --num-workers; each has a `status`
        self.has_asked = False  # the job has called for this count, so tasks do not change it

    @property
    def budget(self) -> int:
        """The threads that the calling thread may use, or 0 without a plan."""
        return (getattr(self.thread, "share", 0) or self.plan.threads) if self.plan else 0

    def share(self, workers: int, tasks: "int | None" = None) -> int:
        """Each task's part of the budget. After `export 4`, four workers are the four trainers."""
        budget = self.budget
        total = self.plan.total if self.plan and budget == self.plan.threads else budget
        return min(budget, share(total, workers, tasks))

    @property
    def usable_cpus(self) -> int:
        """Our mask's size, with CPU0 and the loaders' CPUs, or 0 if the mask is not our doing."""
        plan = self.plan
        if not (plan and hasattr(os, "sched_getaffinity")):
            return 0
        is_ours = sorted(os.sched_getaffinity(0)) in (
            plan.slice.cpus,
            plan.slice.training,
            plan.tuned,
        )
        return plan.usable_cpus if is_ours else 0

    def set(
        self,
        allotment: Allotment,
        new_plan: "Changes | None" = None,
        tell: "Callable[[str], None]" = warn,
    ) -> "Callable[..., None]":
        """Set the variables, the mask and the pools. Return a function that undoes that.

        `new_plan` holds the variables of another plan. `tell` gets what could not be done.
        """
        from ..libraries import pools
        from ..system import masks, procfs

        with self.lock:
            earlier = self.plan, self.has_asked, dict(self.overrides.chosen)
            threads, cpus, reason = allotment.threads, list(allotment.cpus), allotment.reason
            resized = self.pools_for(allotment, tell)
            undo_variables = self.overrides.write(new_plan or self.variables_for(allotment))
            if new_plan and VARIABLE in new_plan:
                self.plan = read_handoff(os.environ)
            elif self.plan and reason != THREAD:
                self.plan = allotment.applied_to(self.plan)
            before = {thread: procfs.mask_of(thread) for thread in cpus and procfs.thread_ids()}
            if cpus and (trouble := masks.pin_self(cpus)):
                tell(trouble)
                kmp.replace(os.environ)
            self.tuned = threads if reason == TUNER and threads else self.tuned
            may_grow = reason != REQUEST or not procfs.is_fork()

            def size_of(pool: "Pool", size: int) -> int:
                if pool.uses_openmp and self.team_would_hang:
                    return 1
                return threads if may_grow else min(threads, size)

            sizes = pools.resize(resized, size_of, tell)
            resized = [pool for pool, _ in sizes]
            self.overrides.note_our_sizes(resized)

        def undo(only_this_thread: bool = False) -> None:
            """OpenMP's count belongs to the thread that set it, so that part may come first."""
            with self.lock:
                if not only_this_thread:
                    self.overrides.write(undo_variables)
                    self.plan, self.has_asked, self.overrides.chosen = earlier
                    if before:  # threads that have started since take the main thread's
                        main = before[os.getpid()]
                        masks.restore_masks({t: before.get(t) or main for t in procfs.thread_ids()})
                for pool, size in sizes:
                    if pool.uses_openmp or not only_this_thread:
                        pool.write(size)
                self.overrides.note_our_sizes(resized)

        return undo

    def pools_for(self, allotment: Allotment, tell: "Callable[[str], None]") -> "list[Pool]":
        from ..libraries import pools
        from ..libraries.library import SHARED

        if not allotment.threads or allotment.reason == POOL:
            return []
        if allotment.reason == REQUEST:
            self.overrides.chosen = {}
            return pools.find_pools(tell)
        if allotment.reason == FORK:
            self.free_pools()
            return [pool for pool in pools.known_pools() if pool.uses_openmp]
        return [p for p in self.free_pools() if (allotment.reason, p.scope) != (THREAD, SHARED)]

    def free_pools(self) -> "list[Pool]":
        """The loaded pools that the job has not sized itself."""
        from ..libraries.pools import known_pools

        pools = known_pools()
        if not self.thread_groups:  # or a size may be another thread's share
            self.overrides.look_at_sizes(pools, self.plan.threads if self.plan else 0)
        return [pool for pool in pools if pool.key not in self.overrides.chosen]

    def variables_for(self, allotment: Allotment) -> "Changes":
        from ..libraries.catalog import VARIABLES

        if self.plan is None or allotment.reason == FORK:
            return {}
        plan, counts = allotment.applied_to(self.plan), allotment.more_counts(VARIABLES)
        return self.overrides.changes_for(os.environ, plan, **counts)

    def follow_environment(self, is_starting: bool = False) -> None:
        """Bring our variables in line with the job's, before a library or a child reads them."""
        self.overrides.has_news = self.overrides.is_restoring = False
        with tolerate(Exception, "cannot follow the job's settings"):
            from ..system.mallopt import follow_variables

            follow_variables(is_starting)
            self.overrides.write(self.overrides.changes_for(os.environ))

    def starting_program(self, *_: object, **__: object) -> "Patch":
        """For a patch to delegate to. Programs other than Python have no hook to unbind them."""
        if self.overrides.has_news:
            self.follow_environment()
        if self.plan and kmp.binds_for_us(os.environ, self.plan.binding):
            os.putenv(kmp.VARIABLE, kmp.OFF)
        try:
            yield None
        finally:
            kmp.resend(os.environ)

    def look_for_libgomp(self, library: "str | None" = None) -> None:
        """Start the monitor, if this loaded library, or else any, has brought libgomp."""
        if self.plan and not self.monitor and sys.platform == "linux":
            with tolerate(Exception, "cannot watch for a crowd"):
                from ..libraries.openmp import needs_openmp

                if library is None or needs_openmp(library):
                    from .monitor import start_monitor

                    start_monitor(self)

    def take_over_loaders(self) -> None:
        from ..loading.takeover import take_over

        take_over(self)

    def take_share(self, threads: int, reason: str) -> None:
        if self.plan and threads != self.plan.threads and not self.has_asked:
            self.set(Allotment(reason, threads))

    def take_role(self, role: "Role") -> None:
        """A spawned child is told twice: before it imports the main module, and as it starts."""
        if self.plan is None or role == self.role:
            return
        self.role, self.overrides.is_worker = role, role[0] != RANK
        if not self.plan.base:  # the hook cannot tell an export's workers from its trainers
            kmp.stop_ours(os.environ, self.plan.binding)
        if role[0] == RANK and not self.plan.base:
            from .exported import take_ranks_part

            take_ranks_part(self, Launch("LOCAL_RANK", *role[1:]))
        elif role[0] == RANK:
            from .plans import plan_anew

            plan_anew(self, Launch("LOCAL_RANK", *role[1:]))
        elif role[0] == LOADER and self.plan.slice.loading:
            from .plans import become_loader

            become_loader(self)
        elif role[0] == POOL:
            self.set(Allotment(POOL, role[1]))
        else:
            self.take_share(role[1], role[0])
        self.report()

    def fit_mask(self) -> None:
        """Libraries that load now would have counted a narrower mask that the job has set."""
        plan = self.plan
        if plan and "threads" not in plan.options and hasattr(os, "sched_getaffinity"):
            mask = sorted(os.sched_getaffinity(0))
            if len(mask) == plan.shells_cpus:
                return
            if plan.threads <= len(mask) < plan.total:  # an export's, which its workers divide
                self.plan = plan.changed(total=len(mask))
            elif len(mask) < plan.threads and not plan.made_mask(mask):
                from ..libraries.openmp import binding_runtimes

                if not (len(mask) == 1 and kmp.binds(os.environ) and binding_runtimes()):
                    kmp.stop_ours(os.environ, plan.binding)
                    self.take_share(len(mask), WORKER)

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


def get_runtime() -> Runtime:
    """It is kept on `sys`, so that the hook's copy of cpuenv and an imported one share it."""
    if "_cpuenv" not in vars(sys):
        vars(sys).setdefault("_cpuenv", Runtime())
    runtime: Runtime = vars(sys)["_cpuenv"]
    return runtime


def get_counter() -> "Counter":
    return get_runtime().counter
