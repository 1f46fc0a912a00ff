"""Apply a plan to this running process, and undo it."""

from __future__ import annotations

import _thread
import os
import sys

from ..cpulist import name_cpus
from ..job.environment import inherited_node, job_changes, seat_of
from ..job.setup import Setup, resolve
from ..libraries import openmp, pools
from ..policy import kmp
from ..policy.allocator import ADDED, GLIBC_SETTINGS
from ..policy.handoff import APPLY, hook_is_on, is_switched_off, read_handoff
from ..policy.plan import Plan
from ..system import mallopt, procfs
from .seat import herd_workers, move_memory, take_seat
from .startup import install_guards
from .state import STATE, set_variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping


class Block:
    """What leaving one `with` block has to do."""

    def __init__(self, undo: Callable[[], object], undo_in_thread: Callable[[], object]) -> None:
        self.undo, self.undo_in_thread, self.order = undo, undo_in_thread, next(ORDER)
        self.has_ended = False


ORDER = iter(range(sys.maxsize))
OPEN_BLOCKS: list[Block] = []
LOCK = _thread.RLock()


class AppliedPlan(Plan):
    """A Plan in force. Leaving its `with` block restores variables, masks and pool sizes."""

    def __enter__(self) -> AppliedPlan:
        with LOCK:
            OPEN_BLOCKS.extend(filter(None, [vars(self).get("_block")]))
            OPEN_BLOCKS.sort(key=lambda block: block.order)
        return self

    def __exit__(self, *_: object) -> None:
        """Blocks in several threads may end in any order, but are undone last first."""
        with LOCK:
            if block := vars(self).pop("_block", None):
                block.has_ended = True
                block.undo_in_thread()
            while OPEN_BLOCKS and OPEN_BLOCKS[-1].has_ended:
                OPEN_BLOCKS.pop().undo()

    def __reduce__(self) -> tuple[object, ...]:
        return object.__new__, (Plan,), self._asdict()  # a copy has nothing to undo


def plan_here(given: Mapping[str, object], troubles: list[str]) -> Setup:
    return resolve(given, APPLY, mask=mask_before_binding(troubles))


def apply_here(given: Mapping[str, object]) -> tuple[AppliedPlan, list[str]]:
    """Return the plan, and warnings about what could not be done."""
    troubles: list[str] = []
    with LOCK:
        setup = plan_here(given, troubles)
        applied = AppliedPlan(**setup.plan._asdict())
        if is_switched_off(os.environ):
            return applied, []
        vars(applied)["_block"] = put_in_force(
            setup._replace(is_final=any(given.values())), troubles
        )
    return applied, setup.plan.warnings + troubles


def put_in_force(setup: Setup, troubles: list[str]) -> Block:
    runtimes = openmp.runtimes_among(procfs.loaded_libraries())
    chosen, STATE.chosen = STATE.chosen, set()
    STATE.own_sizes.clear()
    STATE.has_own_count = False
    plan = setup.plan
    mask = procfs.mask_of(0) or setup.machine.allowed
    masks = {thread: procfs.mask_of(thread) for thread in procfs.thread_ids()}
    troubles += pools.too_late(plan.threads, os.environ, len(mask))

    undo_variables = set_variables(job_changes(setup, openmp.families_here(runtimes)))
    binding = [] if openmp.clashing(runtimes) else openmp.binding_runtimes()
    seat = seat_of(setup, plan.rank)
    if hook_is_on(os.environ) and (handoff := read_handoff(os.environ)):
        install_guards(handoff)
    if trouble := take_seat(setup, os.environ):
        troubles.append(trouble)
    elif setup.machine.can_pin and binding and seat.training != mask and openmp.has_started():
        troubles.append(herd_workers(binding, plan.threads, seat.training))
    sizes = pools.resize(sizing_rule(plan.threads, runtimes, troubles), troubles)
    tuned = mallopt.planned_settings(plan.env) if ADDED in undo_variables else []
    mallopt.set_parameters(tuned, GLIBC_SETTINGS)

    def undo() -> None:
        set_variables(undo_variables)
        STATE.chosen |= chosen
        mallopt.set_parameters(tuned, mallopt.NEAREST_TO_DEFAULT)
        if setup.machine.can_pin:
            restore_masks(masks, mask)
            move_memory(seat.node, inherited_node(setup))
        for pool, size in sizes:
            pool.write(size)

    # OpenMP's count belongs to the thread that set it.
    return Block(undo, lambda: [pool.write(size) for pool, size in sizes if pool.uses_openmp])


def restore_masks(masks: Mapping[int, list[int]], default: list[int]) -> None:
    for thread in procfs.thread_ids() or [0]:
        try:
            os.sched_setaffinity(thread, masks.get(thread) or default)
        except OSError:
            continue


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


def sizing_rule(
    threads: int, runtimes: Mapping[str, str], troubles: list[str]
) -> Callable[[pools.Pool, int], int]:
    if not procfs.is_fork():
        return lambda pool, size: threads
    hangs = STATE.team_would_hang
    gnu = [path for path, family in runtimes.items() if family == "GNU"]
    if hangs is None and gnu and threads > 1:
        from ..libraries.gomp import team_would_hang

        if hangs := team_would_hang(gnu):
            troubles.append(
                "this process was forked after OpenMP had started, where more than one thread"
                " would hang: OpenMP runs one thread here. The spawn start method avoids that"
            )
    # A worker that was set to one thread stays there.
    return lambda pool, size: 1 if pool.uses_openmp and hangs else min(threads, size)
