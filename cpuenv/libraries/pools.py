"""Find and resize the thread pools of libraries that are already loaded. It never imports one."""

from __future__ import annotations

import sys

from ..errors import attempt, tolerate
from ..hints import Callable, Mapping
from ..system import procfs
from ..text import counted, whole_number
from . import openmp
from .catalog import LIBRARIES
from .library import PER_THREAD, PROCESS, Pool

FOUND: dict[object, list[Pool]] = {}


def pools_without_proc() -> list[Pool]:
    if not {"numpy", "torch"}.intersection(sys.modules):
        return []
    from threadpoolctl import ThreadpoolController

    return [
        Pool(
            name=each.internal_api,
            key=f"{each.internal_api}:{each.filepath}",
            read=each.get_num_threads,
            write=each.set_num_threads,
            uses_openmp=each.user_api == "openmp",
            scope=PER_THREAD if each.user_api == "openmp" else PROCESS,
        )
        for each in ThreadpoolController().lib_controllers
    ]


def find_pools(tell: Callable[[str], None]) -> list[Pool]:
    """Return the pools in the order to set them."""
    paths = procfs.loaded_libraries()
    if clashing := openmp.clashing(openmp.runtimes_among(paths)):
        names = " and ".join(path.rpartition("/")[2] for path in clashing)
        tell(f"{names} are both loaded, and starting the second would abort: they are left alone")
    pools, usable = [], [path for path in paths if path not in clashing]
    for library in LIBRARIES:
        with attempt(Exception):  # still loading, or a stranger of that name
            pools += library.pools(usable)
    with tolerate(Exception, "cannot resize the BLAS and OpenMP pools", tell):
        pools += [] if paths else pools_without_proc()
    return pools


def known_pools() -> list[Pool]:
    """The loaded pools that have started. It looks again only once something has loaded."""
    loaded = len(sys.modules), procfs.status_field("self", "VmLib")
    if (pools := FOUND.get(loaded)) is None:
        pools = find_pools(lambda trouble: None)
        FOUND.clear()
        FOUND[loaded] = pools
    return [pool for pool in pools if pool.has_started is None or pool.has_started()]


def resize(
    pools: list[Pool], size_of: Callable[[Pool, int], int], tell: Callable[[str], None]
) -> list[tuple[Pool, int]]:
    """Set each pool to `size_of(pool, its size)`. Return those that took it, with earlier sizes."""
    before, resized = [], []
    for pool in pools:  # all first, since setting one may change another
        with tolerate(Exception, f"cannot resize {pool.name}'s pool", tell):
            before.append((pool, max(pool.read(), 1)))
    for pool, size in before:
        with tolerate(Exception, f"cannot resize {pool.name}'s pool", tell):
            # Also at that size: torch reports OpenMP's count, but its MKL has one of its own.
            pool.write(min(size_of(pool, size), pool.most))
            resized.append((pool, size))
    return resized


def missed(threads: int) -> list[str]:
    return [
        f"{pool.name} runs {counted(size, 'thread')}, not {threads}:"
        " it was loaded before apply(), or cannot grow that far"
        for pool in known_pools()
        if (size := pool.read()) != threads
    ]


def too_late(threads: int, environ: Mapping[str, str], mask_size: int) -> list[str]:
    """Name the loaded libraries that would have started with another count under `environ`."""
    return [
        f"{library.module} was imported before apply(), and may keep its old thread count"
        for library in LIBRARIES
        if library.module in sys.modules and not library.functions
        for variable in library.by_mask + library.by_host
        if (whole_number(environ.get(variable)) or mask_size) != threads
    ]
