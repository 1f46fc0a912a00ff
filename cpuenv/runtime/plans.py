"""Give this process another plan than it inherited: as a rank, a loader, or for apply()."""

from __future__ import annotations

import os
import sys

from ..errors import warn
from ..hints import Callable, Collection, Runtime
from ..job.environment import inherited_node, job_changes, slice_of
from ..job.setup import Setup, resolve
from ..libraries import openmp
from ..libraries.catalog import VARIABLES
from ..policy import kmp
from ..policy.allocator import ADDED, PRELOAD, TORCH_HUGE_PAGES, TUNABLES
from ..policy.allotment import PLAN, REQUEST, Allotment
from ..policy.handoff import VARIABLE, Launch
from ..system import procfs
from ..system.masks import move_memory


def adopt(
    runtime: Runtime,
    setup: Setup,
    reason: str,
    kept: Collection[str] = (),
    tell: Callable[[str], None] = warn,
) -> Callable[..., None]:
    """Put the plan in force, but for the variables in `kept`. Return what undoes that."""
    runtimes = openmp.runtimes_among(procfs.loaded_libraries())
    own, threads = slice_of(setup, setup.plan.rank), setup.plan.threads
    cpus = tuple(own.training) if setup.machine.can_pin else ()
    is_moving = cpus and own.training != procfs.mask_of(0)
    has_started = is_moving and openmp.has_started() and not openmp.clashing(runtimes)
    families = openmp.families_in_reach(os.environ, [sys.prefix, sys.base_prefix], list(runtimes))
    changes = job_changes(setup, families)
    changes = {name: value for name, value in changes.items() if name not in kept}
    undo = runtime.set(Allotment(reason, threads, cpus), changes, tell)
    move_memory(inherited_node(setup), own.node)
    if has_started and (binding := openmp.binding_runtimes()):
        # Intel's and LLVM's runtimes put each new worker on the mask that they started with. So
        # start the workers now, and move them. omp_pause_resource_all would deadlock the next fork.
        runtime.openmp_has_old_mask = True
        if "KMP_INIT_AT_FORK" not in os.environ:  # with that off, workers make a forked child hang
            for path in binding:
                openmp.run_empty_team(path, threads)
            runtime.set(Allotment(PLAN, cpus=cpus), tell=tell)
        if reason == REQUEST:
            tell(
                f"{os.path.basename(binding[0])} started before apply(), and may put new threads"
                " on the old CPUs: call apply() before the imports, or use `cpuenv run`"
            )
        else:
            kmp.replace(os.environ)
    return undo


def plan_anew(runtime: Runtime, late: Launch | None = None) -> None:
    """For another rank, machine or mask. `late` is a rank that its variables do not show."""
    setup = resolve({}, late=late)
    for warning in setup.plan.warnings if setup.plan.rank in (None, 0) else ():
        warn(warning)
    # The allocator has started, and the job may have chosen against it since.
    kept = (*runtime.overrides.settings(), ADDED, TUNABLES, PRELOAD, TORCH_HUGE_PAGES)
    adopt(runtime, setup, PLAN, kept)
    runtime.overrides.write(runtime.overrides.changes_for(os.environ))


def become_loader(runtime: Runtime) -> None:
    """One thread a pool, on the plan's CPUs for data loading if it has any."""
    names = VARIABLES.always + VARIABLES.by_mask + VARIABLES.by_host
    changes = dict.fromkeys([*names, *filter(os.environ.get, VARIABLES.counts)], "1")
    changes[kmp.VARIABLE], plan = kmp.OFF, runtime.plan
    if plan:
        changes[VARIABLE] = plan.changed(threads=1, share=1, total="", own="", earlier="").encode()
    cpus = plan.slice.loading if plan and hasattr(os, "sched_setaffinity") else ()
    runtime.set(Allotment(REQUEST, 1, tuple(cpus)), changes)
    runtime.has_asked = True
