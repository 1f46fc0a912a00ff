"""Make a batch the same wherever it is fetched: in any worker, or in the trainer itself."""

from __future__ import annotations

import contextlib
import ctypes
import os
import pickle
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..errors import tolerate
from ..libraries.pools import known_pools
from ..system import procfs

FETCH = threading.local()  # its `clocks`, as the current fetch began
NUMPY_OFFSET = 0x9E3779B9  # torch and numpy would draw the same bits from one seed


def clocks() -> tuple[float, float]:
    """This thread's time, less its queueing for a CPU; and its CPU time."""
    queued = procfs.read("thread-self", "schedstat").split()[1:2]
    return time.perf_counter() - sum(map(int, queued)) / 1e9, time.thread_time()


def seed_generators(seed: int) -> None:
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would also seed the GPUs
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed((seed + NUMPY_OFFSET) % 2**32)


def begin_fetch(seed: int, indices: Any) -> Any:
    seed_generators(seed)
    FETCH.clocks = clocks()
    return indices


class Task:
    """Unpickles as its indices, and seeds the worker meanwhile. So the dataset needs no wrapper."""

    def __init__(self, seed: int, indices: Any) -> None:
        self.seed, self.indices = seed, indices

    def __reduce__(self) -> tuple[Any, ...]:
        return begin_fetch, (self.seed, self.indices)


class TimedCollate:
    """Returns the batch with its seconds of loading, and of CPU time."""

    def __init__(self, collate: Callable[[Any], Any], is_on_trial: bool) -> None:
        self.collate, self.is_on_trial = collate, is_on_trial

    def __call__(self, samples: Any) -> tuple[Any, float, float]:
        batch = self.collate(samples)
        loading, cpu = (now - then for now, then in zip(clocks(), FETCH.clocks))
        if self.is_on_trial:  # a batch that cannot be sent would leave the trainer waiting for ever
            pickle.dumps(batch)
            self.is_on_trial = False
        return batch, max(loading, cpu), cpu


class LikeAWorker:
    """Has the trainer's thread fetch on one thread, and leaves its generators as they were."""

    def __init__(self) -> None:
        # torch.set_num_threads starts a new pool at each call, so go to the libraries under it.
        self.pools = [pool for pool in known_pools() if pool.key != pool.name]
        self.set_mkl: Any = None
        with tolerate(Exception):
            path = os.path.join(os.path.dirname(torch.__file__), "lib", "libtorch_cpu.so")
            self.set_mkl = ctypes.CDLL(path, os.RTLD_NOLOAD).MKL_Set_Num_Threads_Local

    @contextlib.contextmanager
    def fetching(self) -> Iterator[None]:
        numpy = sys.modules.get("numpy")
        states: Any = torch.get_rng_state(), random.getstate(), numpy and numpy.random.get_state()
        torch.get_num_threads()  # in a new thread, its first call sets the count
        sizes = [(pool, size) for pool in self.pools if (size := pool.read()) > 1]
        mkl_size = self.set_mkl and self.set_mkl(1)
        try:
            for pool, _ in sizes:
                pool.write(1)
            yield
        finally:
            for pool, size in sizes:
                pool.write(size)
            if self.set_mkl:
                self.set_mkl(mkl_size)
            torch.set_rng_state(states[0])
            random.setstate(states[1])
            if numpy and isinstance(states[2], dict):  # the job has put in another algorithm
                numpy.random.set_state(states[2])
            elif numpy:
                name, words, *rest = states[2]
                numpy.random.set_state((name, words.tolist(), *rest))  # far slower from an array
