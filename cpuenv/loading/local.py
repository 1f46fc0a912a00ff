"""Fetch a batch in the trainer's own process, with the result that a worker would get."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any

import torch

from ..errors import attempt
from ..libraries.library import Pool
from ..libraries.pools import known_pools
from .indices import Task
from .seeding import GENERATORS, Seeds, drawn_from, fingerprints, seed_generators


@functools.lru_cache(maxsize=1)
def mkl_setter() -> Any:
    """Sets this thread's count in the MKL inside torch, and returns the earlier one."""
    with attempt(Exception):
        path = os.path.join(os.path.dirname(torch.__file__), "lib", "libtorch_cpu.so")
        return ctypes.CDLL(path, os.RTLD_NOLOAD).MKL_Set_Num_Threads_Local
    return None


class LocalFetcher:
    """Runs on one thread, and leaves the trainer's generators as they were."""

    def __init__(self, fetcher: Any) -> None:
        self.fetcher, self.set_mkl = fetcher, mkl_setter()
        self.pools: list[Pool] | None = None

    def fetch(self, indices: Any, seeds: Seeds, task: Task) -> Any:
        if self.pools is None:
            torch.get_num_threads()  # in a new thread, its first call sets the count
            # torch.set_num_threads starts a new pool at each call, so go to the libraries under it.
            self.pools = [pool for pool in known_pools() if pool.key != pool.name]
        sizes = [(pool, size) for pool in self.pools if (size := pool.read()) > 1]
        states = [generator.save() for generator in GENERATORS]
        mkl_size = self.set_mkl and self.set_mkl(1)
        before = None
        try:
            for pool, _ in sizes:
                pool.write(1)
            seed_generators(seeds.keys, task.seed)
            before = seeds.wants_draws(task.position) and fingerprints()
            return self.fetcher.fetch(indices)
        finally:
            draws = drawn_from(before) if before else ()
            for generator, state in zip(GENERATORS, states):
                generator.restore(state)
            for pool, size in sizes:
                pool.write(size)
            if self.set_mkl:
                self.set_mkl(mkl_size)
            if draws:
                seeds.note_draws(draws)
