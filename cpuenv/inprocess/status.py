"""What really holds in this process, read from the kernel and the libraries."""

from __future__ import annotations

import os
import sys

from ..cpulist import name_cpus
from ..libraries import pools
from ..policy.handoff import Handoff, read_handoff
from ..system import procfs
from ..text import counted
from .state import STATE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION = 1


def pool_sizes() -> dict[str, int]:
    """Of two copies of a library, the larger counts."""
    sizes: dict[str, int] = {}
    for pool in pools.known_pools():
        sizes[pool.name] = max(sizes.get(pool.name, 1), pool.read())
    return sizes


def share_of(handoff: Handoff | None) -> int:
    """The most threads that the plan allows a pool here, or 0 without a plan."""
    if not (handoff and handoff.base):
        return 0
    is_tuned = STATE.tuned or (handoff.adapts and not handoff.share)
    return max(handoff.threads, STATE.team_budget, handoff.most if is_tuned else 0)


def problems_of(handoff: Handoff | None, cpus: list[int], sizes: dict[str, int]) -> list[str]:
    problems, share, limit = [], len(cpus), f"its {counted(len(cpus), 'CPU')}"
    if handoff and handoff.base:
        share = share_of(handoff)
        limit = f"its share of {share}"
        if not set(cpus).issubset(handoff.seat.cpus):
            problems.append(f"runs on {name_cpus(cpus)}, beyond its {name_cpus(handoff.seat.cpus)}")
    return problems + [
        f"{name} runs {size} threads, above {limit}" for name, size in sizes.items() if size > share
    ]


def status(with_pools: bool = True) -> dict[str, Any]:
    handoff, counter = read_handoff(os.environ), vars(sys).get("_cpuenv_steps")
    masks = map(procfs.mask_of, set(procfs.thread_ids()) - {STATE.reminder} or [0])
    cpus = sorted(set().union(*masks) or range(os.cpu_count() or 1))
    sizes = pool_sizes() if with_pools else {}
    seconds = counter.seconds if counter else 0
    return {
        "version": VERSION,
        "pid": os.getpid(),
        "rank": rank_of(handoff),
        "cpus": cpus,
        "pools": sizes,
        "steps_per_second": counter.steps / seconds if counter and seconds else None,
        "data_wait": counter.waiting / seconds if counter and seconds else None,
        "problems": problems_of(handoff, cpus, sizes),
    }


def rank_of(handoff: Handoff | None) -> int | None:
    if handoff and handoff.base:
        return handoff.rank
    from ..job.ranks import find_launch

    launch = find_launch(os.environ)
    return launch.rank if launch else None
