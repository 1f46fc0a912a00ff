"""One epoch's batches of indices. The job's sampler is read at just the steps that torch reads it.

More workers than the script's need indices earlier than that. They get a forecast, which each real
read then confirms.
"""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any

from torch.utils import data

from .forecast import Forecast, pack

# These draw all of their randomness for the first index, and keep no position.
EAGER = (data.SequentialSampler, data.WeightedRandomSampler, data.DistributedSampler, range)


def can_be_read_early(sampler: Any) -> bool:
    """Whether nothing could tell that the sampler's later indices were read ahead of time."""
    if type(sampler) is data.BatchSampler:
        return can_be_read_early(sampler.sampler)
    if type(sampler) is data.RandomSampler:
        return sampler.generator is None
    return type(sampler) in EAGER


class Task:
    """One batch to fetch."""

    def __init__(self, epoch: int, position: int, packed: bytes, indices: Any = None) -> None:
        self.position, self.packed = position, packed
        self.indices = indices  # the sampler's own object, once the sampler has given it
        self.seed = hash((epoch, position, zlib.crc32(packed)))
        self.request: Any = None  # while a worker has it


class Indices:
    def __init__(self, sampler: Any, iterator: Iterator[Any], ahead: int, epoch: int) -> None:
        """Torch would read `ahead` batches ahead. `epoch` counts those since the seed was drawn."""
        self.sampler, self.iterator, self.ahead, self.epoch = sampler, iterator, ahead, epoch
        self.tasks: deque[Task] = deque()  # not yet given to the trainer
        self.given = self.read = 0  # batches that the trainer has had, and that torch has read
        self.is_read_early = can_be_read_early(sampler)
        self.forecast: Forecast | None = None
        self.obstacle: str | None = None  # to seeing further ahead than torch

    def read_next(self) -> None:
        """Make the read that torch makes at this step."""
        place = self.read - self.given
        if not (self.is_read_early and place < len(self.tasks)):
            task = self.take(self.read)
            if place < len(self.tasks) and not (task and task.packed == self.tasks[place].packed):
                while place < len(self.tasks):
                    self.tasks.pop()
                self.stop_forecast("its sampler's next indices depend on what the loop does")
            if task is None:
                return
            if place == len(self.tasks):
                self.tasks.append(task)
            self.tasks[place].indices = task.indices
        self.read += 1

    def take(self, position: int) -> Task | None:
        try:
            indices = next(self.iterator)
        except StopIteration:
            return None
        return Task(self.epoch, position, pack(indices), indices)

    def first(self) -> Task | None:
        return self.tasks[0] if self.read > self.given else None

    def give_first(self) -> None:
        self.tasks.popleft()
        self.given += 1

    def up_to(self, count: int) -> list[Task]:
        """The next `count` tasks, or as many as are known."""
        while len(self.tasks) < count and (task := self.foresee(self.given + len(self.tasks))):
            self.tasks.append(task)
        return list(self.tasks)[:count]

    def foresee(self, position: int) -> Task | None:
        if self.is_read_early:
            return self.take(position)
        packed = self.forecast and self.forecast.at(position)
        return Task(self.epoch, position, packed) if packed else None

    def has_no_more(self) -> bool:
        """Whether the sampler is known to end before the next batch."""
        if self.up_to(1):
            return False
        return self.is_read_early or bool(self.forecast and self.forecast.has_ended)

    def look_ahead(self) -> str | None:
        """Get ready to see further ahead than torch. Return why that cannot be done."""
        if not (self.is_read_early or self.forecast or self.obstacle):
            self.forecast = Forecast(self.sampler, self.iterator, self.read)
            if obstacle := self.forecast.start():
                self.stop_forecast(obstacle)
        return self.obstacle

    def stop_forecast(self, why: str | None = None) -> None:
        if self.forecast:
            self.forecast.stop()
        self.forecast, self.obstacle = None, why or self.obstacle
