"""Take CPUs that no other cpuenv job holds.

A claim is a POSIX lock on one byte for each CPU. Such a lock survives exec, is not inherited by
children, and ends with its process however that dies. The locks are taken on /dev/full: every
user may open it, none can replace or delete it, and no file is made that anyone could damage.
"""

from __future__ import annotations

import errno
import fcntl
import os
import resource
import struct
import sys
import time
from collections.abc import Callable, Iterator

from ..cpulist import MAX_CPUS, name_cpus
from ..errors import warn
from ..policy.counts import fair_share
from ..policy.gpus import visible_gpus
from ..policy.inheritance import without_placement
from ..policy.locality import Geography
from ..policy.notes import Notes
from ..policy.slices import places
from ..text import counted
from ..topology.machine import group_by, index_of
from .setup import Setup

LOCK_DEVICE = "/dev/full"
# Closing the descriptor ends the claim, and scripts use low and round numbers for their own locks.
DESCRIPTOR = 977
FLOCK = "hhqqi4x"
POLL_SECONDS = 0.2
HOLDERS_NAMED = 4


class Locks:
    def __init__(self, outer_claimer: int) -> None:
        # Jobs inside a claim divide that claim, so each claim has a range of bytes of its own.
        self.offset = outer_claimer * MAX_CPUS
        self.descriptor = os.open(LOCK_DEVICE, os.O_WRONLY)
        if outer_claimer != os.getpid():
            room = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            low, self.descriptor = (
                self.descriptor,
                fcntl.fcntl(self.descriptor, fcntl.F_DUPFD, min(DESCRIPTOR, room - 7)),
            )
            os.close(low)
        os.set_inheritable(self.descriptor, True)

    def release(self) -> None:
        fcntl.lockf(self.descriptor, fcntl.LOCK_UN, MAX_CPUS, self.offset)
        if self.offset != os.getpid() * MAX_CPUS:  # closing would end this process's outer claim
            os.close(self.descriptor)

    def holder(self, cpu: int) -> int | None:
        question = struct.pack(FLOCK, fcntl.F_WRLCK, os.SEEK_SET, self.offset + cpu, 1, 0)
        kind, *_, pid = struct.unpack(FLOCK, fcntl.fcntl(self.descriptor, fcntl.F_GETLK, question))
        return None if kind == fcntl.F_UNLCK else int(pid)

    def take(self, cpus: list[int]) -> bool:
        """Take all of `cpus`, or none."""
        try:
            for cpu in cpus:
                fcntl.lockf(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, self.offset + cpu)
        except OSError as error:
            fcntl.lockf(self.descriptor, fcntl.LOCK_UN, MAX_CPUS, self.offset)
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
            return False
        return True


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


def describe_holders(holders: dict[int, int]) -> str:
    import psutil

    texts = []
    groups = group_by(holders, holders.get)
    for cpus in groups[:HOLDERS_NAMED]:
        pid = holders[cpus[0]]
        try:
            process = psutil.Process(pid)
            who = f"{process.username()}, {process.name()}"
        except psutil.Error:
            who = "hidden"
        texts.append(f"pid {pid} ({who}) on {name_cpus(cpus)}")
    if len(groups) > HOLDERS_NAMED:
        texts.append(counted(len(groups) - HOLDERS_NAMED, "more job"))
    return "; ".join(texts)


def wait_for_cpus(setup: Setup, locks: Locks, tell: Callable[[str], None]) -> list[int]:
    told = False
    while True:
        holders = {cpu: pid for cpu in setup.plan.cpus if (pid := locks.holder(cpu)) is not None}
        offer = next(offers(setup, set(setup.plan.cpus).difference(holders)), None)
        if offer and locks.take(offer):
            return offer
        if not offer and not told:
            tell(f"waiting for CPUs held by {describe_holders(holders)}")
            told = True
        # Unequal pauses keep jobs that started together from colliding again.
        time.sleep((POLL_SECONDS if not offer else 0.01) * (0.5 + os.urandom(1)[0] / 256))


def claim(
    setup: Setup, tell: Callable[[str], None], warn: Callable[[str], None] = warn
) -> tuple[Setup, Locks | None]:
    """Wait for one trainer's share of the CPUs, and return the plan for one trainer on those."""
    try:
        if sys.platform != "linux":
            raise OSError(errno.ENOSYS, "it needs Linux")
        locks = Locks(setup.claimer)
        cpus = wait_for_cpus(setup, locks, tell)
    except OSError as error:
        warn(f"cannot claim CPUs ({error.strerror}), so this job may share them with others")
        return setup, None
    options = without_placement(setup.options)
    options |= {"cpu0": "use", "ceiling": fair_share(setup.machine, setup.request, setup.plan.cpus)}
    return setup.within(cpus, options)._replace(claimer=os.getpid()), locks
