"""Apply a plan to this running process, and undo it."""

from __future__ import annotations

import os
import sys

from ..cpulist import name_cpus
from ..errors import say
from ..hints import Any, Callable, Mapping
from ..job.environment import inherited_node, slice_of
from ..job.setup import Setup, resolve, resolve_group
from ..job.summary import summary_lines
from ..libraries import openmp, pools
from ..policy import kmp
from ..policy.allocator import ADDED, GLIBC_SETTINGS
from ..policy.handoff import APPLY, hook_is_on, is_switched_off
from ..policy.plan import Plan
from ..policy.process import TriedTeam
from ..policy.request import gather_options
from ..policy.state import POOL
from ..system import mallopt, procfs
from ..system.masks import move_memory
from .boot import activate
from .plans import adopt
from .runtime import Runtime, get_runtime


class Block:
    """What leaving one `with` block has to do."""

    def __init__(self, undo: Callable[..., None]) -> None:
        self.undo, self.order, self.has_ended = undo, next(ORDER), False


ORDER = iter(range(sys.maxsize))
REPLACING = ("trainers", "rank", "cpus")  # the options that a claim has settled
OPEN_BLOCKS: list[Block] = []
CLAIMS: dict[int, Callable[..., None]] = {}  # what undoes a claim, by the process that holds it


class AppliedPlan(Plan):
    """A Plan in force. Leaving its `with` block restores variables, masks and pool sizes."""

    def __enter__(self) -> AppliedPlan:
        with get_runtime().lock:
            OPEN_BLOCKS.extend(filter(None, [vars(self).get("_block")]))
            OPEN_BLOCKS.sort(key=lambda block: block.order)
        return self

    def __exit__(self, *_: object) -> None:
        """Blocks in several threads may end in any order, but are undone last first."""
        with get_runtime().lock:
            if block := vars(self).pop("_block", None):
                block.has_ended = True
                block.undo(only_this_thread=True)
            while OPEN_BLOCKS and OPEN_BLOCKS[-1].has_ended:
                OPEN_BLOCKS.pop().undo()

    def __repr__(self) -> str:
        """A notebook shows this for a cell that ends with apply()."""
        return "\n".join(f"cpuenv: {line}" for line in vars(self).get("_summary", ["switched off"]))

    def __reduce__(self) -> tuple[object, ...]:
        return object.__new__, (Plan,), self._asdict()  # a copy has nothing to undo


def plan_here(given: Mapping[str, object], troubles: list[str]) -> Setup:
    return resolve(given, APPLY, mask=mask_before_binding(troubles))


def apply_here(given: Mapping[str, object], claims: bool | None) -> tuple[AppliedPlan, list[str]]:
    """Return the plan, and warnings about what could not be done."""
    runtime = get_runtime()
    troubles: list[str] = []
    with runtime.lock:
        if is_switched_off(os.environ):
            return AppliedPlan(**plan_here(given, troubles).plan._asdict()), []
        if claims:
            setup, undo = claim_here(runtime, given, troubles)
        else:
            give_back = CLAIMS.get(os.getpid())
            if give_back and claims is not None:
                gather_options(given, os.environ)  # a bad option must change nothing
                give_back()
            setup = plan_here(given, troubles)
            if give_back and claims is None and any(given[n] is not None for n in REPLACING):
                held = name_cpus(setup.machine.allowed)
                say(f"this plan stays within the claim on {held}; apply(claim=False) gives it back")
            undo = put_in_force(runtime, setup, any(given.values()), troubles)
        applied = AppliedPlan(**setup.plan._asdict())
        vars(applied).update(_block=Block(undo), _summary=summary_lines(setup))
        role: Any = runtime.state.role
        if role.kind == POOL and not runtime.state.has_asked:  # at the top of a spawned script
            runtime.handle(role)
    runtime.report()
    return applied, setup.plan.warnings + troubles


def claim_here(
    runtime: Runtime, given: Mapping[str, object], troubles: list[str]
) -> tuple[Setup, Callable[..., None]]:
    """A cell that is run again gives up its earlier claim, and does not divide it."""
    resolve_group(given, "claim", None, maker=APPLY)  # a bad option must change nothing
    from ..job.claim import claim

    if undo_earlier := CLAIMS.get(os.getpid()):
        undo_earlier()
    setup = resolve_group(given, "claim", None, maker=APPLY, mask=mask_before_binding(troubles))
    setup, locks = claim(setup, say, troubles.append)
    undo_plan = put_in_force(runtime, setup, any(given.values()), troubles)

    def undo(only_this_thread: bool = False) -> None:
        if CLAIMS.get(os.getpid()) is undo:
            undo_plan(only_this_thread)
            if not only_this_thread:
                del CLAIMS[os.getpid()]
                if locks:
                    locks.close()

    CLAIMS[os.getpid()] = undo
    return setup, undo


def put_in_force(
    runtime: Runtime, setup: Setup, has_options: bool, troubles: list[str]
) -> Callable[..., None]:
    plan, added = setup.plan, os.environ.get(ADDED)
    troubles += pools.too_late(plan.threads, os.environ, len(procfs.mask_of(0) or plan.cpus))
    if runtime.state.team_would_hang is None and plan.threads > 1 and procfs.is_fork():
        from ..libraries.gomp import team_would_hang

        runtime.handle(TriedTeam(would_hang=team_would_hang(openmp.gnu_runtimes())))
        if runtime.state.team_would_hang:
            troubles.append(
                "this process was forked after OpenMP had started, where more than one thread"
                " would hang: OpenMP runs one thread here. The spawn start method avoids that"
            )
    undo_plan = adopt(runtime, setup, has_options, tell=troubles.append)
    troubles += [] if procfs.is_fork() else pools.missed(plan.threads)
    activate(runtime)
    if hook_is_on(os.environ) and openmp.gnu_runtimes():
        runtime.look_for_libgomp()
    tuned = mallopt.planned_settings(plan.env) if os.environ.get(ADDED) != added else []
    mallopt.set_parameters(tuned, GLIBC_SETTINGS)

    def undo(only_this_thread: bool = False) -> None:
        undo_plan(only_this_thread)
        if not only_this_thread:
            mallopt.set_parameters(tuned, mallopt.NEAREST_TO_DEFAULT)
            move_memory(slice_of(setup, plan.rank).node, inherited_node(setup))

    return undo


def mask_before_binding(troubles: list[str]) -> list[int] | None:
    """Recover the process's CPUs, if a runtime has narrowed the main thread to one place."""
    runtimes = openmp.runtimes_among(procfs.loaded_libraries())
    cause = openmp.binding_in_force(os.environ, runtimes)
    mask = procfs.mask_of(0)
    if cause is None or not mask:
        return None
    places = openmp.place_cpus(runtimes.keys() - openmp.clashing(runtimes))
    if cause == "GOMP_CPU_AFFINITY":  # the only one that can name CPUs outside the mask
        places.intersection_update(procfs.mask_of(os.getppid()))
    whole = sorted(places.union(mask))
    if cause != kmp.VARIABLE:
        troubles.append(
            f"{cause} made OpenMP bind the main thread to {name_cpus(mask)} before apply()."
            f" The plan is for {name_cpus(whole)}, but OpenMP may keep its old places:"
            f" unset {cause}, or call apply() before the imports"
        )
    return whole
