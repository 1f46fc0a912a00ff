"""numba: a pool that can shrink, but never grow past its size at import."""

from __future__ import annotations

import sys

from .patching import around
from .pools import Pool, known_pools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Steps


def has_started() -> bool:
    """Asking for the count would start the pool, which costs time and makes fork unsafe."""
    return bool(getattr(sys.modules.get("numba.np.ufunc.parallel"), "_is_initialized", True))


def pool(numba: Any) -> Pool:
    most = numba.config.NUMBA_NUM_THREADS

    def read() -> int:
        return int(numba.get_num_threads() if has_started() else most)

    def write(threads: int) -> None:
        if threads != read():
            numba.set_num_threads(threads)

    return Pool(
        name="numba",
        read=read,
        write=write,
        most=most,
        uses_openmp=True,
        is_per_thread=True,
        has_started=has_started,
    )


def start_at_the_share(module: Any, job: Job) -> None:
    is_chosen = "NUMBA_NUM_THREADS" in job.own_variables()

    @around(module, "_launch_threads")
    def launch() -> Steps:
        budget = None if module._is_initialized else job.budget()
        if budget and budget < module.NUM_THREADS and not is_chosen:
            sizes = {each.path: each.read() for each in known_pools() if each.name == "openmp"}
            yield None
            module._set_num_threads(budget)
            for each in known_pools():  # its start resets OpenMP's count
                if each.name == "openmp":
                    each.write(sizes.get(each.path, budget))
