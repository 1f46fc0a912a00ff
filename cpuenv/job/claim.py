"""Take CPUs that no other cpuenv job holds, first come, first served."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator

from ..errors import warn
from ..policy.counts import fair_share
from ..policy.gpus import visible_gpus
from ..policy.inheritance import without_placement
from ..policy.locality import Geography
from ..policy.notes import Notes
from ..policy.slices import places
from ..topology.machine import group_by, index_of
from .claimants import describe_obstacles
from .locks import Locks
from .setup import Setup

POLL_SECONDS = 0.2


def offers(setup: Setup, free: set[int]) -> Iterator[list[int]]:
    """Yield sets of free CPUs that would serve, best first."""
    machine, plan = setup.machine, setup.plan
    slices = [[cpu] for cpu in plan.cpus] if plan.trainers > len(plan.cpus) else plan.slices
    place, core_of = places(machine, plan.cpus), index_of(machine.cores)
    gpus = visible_gpus(machine, os.environ, Notes()) if setup.request.gpus != "off" else []
    land = Geography(machine, gpus)

    def drawbacks(cpus: list[int]) -> tuple[bool, bool, int]:
        on_socket, on_node, _ = land.nearness(gpus[0], cpus) if len(gpus) == 1 else (True, 1, 1)
        return not on_socket, not on_node, 0 if gpus else len({place[cpu][0] for cpu in cpus})

    if setup.request.gpus == "near" and (close := [s for s in slices if not drawbacks(s)[0]]):
        slices, free = close, free.intersection(cpu for cpus in close for cpu in cpus)
    yield from sorted(filter(free.issuperset, slices), key=drawbacks)
    # Jobs of other sizes cut the machine elsewhere. Prefer one node, and cores that are all free.
    size = min(map(len, slices))
    busy_cores = {core_of[cpu] for cpu in plan.cpus if cpu not in free}
    ordered = sorted(free, key=lambda cpu: (core_of[cpu] in busy_cores, place[cpu], cpu))
    for cpus in *sorted(group_by(ordered, lambda cpu: place[cpu][0]), key=drawbacks), ordered:
        if len(cpus) >= size:
            yield sorted(cpus[:size])


def wait_for_cpus(setup: Setup, locks: Locks, tell: Callable[[str], None]) -> list[int]:
    pool, told = setup.plan.cpus, False
    try:
        while True:
            offer = next(offers(setup, locks.available(pool)), None)
            if offer and locks.take(offer):
                return offer
            if not locks.wanted:
                locks.wait_for(set().union(*offers(setup, set(pool))))
            if not offer and not told:
                tell(f"waiting for CPUs {describe_obstacles(locks, set(pool))}")
                told = True
            # Unequal pauses keep jobs that started together from colliding again.
            time.sleep((POLL_SECONDS if not offer else 0.01) * (0.5 + os.urandom(1)[0] / 256))
    finally:
        locks.wait_for(set())


def options_within(setup: Setup) -> dict[str, object]:
    """The options of one trainer that has claimed its share."""
    ceiling = fair_share(setup.machine, setup.request, setup.plan.cpus)
    return {**without_placement(setup.options), "cpu0": "use", "ceiling": ceiling}


def claim(
    setup: Setup, tell: Callable[[str], None], warn: Callable[[str], None] = warn
) -> tuple[Setup, Locks | None]:
    """Wait for one trainer's share of the CPUs, and return the plan for one trainer on those."""
    try:
        locks = Locks(setup.claimer)
        cpus = wait_for_cpus(setup, locks, tell)
    except OSError as error:
        warn(f"cannot claim CPUs ({error.strerror}), so this job may share them with others")
        return setup, None
    return setup.within(cpus, options_within(setup))._replace(claimer=os.getpid()), locks
