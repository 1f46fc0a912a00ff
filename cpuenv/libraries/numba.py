from __future__ import annotations

import sys

from ..hints import Any, Patch
from ..system.procfs import loaded_libraries
from .library import PER_THREAD, Library, Pool, patches
from .native import OpenMP
from .patching import around

PARALLEL = "numba.np.ufunc.parallel"


class Numba(Library):
    """Asking for its count would start its pool, which costs time and makes fork unsafe."""

    name = module = "numba"
    oldest, functions = (0, 49), ("get_num_threads", "set_num_threads")
    scope, uses_openmp = PER_THREAD, True
    by_mask = ceilings = ("NUMBA_NUM_THREADS",)

    @classmethod
    def pool_in(cls, module: Any) -> Pool:
        pool, most = super().pool_in(module), module.config.NUMBA_NUM_THREADS

        def has_started() -> bool:
            return bool(getattr(sys.modules.get(PARALLEL), "_is_initialized", True))

        def read() -> int:
            return int(pool.read() if has_started() else most)

        def write(threads: int) -> None:
            if threads != read():
                pool.write(threads)

        return pool._replace(read=read, write=write, most=most, has_started=has_started)

    @patches(PARALLEL, needs="_launch_threads _is_initialized NUM_THREADS ._set_num_threads")
    def start_at_the_share(self, module: Any) -> None:
        runtime = self.runtime
        is_chosen = self.by_mask[0] in runtime.overrides.settings()

        @around(module, "_launch_threads")
        def launch() -> Patch:
            budget = 0 if module._is_initialized else runtime.budget
            if 0 < budget < module.NUM_THREADS and not is_chosen:
                sizes = {pool.key: pool.read() for pool in OpenMP.pools(loaded_libraries())}
                yield None
                module._set_num_threads(budget)
                for pool in OpenMP.pools(loaded_libraries()):  # its start resets their count
                    pool.write(sizes.get(pool.key, budget))
