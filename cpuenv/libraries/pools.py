"""Resize the thread pools of libraries that are already loaded. It never imports one."""

from __future__ import annotations

import sys

from ..record import Record
from ..system import procfs
from ..text import counted, whole_number
from . import openmp
from .catalog import LIBRARIES, Library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

# Builds of OpenBLAS rename their functions, so that several can load side by side.
RENAMINGS = [(front, back) for front in ("", "scipy_") for back in ("", "64_", "_64")]


class Pool(Record):
    name: str
    path: str = ""
    read: Callable[[], int]
    write: Callable[[int], object]
    most: int = sys.maxsize
    uses_openmp: bool = False
    is_per_thread: bool = False
    is_shared: bool = False
    """All of a process's threads take turns at one set of workers."""
    has_started: Callable[[], bool] | None = None


def pool_of(library: Library, module: Any) -> Pool:
    if isinstance(library.pool, str):
        made: Pool = library.function(library.pool)(module)
        return made
    read, write, *most = (getattr(module, name) for name in library.pool)
    return Pool(
        name=library.name,
        read=read,
        write=getattr(write, "__wrapped__", write),  # past the patch that sees the job's calls
        most=min([*most, sys.maxsize]),
        uses_openmp=library.uses_openmp,
        is_per_thread=library.is_per_thread,
        is_shared=not library.uses_openmp,
    )


def native_pool(library: Library, path: str) -> Pool:
    """Call the library itself. threadpoolctl may be missing in the job's Python, is slow to load
    in each worker, and would lock the job's other threads out of OpenBLAS.
    """
    import ctypes

    loaded = openmp.open_loaded(path)
    names = ([f"{front}{name}{back}" for name in library.pool] for front, back in RENAMINGS)
    read, write = (
        loaded[name] for name in next((n for n in names if hasattr(loaded, n[0])), library.pool)
    )
    write.argtypes = [ctypes.c_long]
    is_threaded_by_openmp = library.uses_openmp or hasattr(loaded, "omp_get_max_threads")
    return Pool(
        # Any call would start Intel's or LLVM's runtime.
        has_started=openmp.has_started if openmp.family(path) in ("Intel", "LLVM") else None,
        name=library.name,
        path=path,
        read=read,
        write=write,
        uses_openmp=is_threaded_by_openmp,
        is_per_thread=library.is_per_thread,
    )


def pools_without_proc() -> list[Pool]:
    if not {"numpy", "torch"}.intersection(sys.modules):
        return []
    from threadpoolctl import ThreadpoolController

    return [
        Pool(
            name=each.internal_api,
            path=each.filepath,
            read=each.get_num_threads,
            write=each.set_num_threads,
            uses_openmp=each.user_api == "openmp",
            is_per_thread=each.user_api == "openmp",
        )
        for each in ThreadpoolController().lib_controllers
    ]


def loaded_pools(troubles: list[str]) -> list[Pool]:
    """Return the pools in the order to set them."""
    paths = procfs.loaded_libraries()
    if clashing := openmp.clashing(openmp.runtimes_among(paths)):
        names = " and ".join(path.rpartition("/")[2] for path in clashing)
        troubles.append(
            f"{names} are both loaded, and starting the second would abort: they are left alone"
        )
    files = {path: path.rpartition("/")[2] for path in paths if path not in clashing}
    pools: list[Pool] = []
    for library in LIBRARIES:
        try:
            if library.native:
                pools += (
                    native_pool(library, p) for p in files if files[p].startswith(library.native)
                )
            elif library.pool and (module := sys.modules.get(library.module)) is not None:
                pools.append(pool_of(library, module))
        except (AttributeError, OSError):  # still loading, or a stranger of that name
            continue
    try:
        return pools if paths else pools + pools_without_proc()
    except Exception as error:
        troubles.append(f"cannot resize the BLAS and OpenMP pools: {error}")
        return pools


FOUND: dict[object, list[Pool]] = {}


def known_pools() -> list[Pool]:
    """The loaded pools that have started. It looks again only once something has loaded."""
    loaded = len(sys.modules), procfs.status_field("self", "VmLib")
    if (pools := FOUND.get(loaded)) is None:
        pools = loaded_pools([])
        FOUND.clear()
        FOUND[loaded] = pools
    return [pool for pool in pools if pool.has_started is None or pool.has_started()]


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
        f"{library.module} was imported before apply(), and may keep its old thread count"
        for library in LIBRARIES
        if library.module in sys.modules and not library.pool
        for variable in library.by_mask + library.by_host
        if (whole_number(environ.get(variable)) or mask_size) != threads
    ]
