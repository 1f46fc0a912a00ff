"""The processes that a supervisor has started, and a guard that ends them if it is killed."""

import contextlib
import os
import select
import signal
import struct
import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from ..system import procfs
from ..text import whole_number

if TYPE_CHECKING:
    import psutil

    from ..system.tree import ProcessTree

GUARD_LOOKS_EVERY = 1.0
MESSAGE = struct.Struct("ii")  # a rank, and its leader or 0


class Family:
    """Knows a member by its parent or, once it is an orphan, by a variable that it inherited."""

    def __init__(self) -> None:
        self.variable = f"_CPUENV_FAMILY_{os.urandom(6).hex()}"  # its value is the rank
        self.leaders: list[int] = []  # by rank
        self.strangers = procfs.numbered("/proc")

    @cached_property
    def tree(self) -> "ProcessTree":
        from ..system.tree import ProcessTree

        return ProcessTree(*self.leaders, adopt=self.rank_of_orphan, strangers=self.strangers)

    def rank_of_orphan(self, process: "psutil.Process") -> int | None:
        import psutil

        from ..system.tree import STRANGER

        environ = {}
        with contextlib.suppress(psutil.Error):
            environ = process.environ()
        if not environ:
            return None  # it may be in the middle of an exec
        rank = whole_number(environ.get(self.variable))
        # A batch job that a member submits has the variable too, but another cgroup.
        is_near = procfs.read(process.pid, "cgroup") == procfs.read("self", "cgroup")
        return rank if rank is not None and is_near else STRANGER

    def members(self) -> "dict[psutil.Process, int]":
        """Map each living member to its rank."""
        from ..system.tree import is_alive

        self.tree.refresh()
        return {each: rank for each, rank in self.tree.members.items() if is_alive(each.pid)}

    def kill(self, is_doomed: Callable[[int], bool]) -> None:
        """Kill some ranks' processes, also those that they start meanwhile."""
        import psutil

        killed: set[psutil.Process] = set()
        while left := {each for each, rank in self.members().items() if is_doomed(rank)} - killed:
            killed |= left
            for process in left:
                with contextlib.suppress(psutil.Error):
                    process.kill()


class Guard:
    """A process that waits for the supervisor's pipe to close, as it does even on SIGKILL."""

    def __init__(self, family: Family, closing: int) -> None:
        listening, self.lifeline = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.close(self.lifeline)
                os.close(closing)
                os.setsid()
                stand_guard(listening, family)
            finally:
                os._exit(0)
        os.close(listening)

    def follow(self, rank: int, pid: int) -> None:
        """Tell it of a leader that has started since."""
        with contextlib.suppress(BrokenPipeError):
            os.write(self.lifeline, MESSAGE.pack(rank, pid))

    def release(self, rank: int) -> None:
        self.follow(rank, 0)

    def close(self, and_kill_the_family: bool) -> None:
        with contextlib.suppress(OSError):
            if not and_kill_the_family and os.waitpid(self.pid, os.WNOHANG)[0] == 0:
                os.kill(self.pid, signal.SIGKILL)
        os.close(self.lifeline)
        with contextlib.suppress(OSError):
            os.waitpid(self.pid, 0)


def stand_guard(listening: int, family: Family) -> None:
    released, due = set(), time.monotonic() + GUARD_LOOKS_EVERY
    while True:
        if (left := due - time.monotonic()) <= 0 or not select.select([listening], [], [], left)[0]:
            family.members()  # to know those that wipe their environment, before they are orphans
            due = time.monotonic() + GUARD_LOOKS_EVERY
        elif message := os.read(listening, MESSAGE.size):
            rank, pid = MESSAGE.unpack(message)
            if pid:
                family.tree.add_root(pid, rank)
            else:
                released.add(rank)
        else:
            return family.kill(lambda rank: rank not in released)
