"""One iterator's worker processes, whose number can change."""

from __future__ import annotations

import multiprocessing
import os
import time

from .link import Link, TrialLink
from .search import Restart
from .seeding import Seeds
from .worker import GRACE_SECONDS, Recipe, Worker


class Pool:
    """The workers whose numbers are below the script's count are torch's in every way.

    The others are added: the job cannot notice them, and can do without them.
    """

    def __init__(self, recipe: Recipe, seeds: Seeds, scripts: int) -> None:
        self.recipe, self.seeds, self.scripts = recipe, seeds, scripts
        self.workers: list[Worker] = []  # those past `count` idle, until the count has settled
        self.ending: list[Worker] = []
        self.count = self.started = 0
        self.serving = 0  # below `count`, while workers that came within an epoch are starting
        self.pid, self.has_dropped_added = os.getpid(), False
        self.fork_seconds = self.stop_seconds = 0.0  # the trainer's time, for one worker
        self.latest: Worker | None = None
        self.started_together = 0

    def resize(self, count: int, is_late: bool) -> None:
        """Late workers get no task until they are ready, so that they hold up no batch."""
        present, began = len(self.workers), time.perf_counter()
        try:
            for number in range(present, count):
                self.workers.append(self.start(Link, number, count, number >= self.scripts))
        finally:
            for worker in self.workers[present:]:
                worker.listen()
            self.count = min(count, len(self.workers))
            self.serving = min(self.count, present) if is_late else self.count
        if count > present:
            self.note_start(self.workers[-1], count - present, began)

    def start_trial(self, count: int) -> Worker:
        """It takes the next free number, so that data that depends on the number differs."""
        number, began = len(self.workers) if self.scripts else 0, time.perf_counter()
        worker = self.start(TrialLink, number, max(count, number + 1), is_added=True)
        worker.listen()
        if not self.latest:
            self.note_start(worker, 1, began)
        return worker

    def start(self, kind: type[Link], number: int, count: int, is_added: bool) -> Worker:
        worker, method = Worker(number, is_added, self.seeds, self.recipe.pinner), default_method()
        try:
            worker.start(self.recipe, kind, self.seeds.base_seed + self.started, count)
        finally:
            if not (self.scripts or method):  # or the job's own choice would raise
                multiprocessing.set_start_method(None, force=True)
        self.started += 1
        return worker

    def note_start(self, worker: Worker, together: int, began: float) -> None:
        self.latest, self.started_together = worker, together
        self.fork_seconds = (time.perf_counter() - began) / together

    def restart(self, cpus: float) -> Restart | None:
        """What starting and stopping workers has cost, once one has been ready."""
        if self.latest is None or self.latest.start_seconds is None:
            return None
        cpu = self.latest.start_cpu
        busy = cpu * max(1, self.started_together / cpus)
        each = self.fork_seconds + (self.stop_seconds or self.fork_seconds)
        return Restart(each=each, idle=max(0, self.latest.start_seconds - busy), cpu=cpu)

    @property
    def relies_on_added(self) -> bool:
        """Whether what added workers have fetched ahead may be used."""
        return self.count > 0 and not self.has_dropped_added

    def usable(self) -> list[Worker]:
        while self.serving < self.count and self.workers[self.serving].is_ready.is_set():
            self.serving += 1
        return self.workers[: self.serving]

    def trim(self) -> None:
        """End the workers past the count, as they finish their tasks."""
        while len(self.workers) > self.count and not self.workers[-1].requests:
            self.retire(self.workers.pop())

    def retire(self, worker: Worker, grace: float = GRACE_SECONDS) -> None:
        worker.end(grace)
        self.ending.append(worker)

    def drop_added(self, grace: float) -> None:
        self.has_dropped_added = True
        while len(self.workers) > self.scripts:
            self.retire(self.workers.pop(), grace)
        self.count = min(self.count, len(self.workers))
        self.serving = min(self.serving, self.count)

    def reap(self) -> None:
        self.ending = [worker for worker in self.ending if not worker.join(may_wait=False)]

    def stop(self) -> None:
        count, began = len(self.workers), time.perf_counter()
        while self.workers:
            self.retire(self.workers.pop())
        self.count = self.serving = 0
        while self.ending:
            self.ending[-1].join()
            self.ending.pop()
        if count:
            self.stop_seconds = (time.perf_counter() - began) / count


def default_method() -> str | None:
    return multiprocessing.get_start_method(allow_none=True)
