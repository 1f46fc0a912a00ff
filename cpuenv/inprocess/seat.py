"""Move this process to its seat in a plan."""

from __future__ import annotations

import os

from ..job.environment import inherited_node, seat_of
from ..libraries import openmp
from ..policy import kmp
from ..system.masks import pin_self
from .state import STATE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableMapping

    from ..job.setup import Setup


def take_seat(setup: Setup, environ: MutableMapping[str, str]) -> str | None:
    """Pin this process and set its memory preference. Return what went wrong, if anything."""
    if not setup.machine.can_pin:
        return None
    seat = seat_of(setup, setup.plan.rank)
    if trouble := pin_self(seat.training):
        kmp.replace(environ)
    else:
        move_memory(inherited_node(setup), seat.node)
    return trouble


def move_memory(earlier_node: int | None, node: int | None) -> None:
    if node != earlier_node:
        from ..system.memory import prefer_node

        prefer_node(node, may_replace=earlier_node is not None)


def herd_workers(runtimes: list[str], threads: int, cpus: list[int]) -> str:
    """Intel's and LLVM's runtimes put each new worker on the mask that they started with.

    So start the workers now, and move them. Restarting the runtime with omp_pause_resource_all
    would cure more, but the next fork then deadlocks.
    """
    STATE.started_on_old_mask = True
    if "KMP_INIT_AT_FORK" not in os.environ:  # with that off, workers make a forked child hang
        for path in runtimes:
            try:
                openmp.run_empty_team(path, threads)
            except (OSError, AttributeError):
                continue
        pin_self(cpus)
    return (
        f"{os.path.basename(runtimes[0])} started before apply(), and may put new threads on the"
        " old CPUs: call apply() before the imports, or use `cpuenv run`"
    )
