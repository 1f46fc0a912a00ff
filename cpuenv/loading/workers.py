"""A fixed number of workers: a plain DataLoader over the job's dataset, fed with our tasks."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

from .indices import Indices
from .readiness import start_method
from .seeding import LikeAWorker, TimedCollate, seed_generators


class OurLoader(DataLoader):  # type: ignore[misc]
    def check_worker_number_rationality(self) -> None:
        """Workers that mostly sleep may outnumber the CPUs."""


class Feed:
    """The sampler of such a loader. It gives tasks until `indices` is taken away."""

    def __init__(self, has_workers: bool) -> None:
        self.has_workers = has_workers
        self.indices: Indices | None = None
        self.pending = 0

    def __iter__(self) -> Iterator[Any]:
        while self.indices and (task := self.indices.give()):
            self.pending += 1
            if not self.has_workers:
                seed_generators(task.seed)
            yield task if self.has_workers else task.indices


class Workers:
    def __init__(self, loader: Any, count: int, seed: int) -> None:
        self.count, self.feed = count, Feed(count > 0)
        self.like_a_worker = None if count else LikeAWorker()
        options = {
            "sampler" if loader.batch_sampler is None else "batch_sampler": self.feed,
            "batch_size": None if loader.batch_sampler is None else 1,
            "collate_fn": loader.collate_fn,
            "pin_memory": loader.pin_memory,
            "generator": torch.Generator().manual_seed(seed),
        }
        if count:
            options["collate_fn"] = TimedCollate(loader.collate_fn, not loader.num_workers)
            names = "prefetch_factor", "persistent_workers", "timeout", "worker_init_fn"
            options.update({name: getattr(loader, name) for name in names})
            options["multiprocessing_context"] = loader.multiprocessing_context or start_method(
                loader
            )
        self.loader = OurLoader(loader.dataset, num_workers=count, **options)
        self.batches: Any = None

    def start(self, indices: Indices) -> None:
        self.feed.indices, self.feed.pending = indices, 0
        self.batches = iter(self.loader)

    def next_batch(self) -> tuple[Any, float, float]:
        try:
            if self.like_a_worker is None:
                return next(self.batches)  # type: ignore[no-any-return]
            started, cpu = time.perf_counter(), time.thread_time()
            with self.like_a_worker.fetching():
                batch = next(self.batches)
            return batch, time.perf_counter() - started, time.thread_time() - cpu
        finally:
            self.feed.pending -= 1
