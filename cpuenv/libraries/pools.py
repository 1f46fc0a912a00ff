"""Resize the thread pools of libraries that are already loaded. It never imports one."""

from __future__ import annotations

import sys

from ..record import Record
from ..system import procfs
from ..text import counted, whole_number
from .catalog import LIBRARIES, Library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

NATIVE_POOL_HINTS = ("blas", "blis", "mkl", "libgomp", "libiomp", "libomp")


class Pool(Record):
    name: str
    read: Callable[[], int]
    write: Callable[[int], object]
    most: int = sys.maxsize
    uses_openmp: bool = False


def pool_of(library: Library, module: Any) -> Pool:
    if isinstance(library.pool, str):
        made: Pool = library.function(library.pool)(module)
        return made
    read, write, *most = (getattr(module, name) for name in library.pool)
    return Pool(
        name=library.name,
        read=read,
        write=write,
        most=min([*most, sys.maxsize]),
        uses_openmp=library.uses_openmp,
    )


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
    """Return the pools in the order to set them."""
    pools = []
    for library in LIBRARIES:
        if library.pool and (module := sys.modules.get(library.module)) is not None:
            try:
                pools.append(pool_of(library, module))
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
        f"{library.module} was imported before apply(), and may keep its old thread count"
        for library in LIBRARIES
        if library.module in sys.modules and not library.pool
        for variable in library.by_mask + library.by_host
        if (whole_number(environ.get(variable)) or mask_size) != threads
    ]
