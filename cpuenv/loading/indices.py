"""One epoch's batches of indices, drawn from the job's sampler as its own workers would have."""

from __future__ import annotations

from collections import deque
from typing import Any

from .readiness import MOST_WORKERS
from .seeding import Task


def is_torchs(sampler: Any) -> bool:
    inner = getattr(sampler, "sampler", None)
    return type(sampler).__module__.startswith("torch.") and (inner is None or is_torchs(inner))


class Indices:
    def __init__(self, sampler: Any, first_seed: int, ahead: int) -> None:
        """`ahead` is how many batches the script's own workers would have asked for."""
        self.seed = first_seed
        self.generator = getattr(getattr(sampler, "sampler", sampler), "generator", None)
        # A sampler of the job's may share the trainer's generator. So whatever the count, each of
        # its draws must come at the same step.
        self.ahead = ahead if is_torchs(sampler) else max(ahead, 2 * MOST_WORKERS)
        self.bare_ahead = ahead
        self.tasks: deque[Task] = deque()  # drawn, and not yet used by the trainer
        self.states: deque[Any] = deque()  # the generator's, after each of those draws
        self.given = 0  # how many of the tasks are with workers
        self.iterator, self.has_ended = iter(sampler), False

    def draw(self, count: int) -> None:
        while len(self.tasks) < count and not self.has_ended:
            try:
                self.tasks.append(Task(self.seed, next(self.iterator)))
            except StopIteration:
                self.has_ended = True
            self.seed += 1
            if hasattr(self.generator, "get_state"):
                self.states.append(self.generator.get_state())  # type: ignore[union-attr]

    def give(self) -> Task | None:
        self.draw(self.given + 1)
        if self.given == len(self.tasks):
            return None
        self.given += 1
        return self.tasks[self.given - 1]

    def use(self) -> None:
        self.tasks.popleft()
        self.given -= 1
        self.draw(self.ahead)
        if len(self.states) > 1:
            self.states.popleft()

    def abandon(self) -> None:
        """After a `break`, take back the draws that only our own workers have called for."""
        generator: Any = self.generator
        if len(self.states) > self.bare_ahead and generator.get_state().equal(self.states[-1]):
            generator.set_state(self.states[self.bare_ahead - 1])
        self.states.clear()
