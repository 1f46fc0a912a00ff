"""A process and its descendants, as they come and go. Not on the launch path: it loads psutil."""

import contextlib
import os
from collections.abc import Iterable

import psutil

from ..errors import Failure


def is_alive(pid: int) -> bool:
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        # A process whose main thread has ended shows as a zombie while other threads run on.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


def require_process(pid: int, status: int) -> None:
    if not psutil.LINUX:
        raise Failure("looking at another process needs Linux's /proc", status)
    if pid not in psutil.pids():
        raise Failure(f"there is no process {pid}: it is hidden, or a thread, or gone", status)
    if not is_alive(pid):
        raise Failure(f"process {pid} has ended", status)


class ProcessTree:
    def __init__(self, root: int) -> None:
        self.parents = {root: 0}
        self.strangers = {os.getpid()} - {root}

    def refresh(self) -> dict[int, int]:
        """Return each member's parent, ancestors first. An orphan stays a member."""
        present, fresh = set(psutil.pids()), {}
        self.strangers &= present
        self.parents = {pid: parent for pid, parent in self.parents.items() if pid in present}
        for pid in present - self.strangers - self.parents.keys():
            with contextlib.suppress(psutil.Error):
                fresh[pid] = psutil.Process(pid).ppid()
        while joining := [pid for pid, parent in fresh.items() if parent in self.parents]:
            self.parents.update({pid: fresh.pop(pid) for pid in joining})
        self.strangers.update(fresh)
        return self.parents


def proportional_bytes(pids: Iterable[int]) -> int:
    """Their memory in all. A page that several processes share counts once."""
    total = 0
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            memory = psutil.Process(pid).memory_full_info()
            total += getattr(memory, "pss", memory.rss)
    return total
