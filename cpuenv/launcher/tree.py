"""A process and its descendants, as they come and go."""

from __future__ import annotations

import os

from ..errors import Failure
from . import procfs


def is_alive(pid: int) -> bool:
    fields = procfs.stat_fields(pid)
    # A process whose main thread has ended shows as a zombie while other threads run on.
    return bool(fields) and (fields[0] not in b"ZX" or len(procfs.thread_ids(pid)) > 1)


def require_process(pid: int, status: int) -> None:
    if not procfs.stat_fields("self"):
        raise Failure("looking at another process needs Linux's /proc", status)
    if not procfs.stat_fields(pid):
        raise Failure(f"there is no process {pid}, or it is hidden from this user", status)
    if not is_alive(pid):
        raise Failure(f"process {pid} has ended", status)
    if pid not in procfs.process_ids():
        raise Failure(f"{pid} is a thread; give the id of its process", status)


class ProcessTree:
    def __init__(self, root: int) -> None:
        self.parents = {root: 0}
        self.strangers = {os.getpid()} - {root}

    def refresh(self) -> dict[int, int]:
        """Return each member's parent, ancestors first. An orphan stays a member."""
        present = set(procfs.process_ids())
        self.strangers &= present
        self.parents = {pid: parent for pid, parent in self.parents.items() if pid in present}
        fresh = {
            pid: procfs.parent_of(pid) for pid in present - self.strangers - self.parents.keys()
        }
        while joining := [pid for pid, parent in fresh.items() if parent in self.parents]:
            self.parents.update({pid: fresh.pop(pid) for pid in joining})
        self.strangers.update(fresh)
        return self.parents
