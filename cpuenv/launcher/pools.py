"""Resize the thread pools of libraries that are already loaded. It never imports one."""

from __future__ import annotations

import sys

from ..record import Record
from ..text import counted, whole_number
from . import procfs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

NATIVE_POOL_HINTS = ("blas", "blis", "mkl", "libgomp", "libiomp", "libomp")
# Their pools cannot be resized, and may have read these variables already.
SET_ONCE = {
    "polars": "POLARS_MAX_THREADS",
    "tensorflow": "TF_NUM_INTRAOP_THREADS",
    "jax": "PJRT_NPROC",
    "onnxruntime": "ORT_INTRA_OP_NUM_THREADS",
    "tokenizers": "RAYON_NUM_THREADS",
}


class Pool(Record):
    name: str
    read: Callable[[], int]
    write: Callable[[int], object]
    most: int = sys.maxsize
    uses_openmp: bool = False


def numba_pool(numba: Any) -> Pool:
    most = numba.config.NUMBA_NUM_THREADS

    def read() -> int:
        # Asking would start the pool, which costs time and makes fork unsafe.
        parallel = sys.modules.get("numba.np.ufunc.parallel")
        return int(numba.get_num_threads() if getattr(parallel, "_is_initialized", True) else most)

    def write(threads: int) -> None:
        if threads != read():
            numba.set_num_threads(threads)

    return Pool(name="numba", read=read, write=write, most=most, uses_openmp=True)


def numexpr_pool(numexpr: Any) -> Pool:
    read, write = numexpr.get_num_threads, numexpr.set_num_threads
    return Pool(name="numexpr", read=read, write=write, most=numexpr.MAX_THREADS)


def opencv_pool(cv2: Any) -> Pool:
    return Pool(name="OpenCV", read=cv2.getNumThreads, write=cv2.setNumThreads)


def arrow_pool(pyarrow: Any) -> Pool:
    return Pool(name="Arrow", read=pyarrow.cpu_count, write=pyarrow.set_cpu_count)


def torch_pool(torch: Any) -> Pool:
    # The inter-op pool is left alone: it can be set only once, so the user's own call would raise.
    read, write = torch.get_num_threads, torch.set_num_threads
    return Pool(name="torch", read=read, write=write, uses_openmp=True)


def native_pools() -> list[Pool]:
    """Return the BLAS and OpenMP pools. threadpoolctl is slow to import, so look first."""
    libraries = procfs.loaded_libraries()
    if libraries:
        if not any(
            hint in path.rpartition("/")[2] for path in libraries for hint in NATIVE_POOL_HINTS
        ):
            return []
    elif not {"numpy", "torch"}.intersection(sys.modules):
        return []
    from threadpoolctl import ThreadpoolController

    return [
        Pool(
            name=library.prefix,
            read=library.get_num_threads,
            write=library.set_num_threads,
            uses_openmp=library.user_api == "openmp",
        )
        for library in ThreadpoolController().lib_controllers
    ]


def loaded_pools(troubles: list[str]) -> list[Pool]:
    """Return the pools in the order to set them: numba's start resets OpenMP, so it goes first."""
    pools = []
    adapters = {"numba": numba_pool, "numexpr": numexpr_pool, "cv2": opencv_pool}
    adapters |= {"pyarrow": arrow_pool, "torch": torch_pool}
    for module, adapter in adapters.items():
        if sys.modules.get(module) is not None:
            try:
                pools.append(adapter(sys.modules[module]))
            except AttributeError:  # still being imported, or a stranger of the same name
                continue
    try:
        pools += native_pools()
    except Exception as error:
        troubles.append(f"cannot resize the BLAS and OpenMP pools: {error}")
    return pools


def resize(choose: Callable[[Pool, int], int], troubles: list[str]) -> list[tuple[Pool, int]]:
    """Set each pool to `choose(pool, its size)`, and read it back. Return the earlier sizes."""

    def attempt(pool: Pool, action: Callable[..., Any], *arguments: int) -> Any:
        try:
            return action(*arguments)
        except Exception as error:  # no library's failure may stop the job
            troubles.append(f"cannot resize {pool.name}'s pool: {error}")

    sizes = [(pool, attempt(pool, pool.read)) for pool in loaded_pools(troubles)]
    before = [(pool, max(size, 1)) for pool, size in sizes if size is not None]
    wanted = [(pool, choose(pool, size)) for pool, size in before]
    for pool, threads in wanted:
        attempt(pool, pool.write, min(threads, pool.most))
    for pool, threads in wanted:
        if (size := attempt(pool, pool.read)) not in (threads, None):
            troubles.append(
                f"{pool.name} runs {counted(size, 'thread')}, not {threads}:"
                " it was loaded before apply(), or cannot grow that far"
            )
    return before


def too_late(threads: int, environ: Mapping[str, str], mask_size: int) -> list[str]:
    """Name the loaded libraries that would have started with another count under `environ`."""
    return [
        f"{module} was imported before apply(), and may keep its old thread count"
        for module, variable in SET_ONCE.items()
        if module in sys.modules and (whole_number(environ.get(variable)) or mask_size) != threads
    ]
