"""Give freed memory back to the kernel, where cpuenv has told glibc to keep it.

Keeping it speeds up a loop that allocates the same again. A worker that has finished only hoards.
"""

from __future__ import annotations

import os
import time

from ..hints import Any, Callable
from ..policy.allocator import ADDED, GLIBC_SETTINGS, OLD_VARIABLES, entries
from . import mallopt, procfs

# Bytes that may be gained before a trim: while more work is waiting, and when none is.
BUSY_GROWTH, IDLE_GROWTH = 64 << 20, 16 << 20
SHORTEST_PAUSE, LONGEST_PAUSE = 0.002, 1.0
LOWERED: list[str] = []
ARENA_BYTES, ANCHOR_BYTES, LARGE_BLOCK_BYTES = 64 << 20, 16, 128 << 10
BRIEF_THREAD_SECONDS = 0.002  # of CPU time, which is too little to fill an arena
FREE_BYTES = 8  # the place of fordblks in mallinfo2
ANCHORS: dict[int, int] = {}
JOB_HAS_SET: list[str] = []  # a name, once the job may have called mallopt itself
LIBC: list[Any] = []


def keeps_freed_memory() -> bool:
    variable = OLD_VARIABLES["trim_threshold"]
    is_overruled = variable in os.environ and variable not in entries(os.environ, ADDED)
    return "trim_threshold" in mallopt.planned_settings(os.environ) and not is_overruled


def keep_little() -> None:
    """For a worker that has no tasks, so that nothing shows when it has finished."""
    if keeps_freed_memory() and not LOWERED:
        LOWERED.append("trim_threshold")
        mallopt.set_parameters(LOWERED, {"trim_threshold": IDLE_GROWTH})


def keep_all() -> None:
    """Undo that, once something watches for the worker to idle."""
    mallopt.set_parameters(LOWERED, GLIBC_SETTINGS)
    LOWERED.clear()


def anchor_this_thread() -> int:
    """Keep a small block in the calling thread's arena, by which to reach that. Return its key."""
    block = libc().malloc(ANCHOR_BYTES)
    if ANCHORS.setdefault(block // ARENA_BYTES, block) != block:
        libc().free(block)
    return int(block // ARENA_BYTES)


def shrink_own_arena(arena: int) -> None:
    """For a thread that is about to end. A block in its cache can keep the top from shrinking."""
    shrink_arenas([arena])
    if time.thread_time() > BRIEF_THREAD_SECONDS and has_large_free_block():
        release_free_blocks()


def has_large_free_block() -> bool:
    """Whether the calling thread's arena can supply one that is already in memory."""
    import ctypes

    if not (block := libc().malloc(IDLE_GROWTH)):
        return False
    page, flags = os.sysconf("SC_PAGESIZE"), ctypes.c_ubyte()
    middle = (block + IDLE_GROWTH // 2) // page * page
    libc().mincore(ctypes.c_void_p(middle), ctypes.c_size_t(page), ctypes.byref(flags))
    libc().free(block)
    return bool(flags.value & 1)


def release_free_blocks() -> None:
    import ctypes

    ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(IDLE_GROWTH // 2))


def shrink_arenas(arenas: list[int]) -> None:
    """Give back the free top of threads' arenas, which `malloc_trim` never does.

    Only freeing a large block in an arena does that, and only above the trim threshold.
    """
    if not (arenas and keeps_freed_memory()) or JOB_HAS_SET:  # its threshold could not be restored
        return
    mallopt.set_parameters(["trim_threshold"], {"trim_threshold": LARGE_BLOCK_BYTES})
    try:
        for arena in arenas:
            if block := ANCHORS.pop(arena, None):  # which keeps it from another thread
                large = libc().realloc(block, LARGE_BLOCK_BYTES) or block
                ANCHORS[arena] = libc().realloc(large, ANCHOR_BYTES)
    finally:
        values = {"trim_threshold": IDLE_GROWTH} if LOWERED else GLIBC_SETTINGS
        mallopt.set_parameters(["trim_threshold"], values)


def libc() -> Any:
    if not LIBC:
        import ctypes

        loaded, block, size = ctypes.PyDLL(None), ctypes.c_void_p, ctypes.c_size_t
        loaded.malloc.restype = loaded.realloc.restype = block
        loaded.malloc.argtypes, loaded.realloc.argtypes = [size], [block, size]
        loaded.free.argtypes = [block]
        LIBC.append(loaded)
    return LIBC[0]


def resident_bytes() -> int:
    pages = procfs.read("self", "statm").split()
    return (int(pages[1]) - int(pages[2])) * os.sysconf("SC_PAGESIZE") if pages else 0


def bytes_in_use() -> int:
    """The resident bytes, less the heap's free blocks."""
    import ctypes

    class Statistics(ctypes.Structure):
        _fields_ = [("values", ctypes.c_size_t * 10)]

    if not (statistics := getattr(libc(), "mallinfo2", None)):  # before glibc 2.33
        return resident_bytes()
    statistics.restype = Statistics
    return max(0, resident_bytes() - int(statistics().values[FREE_BYTES]))


class Trimmer:
    def __init__(self) -> None:
        self.size = resident_bytes()
        self.looked = self.trimmed = procfs.now()

    def trim(self) -> None:
        if keeps_freed_memory():
            shrink_arenas(list(ANCHORS))
            release_free_blocks()
        self.size, self.trimmed = resident_bytes(), procfs.now()

    def after_work(self, has_more: Callable[[], bool] = bool) -> None:
        if (now := procfs.now()) > self.looked + SHORTEST_PAUSE:  # or little can have grown
            growth = resident_bytes() - self.size
            # What was in use at the last trim may have been freed since, without any growth.
            is_due = growth > IDLE_GROWTH or now > self.trimmed + LONGEST_PAUSE
            if growth > BUSY_GROWTH or (is_due and not has_more()):
                self.trim()
            self.looked = procfs.now()
