"""A process and its descendants, as they come and go. Not on the launch path: it loads psutil."""

import contextlib
import os
from collections.abc import Callable, Iterable

import psutil

from ..errors import Failure

STRANGER = -1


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
    """`adopt` is asked about a process whose parent is no member.

    It returns the number of that process's root, STRANGER, or None if it cannot tell yet.
    """

    def __init__(
        self,
        *roots: int,
        adopt: Callable[[psutil.Process], int | None] = lambda _: STRANGER,
        strangers: Iterable[int] = (),
    ) -> None:
        self.adopt = adopt
        self.unseen = {root: number for number, root in enumerate(roots)}
        self.members: dict[psutil.Process, int] = {}  # each with the number of its root
        self.parents: dict[int, int] = {}
        self.strangers = {os.getpid(), *strangers}.difference(roots)

    def add_root(self, pid: int, number: int) -> None:
        self.unseen[pid] = number
        self.strangers.discard(pid)

    def refresh(self) -> dict[int, int]:
        """Return each member's parent, ancestors first. An orphan stays a member."""
        present, fresh = set(psutil.pids()), {}
        self.strangers &= present
        self.members = {each: root for each, root in self.members.items() if each.is_running()}
        roots = {each.pid: root for each, root in self.members.items()}
        self.parents = {pid: self.parents[pid] for pid in roots}
        for pid in sorted(present - self.strangers - roots.keys()):
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                fresh[process] = 0 if pid in self.unseen else process.ppid()

        def root_of(process: psutil.Process) -> int | None:
            root = self.unseen.pop(process.pid, roots.get(fresh[process]))
            return self.adopt(process) if root is None else root

        while True:
            answers = {each: root for each in fresh if (root := root_of(each)) is not None}
            joining = {each: root for each, root in answers.items() if root != STRANGER}
            if not joining:
                self.strangers.update(each.pid for each in answers)
                self.unseen.clear()  # they have ended, and their pids may be used again
                return self.parents
            for each, root in joining.items():
                roots[each.pid] = self.members[each] = root
                self.parents[each.pid] = fresh.pop(each)


def proportional_bytes(pids: Iterable[int]) -> int:
    """Their memory in all. A page that several processes share counts once."""
    total = 0
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            memory = psutil.Process(pid).memory_full_info()
            total += getattr(memory, "pss", memory.rss)
    return total
