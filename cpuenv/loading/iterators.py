"""What iterating over a DataLoader gives under --num-workers.

These extend torch's two iterators, whose base class still draws the seed and starts the sampler.
"""

from __future__ import annotations

import multiprocessing
import os
import time
from typing import Any

import torch
from torch.utils.data import _utils, dataloader

from .count import Count
from .epoch import Epoch
from .indices import Indices
from .local import LocalFetcher
from .pinning import Pinner
from .pool import Pool
from .readiness import start_method
from .seeding import Seeds
from .steering import Steering
from .supply import Supply
from .worker import Recipe


class Steered(dataloader._BaseDataLoaderIter):  # type: ignore[misc]
    _epoch: Epoch | None = None
    _pool: Pool | None = None

    def _set_up(self, loader: Any, count: Count, maker: int) -> None:
        context = loader.multiprocessing_context or multiprocessing.get_context(
            start_method(loader)
        )
        fetching = self._dataset, self._auto_collation, self._collate_fn, self._drop_last
        init = loader.worker_init_fn if loader.num_workers else None  # torch would not call it
        pinner = Pinner(self._pin_memory_device) if self._pin_memory else None
        seeds = Seeds(loader, self._base_seed)
        self.count, self._epochs = count, 0
        self._ahead = count.prefetch * loader.num_workers
        self._pool = Pool(Recipe(context, *fetching, init, pinner), seeds, loader.num_workers)
        local = LocalFetcher(_utils.fetch._MapDatasetFetcher(*fetching))
        self._supply = Supply(Steering(count, self._pool), local, self._timeout, maker)

    def _begin_epoch(self) -> Epoch:
        indices = Indices(self._index_sampler, self._sampler_iter, self._ahead, self._epochs)
        self._epochs += 1
        self._epoch = Epoch(self._supply, indices)
        return self._epoch

    def __next__(self) -> Any:
        """Leave out torch's mark for a profiler, which costs 0.1 ms, unless steps are timed."""
        if self.count.runtime.steps or torch.autograd._profiler_enabled():
            return super().__next__()
        batch = self._next_data()
        self._num_yielded += 1
        return batch

    def _next_data(self) -> Any:
        assert self._epoch and self._pool
        batch = self._epoch.next_batch()
        self._num_workers = self.count.outcome.workers
        return batch

    def _shutdown_workers(self) -> None:
        is_exiting = getattr(_utils, "python_exit_status", None) is not False
        if self._pool and not is_exiting and self._pool.pid == os.getpid():
            if self._epoch:
                self._epoch.end()
            self._pool.stop()

    def __del__(self) -> None:
        self._shutdown_workers()


class WithoutWorkers(Steered, dataloader._SingleProcessDataLoaderIter):  # type: ignore[misc]
    """For a script that has none."""

    def __init__(self, loader: Any, count: Count, maker: int) -> None:
        super().__init__(loader)
        self._set_up(loader, count, maker)
        self._begin_epoch()

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        self._shutdown_workers()
        super()._reset(loader, first_iter)
        self._begin_epoch()


class WithWorkers(Steered, dataloader._MultiProcessingDataLoaderIter):  # type: ignore[misc]
    """For a script that has some. Frameworks know it by its base class, and then end it."""

    def __init__(self, loader: Any, count: Count, maker: int) -> None:
        self._began = time.perf_counter()
        dataloader._BaseDataLoaderIter.__init__(self, loader)
        self._prefetch_factor, self._shutdown = loader.prefetch_factor, False
        self._set_up(loader, count, maker)
        self._supply.steering.start()
        self._reset(loader, first_iter=True)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        if self._epoch:
            self._epoch.end(keeps_workers=True)
        began = self._began if first_iter else time.perf_counter()
        dataloader._BaseDataLoaderIter._reset(self, loader, first_iter)
        self._begin_epoch().prefetch(began)

    def _next_data(self) -> Any:
        if self._shutdown and self._epoch and self._epoch.indices.first():
            raise RuntimeError("this DataLoader's workers have been shut down")
        return super()._next_data()

    def _shutdown_workers(self) -> None:
        self._shutdown = True
        super()._shutdown_workers()

    @property
    def _workers(self) -> list[Any]:
        return [worker.process for worker in self._supply.pool.workers]
