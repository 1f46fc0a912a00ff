"""Claim a slot's CPUs and GPUs for each command. The sweep's own process holds the locks."""

import os
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ..errors import warn
from ..job.claim import offers
from ..job.claimants import describe_obstacles, gpu_number
from ..job.locks import CPUS, GPUS, Locks, open_device
from ..text import whole_number
from .slots import Layout, Slot

GPU_CLAIMER = "_CPUENV_GPU_CLAIMER"  # a sweep inside a sweep's command divides that one's GPUs


class Place(NamedTuple):
    slot: Slot
    cpus: list[int]


class NoLocks(Locks):
    """Where there are none to take: it sees no other job, and none sees it."""

    def __init__(self) -> None:
        super().__init__(0, descriptor=-1)

    def available(self, numbers: Collection[int]) -> set[int]:
        return set(numbers)

    def lock(self, offset: int, numbers: Collection[int]) -> bool:
        return True

    def unlock(self, offset: int, numbers: Collection[int]) -> None:
        pass

    def wait_for(self, wanted: set[int]) -> None:
        pass


def numbers_of(slot: Slot) -> set[int]:
    return {gpu_number(device.identity) for device in slot.devices}


class Claims:
    def __init__(self, layout: Layout) -> None:
        self.setup, self.idle = layout.setup, list(layout.slots)
        self.own_cpus: set[int] = set()
        self.own_gpus: Counter[int] = Counter()  # with how many commands each has
        self.names = {gpu_number(d.identity): d.name for slot in self.idle for d in slot.devices}
        self.cpus: Locks = NoLocks()
        self.gpus: Locks = NoLocks()
        try:
            descriptor, outer = open_device(), whole_number(os.environ.get(GPU_CLAIMER)) or 0
            self.cpus = Locks(self.setup.claimer, CPUS, descriptor)
            self.gpus = Locks(outer, GPUS, descriptor)
        except OSError as error:
            warn(f"cannot claim ({error.strerror}), so other jobs may share these CPUs and GPUs")

    def take(self) -> Place | None:
        """Take a place for one command. Failing that, wait in line for what is missing."""
        wanted_gpus = set[int]().union(*map(numbers_of, self.idle))
        free_gpus = self.gpus.available(wanted_gpus) if wanted_gpus else set()
        ready = [slot for slot in self.idle if numbers_of(slot) <= free_gpus]
        ready.sort(key=lambda slot: sum(self.own_gpus[number] for number in numbers_of(slot)))
        wanted_cpus = set[int]().union(*(slot.near for slot in ready)) - self.own_cpus
        free = self.cpus.available(wanted_cpus)
        for slot in ready:
            if (cpus := self.cpus_for(slot, free)) and self.lock(place := Place(slot, cpus)):
                self.leave_queues()
                return place
        self.gpus.wait_for(wanted_gpus)
        self.cpus.wait_for(wanted_cpus)
        return None

    def cpus_for(self, slot: Slot, free: set[int]) -> list[int] | None:
        if free.issuperset(slot.cpus):
            return slot.cpus
        near = free & slot.near
        return next(offers(self.setup, near), None) if len(near) >= len(slot.cpus) else None

    def lock(self, place: Place) -> bool:
        new_gpus = numbers_of(place.slot) - set(+self.own_gpus)
        if not self.gpus.take(new_gpus):
            return False
        if not self.cpus.take(place.cpus):
            self.gpus.give_back(new_gpus)
            return False
        self.idle.remove(place.slot)
        self.own_cpus.update(place.cpus)
        self.own_gpus.update(numbers_of(place.slot))
        return True

    def give_back(self, place: Place) -> None:
        self.idle.append(place.slot)
        self.own_cpus.difference_update(place.cpus)
        self.own_gpus.subtract(numbers := numbers_of(place.slot))
        self.cpus.give_back(place.cpus)
        self.gpus.give_back(numbers - set(+self.own_gpus))

    def leave_queues(self) -> None:
        self.cpus.wait_for(set())
        self.gpus.wait_for(set())

    def obstacle(self) -> str:
        def name_gpus(numbers: Iterable[int]) -> str:
            return "GPU " + ",".join(sorted(self.names[number] for number in numbers))

        if self.cpus.wanted:
            return f"CPUs {describe_obstacles(self.cpus, self.cpus.wanted)}"
        return f"a GPU {describe_obstacles(self.gpus, self.gpus.wanted, name_gpus)}"
