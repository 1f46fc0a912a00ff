"""Whether a script can have loader workers, and how many fit the machine's limits."""

from __future__ import annotations

import ast
import inspect
import multiprocessing
import os
import pickle
import sys
import threading
from typing import Any

from ..errors import is_the_jobs, tolerate
from ..job.limits import read_limits
from ..system import procfs
from ..text import whole_number
from ..topology.cgroups import group_folders
from ..topology.root import LiveRoot

MOST_WORKERS = 64
SPARE_BYTES, SPARE_FILES, FILES_A_WORKER = 256 << 20, 64, 6
COPIED_BY_A_FORK = 0.25  # of the trainer's memory, as Python writes to the objects that it reads


def start_method(loader: Any) -> str:
    """Asking in the usual way would fix the default, and the script's own choice would raise."""
    chosen = (loader.multiprocessing_context or multiprocessing).get_start_method(allow_none=True)
    return str(chosen or multiprocessing.get_all_start_methods()[0])


def is_under_a_main_guard() -> bool:
    """Whether the line that the script is at would be left out as a spawned worker imports it."""
    frame: Any = sys._current_frames()[threading.main_thread().ident or 0]
    while frame and (frame.f_code.co_name, frame.f_globals.get("__name__")) != (
        "<module>",
        "__main__",
    ):
        frame = frame.f_back
    if frame is None or multiprocessing.parent_process():
        return True
    with tolerate(Exception):
        return any(
            isinstance(node, ast.If)
            and "__main__" in ast.dump(node.test)
            and node.lineno <= frame.f_lineno <= (node.body[-1].end_lineno or 0)
            for node in ast.walk(ast.parse(inspect.getsource(sys.modules["__main__"])))
        )
    return False


class Sink:
    names_the_script = False

    def write(self, data: Any) -> None:
        self.names_the_script |= isinstance(data, bytes) and b"__main__" in data


def obstacle_to_starting(loader: Any) -> str | None:
    if multiprocessing.current_process().daemon:
        return "a daemon process may not start workers"
    if (method := start_method(loader)) == "fork":
        return None
    sink, has_file = Sink(), hasattr(sys.modules["__main__"], "__file__")
    try:
        pickle.dump((loader.dataset, loader.collate_fn, loader.worker_init_fn), sink)
    except Exception as error:
        if is_the_jobs(error):
            raise
        return f"it cannot be pickled, which {method} needs ({error})"
    if has_file and not is_under_a_main_guard():
        return f"under {method}, a worker would rerun the script, which has no __main__ guard"
    return "workers could not import its class" if sink.names_the_script and not has_file else None


def free_bytes() -> int:
    root, words = LiveRoot(), procfs.read(".", "meminfo").partition(b"MemAvailable:")[2].split()
    free = [int(words[0]) << 10 if words else sys.maxsize]
    for folder in group_folders(root, "memory"):
        limit = root.text(f"{folder}/memory.max") or root.text(f"{folder}/memory.limit_in_bytes")
        if most := whole_number(limit):
            rows = map(str.split, (root.text(f"{folder}/memory.stat") or "").splitlines())
            used = ("anon", "shmem", "total_rss")  # the page cache gives way
            free.append(most - sum(int(row[1]) for row in rows if row[0] in used))
    return min(free)


def most_workers(loader: Any, workers: int, tensors: Any, trainers: int) -> int:
    """Take at most half of what is free, so that all ranks may do the same at once."""
    ahead, size = loader.prefetch_factor or 2, sum(each.nbytes for each in tensors) or 1
    copied = COPIED_BY_A_FORK if start_method(loader) == "fork" else 1
    each = copied * (int(procfs.status_field("self", "RssAnon") or 0) << 10) + ahead * size
    room = [(free_bytes() - SPARE_BYTES) / each / trainers / 2]
    with tolerate(OSError):
        space = os.statvfs("/dev/shm")
        room.append((space.f_bavail * space.f_frsize / trainers / 2 - 2 * size) / (ahead * size))
    if files := read_limits(LiveRoot()).files:
        unused = files - len(procfs.numbered("/proc/self/fd")) - SPARE_FILES
        room.append(unused / 2 / (FILES_A_WORKER + ahead * len(tensors)))
    return max(0, min(MOST_WORKERS, workers + int(min(room))))
