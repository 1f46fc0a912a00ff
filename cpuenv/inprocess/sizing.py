"""Move the loaded pools from one count to another, but leave those that the job has sized."""

from __future__ import annotations

import os

from ..libraries import pools
from ..policy.handoff import Handoff
from ..system import procfs
from .state import STATE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

USUAL_CEILING = 64  # of OpenBLAS's wheels and of numexpr


def key(pool: pools.Pool) -> str:
    return pool.path or pool.name


def pools_of_the_plan(handoff: Handoff) -> list[pools.Pool]:
    """Return the pools that still have the size which `handoff` gave them. Note the others."""
    threads, ours = handoff.threads, []
    ceilings = USUAL_CEILING, len(procfs.mask_of(0)) or os.cpu_count() or 1
    for pool in pools.known_pools():
        size, name = pool.read(), key(pool)
        given = {min(threads, most) for most in (pool.most, *ceilings)}
        is_led = handoff.is_led and str(size) == handoff.led
        if (
            STATE.own_sizes.get(name) == size
            or is_led
            or (size not in given and STATE.given_sizes.get(name) != (threads, size))
        ):
            STATE.own_sizes[name] = size
        else:
            STATE.own_sizes.pop(name, None)
            ours.append(pool)
    return ours


def set_sizes(ours: Iterable[pools.Pool], threads: int, budget: int = 0) -> None:
    """`budget` is the plan's count, if that stays another than `threads`."""
    for pool in ours:
        size = 1 if pool.uses_openmp and STATE.team_would_hang else min(threads, pool.most)
        pool.write(size)  # always: torch reports OpenMP's count, but its MKL has one of its own
        STATE.given_sizes[key(pool)] = budget or threads, pool.read()
