"""One pass over a loader: read its sampler, hand the tasks out, and give the batches in order."""

from __future__ import annotations

import math
import time
from typing import Any

from torch._utils import ExceptionWrapper

from ..errors import tolerate
from .indices import Indices, Task
from .link import Reply
from .supply import Supply
from .timer import Timer


class Epoch:
    def __init__(self, supply: Supply, indices: Indices) -> None:
        self.supply, self.indices, self.steering = supply, indices, supply.steering
        self.count, self.pool = self.steering.count, self.steering.pool
        # The length of another sampler may be costly, or draw random numbers.
        length = len(indices.sampler) if indices.is_read_early else math.inf
        self.timer, self.has_ended = Timer(self.count, length), False

    def prefetch(self, began: float) -> None:
        """Do what torch does in `iter` for a script that has workers, which `began` then."""
        for _ in range(self.indices.ahead):
            self.indices.read_next()
        self.steer()
        self.timer.restarting += time.perf_counter() - began

    def next_batch(self) -> Any:
        asked, indices, pool = self.timer.ask(), self.indices, self.pool
        if not indices.ahead:
            indices.read_next()
        if (task := indices.first()) is None:
            self.end()
            raise StopIteration
        if not (indices.given or indices.ahead):
            self.supply.begin_without_workers()
        self.steer()
        reply = self.take(task)
        self.count.note_batch(reply, asked)
        workers = task.request.workers if task.request else 0
        is_steady = workers == pool.count == pool.serving <= self.count.wanted
        self.timer.give(asked, workers if is_steady else None, reply.loading, reply.loading_cpu)
        if (pool.workers or self.steering.trial) and not indices.ahead and indices.has_no_more():
            self.stop_workers()  # a loop that knows the length does not ask again
        return reply.batch

    def steer(self) -> None:
        if self.count.wanted or self.pool.started or self.count.scripts:
            self.steering.safely(self.steering.follow, self.indices)
            self.supply.hand_out(self.indices)
        self.count.outcome.workers = self.pool.count

    def take(self, task: Task) -> Reply:
        """As in torch, a batch that fails is used up, but one that has timed out is not."""
        reply = None
        try:
            reply = self.supply.fetch(task)
        finally:
            if reply or not task.request:
                self.advance(task, reply)
        if isinstance(reply.batch, ExceptionWrapper):
            reply.batch.reraise()
        return reply

    def advance(self, task: Task, reply: Reply | None) -> None:
        self.indices.give_first()
        if reply and self.steering.trial:
            self.steering.trial.add(task, reply)
        if self.indices.ahead:
            self.indices.read_next()
        if self.pool.count:
            self.supply.hand_out(self.indices)

    def stop_workers(self, keeps_workers: bool = False) -> None:
        self.steering.safely(self.steering.end_trial, self.indices)
        self.indices.stop_forecast()
        began = time.perf_counter()
        if not (keeps_workers or self.count.persists):
            self.pool.stop()
        self.timer.add_stop(time.perf_counter() - began)

    def end(self, keeps_workers: bool = False) -> None:
        self.stop_workers(keeps_workers)
        if not self.has_ended:
            self.has_ended = True
            with tolerate(Exception, "--num-workers cannot time an epoch"):
                self.count.note_restart(self.pool.restart(self.count.cpus))
                self.timer.finish()
