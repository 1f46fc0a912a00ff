"""Give this process another plan than it inherited: as a rank, or for apply()."""

from __future__ import annotations

import os
import sys

from ..errors import warn
from ..hints import Callable, Collection
from ..job.environment import inherited_node, job_changes, slice_of
from ..job.setup import Setup, resolve
from ..libraries import openmp
from ..libraries.host import Host
from ..policy.allocator import ADDED, PRELOAD, TORCH_HUGE_PAGES, TUNABLES
from ..policy.handoff import VARIABLE, Launch, read_handoff
from ..policy.process import MovedAfterOpenMP, Replanned
from ..system import procfs
from ..system.masks import move_memory


def adopt(
    runtime: Host,
    setup: Setup,
    has_options: bool | None = None,
    kept: Collection[str] = (),
    tell: Callable[[str], None] = warn,
) -> Callable[..., None]:
    """Put the plan in force, but for the variables in `kept`. Return what undoes that.

    `has_options` is None unless the job has called for the plan, by apply().
    """
    is_request = has_options is not None
    runtimes = openmp.runtimes_among(procfs.loaded_libraries())
    own, threads = slice_of(setup, setup.plan.rank), setup.plan.threads
    cpus = tuple(own.training) if setup.machine.can_pin else ()
    is_moving = cpus and own.training != procfs.mask_of(0)
    has_started = is_moving and openmp.has_started() and not openmp.clashing(runtimes)
    families = openmp.families_in_reach(os.environ, [sys.prefix, sys.base_prefix], list(runtimes))
    changes = job_changes(setup, families)
    changes = {name: value for name, value in changes.items() if name not in kept}
    plan = read_handoff({VARIABLE: changes[VARIABLE] or ""})
    asking = {"is_request": is_request, "has_options": bool(has_options)}
    undo = runtime.handle(Replanned(plan=plan, variables=changes, cpus=cpus, **asking), tell)
    move_memory(inherited_node(setup), own.node)
    if has_started and (binding := openmp.binding_runtimes()):
        # Intel's and LLVM's runtimes put each new worker on the mask that they started with. So
        # start the workers now, and move them. omp_pause_resource_all would deadlock the next fork.
        if "KMP_INIT_AT_FORK" not in os.environ:  # with that off, workers make a forked child hang
            for path in binding:
                openmp.run_empty_team(path, threads)
        runtime.handle(MovedAfterOpenMP(cpus=cpus, is_request=is_request), tell)
        if is_request:
            tell(
                f"{os.path.basename(binding[0])} started before apply(), and may put new threads"
                " on the old CPUs: call apply() before the imports, or use `cpuenv run`"
            )
    return undo


def plan_anew(runtime: Host, late: Launch | None = None) -> None:
    """For another rank, machine or mask. `late` is a rank that its variables do not show."""
    setup = resolve({}, late=late)
    for warning in setup.plan.warnings if setup.plan.rank in (None, 0) else ():
        warn(warning)
    # The allocator has started, and the job may have chosen against it since.
    kept = (*runtime.overrides.settings(), ADDED, TUNABLES, PRELOAD, TORCH_HUGE_PAGES)
    adopt(runtime, setup, kept=kept)
    runtime.follow_environment()
