"""Time one epoch's batches, and pass them on some at a time, which costs the loop less."""

from __future__ import annotations

import time

from ..errors import tolerate
from .count import Count
from .search import NOTHING, Batch

CHUNK_SECONDS = 0.05


class Timer:
    """Times belong to a number of workers, or to None while that is changing."""

    def __init__(self, count: Count, length: float) -> None:
        self.count, self.length = count, length
        self.total = NOTHING
        self.counts: set[int | None] = set()
        self.workers: int | None = None
        self.restarting = 0.0
        self.given: tuple[float, float, float, float] | None = None  # of the batch in use
        self.begin_chunk()

    def begin_chunk(self) -> None:
        self.waiting = self.using = self.loading = self.loading_cpu = 0.0
        self.batches, self.cpu = 0, time.process_time()

    def ask(self) -> float:
        """The trainer asks for a batch, and so has finished with the last. Return the time."""
        now = time.perf_counter()
        if self.given:
            self.add_given(now - self.given[0])
            if self.waiting + self.using > CHUNK_SECONDS:
                self.end_chunk()
        return now

    def give(self, asked: float, workers: int | None, loading: float, cpu: float) -> None:
        if workers != self.workers:
            self.end_chunk()
            self.workers = workers
        now = time.perf_counter()
        waiting = now - asked
        if workers and not self.total.batches and not self.batches:  # nothing was fetched ahead
            self.restarting, waiting = self.restarting + waiting, 0.0
        self.given = now, waiting, loading, cpu

    def add_given(self, using: float) -> None:
        if self.given:
            _, waiting, loading, cpu = self.given
            self.given, self.batches = None, self.batches + 1
            self.waiting, self.using = self.waiting + waiting, self.using + using
            self.loading, self.loading_cpu = self.loading + loading, self.loading_cpu + cpu

    def end_chunk(self) -> None:
        if not self.batches:
            return
        cpu = time.process_time() - self.cpu - (0 if self.workers else self.loading_cpu)
        times = self.waiting, self.using, self.loading, self.loading_cpu, max(0, cpu)
        chunk = Batch(*times, batches=self.batches)
        self.total = self.total.plus(chunk)
        self.counts.add(self.workers)
        self.begin_chunk()
        with tolerate(Exception, "--num-workers cannot time a batch"):
            self.count.add(chunk, self.workers, self.total, self.length)

    def add_stop(self, seconds: float) -> None:
        self.restarting += seconds
        if self.given:  # which was no part of using that batch
            self.given = self.given[0] + seconds, *self.given[1:]

    def finish(self) -> None:
        # A loop that is left does not ask again, so its last batch is taken to be like the others.
        used = self.total.batches + self.batches
        self.add_given((self.total.using + self.using) / used if used else 0.0)
        self.cpu = max(self.cpu, time.process_time() - self.using)  # the job has gone on since
        self.length = 0
        self.end_chunk()
        workers = next(iter(self.counts)) if len(self.counts) == 1 else None
        self.count.add_epoch(self.total._replace(restarting=self.restarting), workers)
