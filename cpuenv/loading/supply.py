"""Get each task's batch: from its worker, or else in the script's own way."""

from __future__ import annotations

import pickle
import threading
import time
from typing import Any

from torch._utils import ExceptionWrapper
from torch.utils.data import _utils

from .indices import Indices, Task
from .link import Order, Reply, last_line
from .local import LocalFetcher
from .steering import Steering
from .trial import STALLS
from .worker import DIED, Request, Worker

QUICK_SECONDS = 0.001  # a fetch this short is taken to be all computing, which saves two calls


class Supply:
    def __init__(self, steering: Steering, local: LocalFetcher, timeout: float, maker: int) -> None:
        """`maker` is the thread that made the loader."""
        self.steering, self.local, self.timeout = steering, local, timeout
        self.count, self.pool, self.seeds = steering.count, steering.pool, steering.pool.seeds
        # Any other thread only prefetches, and must not touch generators that the trainer uses.
        self.trainers_threads = maker, threading.main_thread().ident
        self.is_quick = False

    def begin_without_workers(self) -> None:
        """Before the first batch of a script that has none."""
        if threading.get_ident() not in self.trainers_threads:
            self.seeds.uses_trainers = False
            if self.count.is_auto:
                self.count.stay("another thread reads it than the one that made it")
        elif self.seeds.uses_trainers:
            self.seeds.take_trainers_keys()

    def hand_out(self, indices: Indices) -> None:
        """Give the workers their tasks in turn, as torch does."""
        workers = self.pool.usable()
        # While a lower count is on trial, each task keeps its worker, but fewer run at once.
        # Not for persistent workers, whose state shows even the tasks that a `break` leaves over.
        busy = len(workers)
        if self.count.wanted and not self.count.persists:
            busy = min(busy, self.count.wanted)
        for task in indices.up_to(self.count.prefetch * busy):
            if not self.is_with_a_worker(task):
                self.order(task, workers[task.position % len(workers)])

    def is_with_a_worker(self, task: Task) -> bool:
        if task.request and task.request.worker.is_added and not self.pool.relies_on_added:
            task.request = None
        return task.request is not None

    def order(self, task: Task, worker: Worker) -> None:
        order = Order(task.packed, task.seed, self.seeds.wants_draws(task.position))
        task.request = worker.ask(order, self.pool.serving)

    def fetch(self, task: Task) -> Reply:
        if not self.is_with_a_worker(task):
            return self.fetch_here(task)
        worker = task.request.worker
        if not worker.is_added:
            return self.wait_as_torch(task.request)
        patience = self.count.patience(is_starting=not worker.is_ready.is_set())
        reply: Reply = task.request.reply(patience) or Reply(trouble=STALLS)
        if isinstance(reply.batch, ExceptionWrapper):
            return self.fetch_again(task, f"a worker failed ({last_line(reply.batch)})")
        if reply.trouble:
            return self.fetch_again(task, reply.trouble)
        self.seeds.note_draws(reply.draws)
        return reply

    def fetch_again(self, task: Task, trouble: str) -> Reply:
        """An added worker has given no batch. If the script's way fails too, that is the job's."""
        task.request, began = None, time.perf_counter()
        if own := self.pool.workers[: self.count.scripts]:
            self.order(task, own[task.position % len(own)])
        reply = self.fetch(task)
        seconds = time.perf_counter() - began
        if trouble == STALLS and 3 * seconds > self.count.patience(is_starting=False):
            self.count.slowest = seconds  # the batch is just slow
        elif not isinstance(reply.batch, ExceptionWrapper):
            self.steering.give_up(trouble)
        return reply

    def wait_as_torch(self, request: Request) -> Reply:
        process = request.worker.process
        while (reply := request.reply(self.timeout or _utils.MP_STATUS_CHECK_INTERVAL)) is None:
            if self.timeout:
                raise RuntimeError(f"DataLoader timed out after {self.timeout} seconds")
            if not process.is_alive():  # a child of its own may keep the connection open
                request.replies.put(Reply(trouble=DIED))
        if not reply.trouble:
            return reply
        request.replies.put(reply)  # for a loop that asks again
        if reply.trouble != DIED:
            raise RuntimeError(f"DataLoader worker (pid {process.pid}) failed: {reply.trouble}")
        process.join(1)  # time for torch's handler of SIGCHLD to name the signal
        raise RuntimeError(f"DataLoader worker (pid(s) {process.pid}) exited unexpectedly")

    def fetch_here(self, task: Task) -> Reply:
        unread = self.steering.before_reading()
        # Where the sampler has been read further, it may have refilled this list.
        indices = pickle.loads(task.packed) if self.count.scripts and task.packed else task.indices
        began, cpu = time.perf_counter(), 0.0 if self.is_quick else time.thread_time()
        if threading.get_ident() in self.trainers_threads:
            batch = self.local.fetch(indices, self.seeds, task)
        else:
            batch = self.local.fetcher.fetch(indices)
        loading = time.perf_counter() - began
        cpu = time.thread_time() - cpu if cpu else loading
        self.is_quick = loading < QUICK_SECONDS
        if unread and unread.has_changed():
            self.count.stay("it changes as it is read, as a cache or a counter does")
        return Reply(self.pinned(batch), loading, cpu)

    def pinned(self, batch: Any) -> Any:
        pinner = self.pool.recipe.pinner
        return pinner.pin(batch) if pinner else batch
