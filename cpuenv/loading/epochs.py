"""What iterating over a DataLoader gives under --num-workers."""

from __future__ import annotations

import os
import time
from collections import deque
from typing import Any

import torch

from ..errors import is_the_jobs, tolerate
from ..text import whole_number
from .contents import Contents
from .count import Count
from .indices import Indices
from .search import Batch
from .workers import Workers


def own_rank() -> int:
    group = torch.distributed
    is_ranked = group.is_available() and group.is_initialized()
    return int(group.get_rank()) if is_ranked else whole_number(os.environ.get("RANK")) or 0


class History:
    """What lasts from one epoch of a loader to the next."""

    def __init__(self, count: Count) -> None:
        self.count, self.epochs, self.starts, self.base_seed = count, 0, 0, 0
        self.persistent: Workers | None = None
        self.indices: Indices | None = None
        self.pid = os.getpid()


class Epoch:
    """When the count changes, the old workers finish their tasks while the new ones start."""

    def __init__(self, loader: Any, history: History) -> None:
        self.loader, self.history, self.count = loader, history, history.count
        self.sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        if history.indices:
            history.indices.abandon()
        # These draws are the ones that torch makes for a loader with workers, in the same order.
        if not (history.epochs and loader.persistent_workers):
            iter(self.sampler)
            drawn = torch.empty((), dtype=torch.int64, device="cpu").random_(
                generator=loader.generator
            )
            history.base_seed = int(drawn)
        self.seed = hash((history.base_seed, history.epochs, own_rank())) % 2**62
        ahead = (loader.prefetch_factor or 2) * max(1, loader.num_workers)
        self.indices = history.indices = Indices(self.sampler, self.seed, ahead)
        self.indices.draw(self.indices.ahead)
        if history.epochs and self.count.search:
            self.count.search.end_epoch()
        history.epochs += 1
        self.running: deque[Workers] = deque()
        self.contents: Contents | None = None  # as the workers got them, if the script has none
        self.last: tuple[Any, Batch, float, float] | None = None
        self.fetched = 0
        self.follow_count()

    def __iter__(self) -> Epoch:
        return self

    def __len__(self) -> int:
        return len(self.sampler)

    def follow_count(self) -> None:
        if self.running and self.running[-1].count == self.count.wanted:
            return
        contents = None
        try:
            contents = self.count.check(self.loader)
        except Exception as error:
            self.give_up(f"it could not be examined ({error!r})", error)
        if self.running and self.running[-1].count == self.count.wanted:
            return
        history, workers = self.history, self.history.persistent
        self.count.has_read_here |= not self.count.wanted
        if self.running or not workers or workers.count != self.count.wanted:
            history.starts += 1
            workers = Workers(self.loader, self.count.wanted, hash((self.seed, history.starts)))
        history.persistent = workers if self.loader.persistent_workers else None
        for earlier in self.running:
            earlier.feed.indices = None
        self.contents, self.fetched = None if self.count.scripts else contents, 0
        self.running.append(workers)
        try:
            workers.start(self.indices)
        except Exception as error:
            if self.count.scripts or not workers.count:
                raise
            self.give_up(f"its workers could not start ({error!r})", error)

    def give_up(self, why: str, error: Exception | None = None) -> None:
        """Drop what workers have fetched ahead, and go on as the script would."""
        if error and is_the_jobs(error):
            raise error
        self.count.stay(why)
        self.contents = None
        if any(each.count != self.count.wanted for each in self.running):
            self.running.clear()
            self.indices.given = 0
            self.follow_count()

    def __next__(self) -> Any:
        asked, cpu = time.perf_counter(), time.process_time()
        if self.last:
            (batch, times, returned, earlier_cpu), self.last = self.last, None
            times = times._replace(using=asked - returned, trainer_cpu=cpu - earlier_cpu)
            with tolerate(Exception, "--num-workers cannot time a batch"):
                self.count.add(self.loader, batch, times)
            del batch
        if not self.indices.tasks:
            self.running.clear()
            raise StopIteration
        if self.contents and any(w.count for w in self.running) and self.contents.has_changed():
            self.give_up("the job changes it during an epoch, which workers would not see")
        if self.indices.given < len(self.indices.tasks) or not self.indices.has_ended:
            self.follow_count()
        while len(self.running) > 1 and not self.running[0].feed.pending:
            self.running.popleft()
        workers = self.running[0]
        batch, loading, loading_cpu = self.fetch(workers)
        if self.count.search and workers is self.running[-1] and workers.count == self.count.wanted:
            now = time.perf_counter()
            times = Batch(waiting=now - asked, loading=loading, loading_cpu=loading_cpu)
            self.last = batch, times, now, time.process_time()
        return batch

    def fetch(self, workers: Workers) -> tuple[Any, float, float]:
        # The first batch may set things up. One that changes the dataset after that is a hazard.
        is_on_trial = (
            self.count.search and self.contents and not workers.count and self.fetched == 1
        )
        before = Contents(self.loader.dataset, self.loader.collate_fn) if is_on_trial else None
        self.fetched += 1
        try:
            fetched = workers.next_batch()
        except Exception as error:
            if str(error).startswith("DataLoader timed out"):  # the batch may still come
                workers.feed.pending += 1
                raise
            if self.count.scripts or not workers.count or is_the_jobs(error):
                self.indices.use()
                raise
            failure = error
        else:
            self.indices.use()
            if before and before.has_changed():
                self.count.stay("it changes as it is read, as a cache or a counter does")
            return fetched
        # If the dataset itself is at fault, it raises again here, as the script would have seen it.
        self.give_up(f"a worker failed ({str(failure).strip().splitlines()[-1][:200]})")
        return self.fetch(self.running[0])
