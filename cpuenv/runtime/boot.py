"""What the start-up hook does in each Python process of a job: place it, and start its Runtime.

Each import costs about a tenth of the hook's 3 ms. So this module and those that it imports load
nothing else on the usual paths, not even __future__: hence their quoted annotations.

To save that time, it writes the mask and KMP_AFFINITY itself where the parent has worked them out.
All else is written by `Runtime.handle`.
"""

import os
import sys

from ..errors import signals_blocked, tolerate
from ..hints import Any, Callable, Patch
from ..libraries.patching import LOADING, RUNNING, STEPS, TUNING, around, replace
from ..policy import kmp
from ..policy.handoff import (
    EXPORT,
    OPENMP,
    RATE_FILE,
    REPORTS,
    VARIABLE,
    Handoff,
    Launch,
    Slice,
    gpus_mark,
    hook_is_on,
    may_observe,
    place_mark,
    read_handoff,
)
from .overrides import ALLOCATOR_SETTINGS
from .runtime import Runtime, get_runtime


def start() -> None:
    plan = read_handoff(os.environ)
    if plan and hook_is_on(os.environ):
        has_own_count = os.environ.get(OPENMP) != (plan.own_count or str(plan.threads))
        runtime = follow_export(plan) if plan.maker == EXPORT else place_this_process(plan)
        if has_own_count or any(name in os.environ for name in ALLOCATOR_SETTINGS):
            runtime.follow_environment(is_starting=True)
        if "libomp" in os.environ.get("LD_PRELOAD", ""):  # a wrapper hid LLVM's from `cpuenv run`
            kmp.stop_ours(os.environ, plan.binding)
        activate(runtime)
        if "libgomp" in os.environ.get("LD_PRELOAD", ""):
            runtime.look_for_libgomp()
    if RATE_FILE in os.environ and may_observe(os.environ):  # also for a run without cpuenv
        get_runtime().imports.enable(STEPS)
    if REPORTS in os.environ:
        from .reports import start_reports

        add_hooks(get_runtime())
        start_reports(get_runtime())


def place_this_process(plan: Handoff) -> Runtime:
    mask = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else plan.base
    place, launch = place_mark(os.environ), new_launch(plan)
    if plan.is_foreign(place, mask) or (launch and not take_ready_slice(plan, launch, mask)):
        from .plans import plan_anew

        plan_anew(get_runtime())
    elif not launch and (plan.owner != os.getpid() or not plan.made_mask(mask)):
        was_binding = kmp.stop_ours(os.environ, plan.binding)
        if mask == plan.tuned or (was_binding and is_on_parents_cpu(plan, mask)):
            os.sched_setaffinity(0, plan.slice.training)
        get_runtime().fit_mask()
    return get_runtime()


def follow_export(plan: Handoff) -> Runtime:
    """An export pins nothing, and only says how many threads there may be."""
    runtime = get_runtime(export=plan)
    if plan.trainers > 1:
        kmp.stop_ours(os.environ, plan.binding)
    if launch := new_launch(plan):
        from ..policy.process import RankedUnderExport

        runtime.handle(RankedUnderExport(launch=launch))
    runtime.fit_mask()
    return runtime


def new_launch(plan: Handoff) -> "Launch | None":
    names = " ".join(os.environ)
    if "RANK" not in names and "LOCALID" not in names and "LOCAL_ID" not in names:
        return None
    from ..job.ranks import find_launch

    launch = find_launch(os.environ)
    return None if launch is None or launch.is_placed_by(plan) else launch


def take_ready_slice(plan: Handoff, launch: Launch, mask: "list[int]") -> bool:
    """Take the slice that the parent worked out, if the parent's plan still holds."""
    if not (
        launch.size in (None, len(plan.slices))
        and launch.rank < len(plan.slices)
        and plan.gpus == gpus_mark(os.environ)
        and plan.made_mask(mask)
    ):
        return False
    try:
        own = Slice(plan.slices[launch.rank])
        os.sched_setaffinity(0, own.training)  # no other thread exists yet, and no pool
    except (OSError, ValueError):
        return False
    if own.node not in (None, plan.slice.node):
        from ..system.memory import prefer_node

        prefer_node(own.node, may_replace=False)
    fields = {"-rank": launch.rank, "owner": os.getpid(), "slice": own.text, "launch": launch.mark}
    os.environ[VARIABLE] = plan.changed(**fields, slices="").encode()
    if os.environ.get(kmp.VARIABLE) == kmp.OFF:
        kmp.replace(os.environ, plan.binding)
    return True


def is_on_parents_cpu(plan: Handoff, mask: "list[int]") -> bool:
    """A child of a bound thread starts on that thread's one CPU. Tell that from `taskset`."""
    if not len(mask) == 1 < len(plan.slice.training):
        return False
    from ..libraries.openmp import binding_runtimes

    return bool(binding_runtimes(os.getppid()))


def activate(runtime: Runtime) -> None:
    """Install what the plan needs in this process, for the hook and for apply()."""
    if runtime.plan and hook_is_on(os.environ):
        add_hooks(runtime)
        runtime.imports.enable(RUNNING, *[STEPS] * (RATE_FILE in os.environ))
        if "num_workers" in runtime.plan.options:
            runtime.imports.enable(LOADING)
        if runtime.plan.adapts and runtime.plan.base:  # after an export, nothing may be moved
            tune(runtime)


def tune(runtime: Runtime, is_for_watch: bool = False) -> None:
    """Start --threads auto, or watch(tune=True). Under `cpuenv tune` the latter must not."""
    from ..steps.auto import start_tuning

    if not (is_for_watch and RATE_FILE in os.environ):
        start_tuning(runtime, is_for_watch)
        if not is_for_watch:
            runtime.imports.enable(STEPS)
        if hook_is_on(os.environ):
            runtime.imports.enable(TUNING)


def add_hooks(runtime: Runtime) -> None:
    """Each reads the plan when it acts, so an undone plan stops it."""
    if not runtime.overrides.is_watching:
        runtime.overrides.watch_environment()
        for name in filter(vars(os).get, ("fork", "forkpty")):
            replace(os, name, guarded(runtime, getattr(os, name)))
        around(os, "system")(runtime.starting_program)

        @around(sys.modules["_frozen_importlib_external"].ExtensionFileLoader, "create_module")
        def load_extension(loader: "Any", spec: "Any") -> "Patch":
            if not runtime.monitor and "lib-dynload" not in loader.path:  # Python's own need none
                yield None
                runtime.look_for_libgomp(loader.path)


def guarded(runtime: Runtime, original: "Callable[[], Any]") -> "Callable[[], Any]":
    guard: Any = None

    def fork() -> "Any":
        nonlocal guard
        if not guard:
            # An import can drop what a signal handler raises. It fails if cpuenv was uninstalled.
            with signals_blocked(), tolerate(ImportError, "cannot guard a fork"):
                from .forks import fork_safely as guard
        return guard(runtime, original, sys._getframe().f_back) if guard else original()

    return fork
