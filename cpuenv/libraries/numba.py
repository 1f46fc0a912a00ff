"""numba: a pool that can shrink, but never grow past its size at import."""

from __future__ import annotations

import sys
from typing import Any

from .pools import Pool


def pool(numba: Any) -> Pool:
    most = numba.config.NUMBA_NUM_THREADS

    def read() -> int:
        # Asking would start the pool, which costs time and makes fork unsafe.
        parallel = sys.modules.get("numba.np.ufunc.parallel")
        return int(numba.get_num_threads() if getattr(parallel, "_is_initialized", True) else most)

    def write(threads: int) -> None:
        if threads != read():
            numba.set_num_threads(threads)

    return Pool(name="numba", read=read, write=write, most=most, uses_openmp=True)
