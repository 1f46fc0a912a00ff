"""Supervise independent commands, which start at any time. Nothing of theirs outlives us."""

import contextlib
import os
import resource
import signal
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

from .signals import FORWARDED, suffer
from .supervise import ENDING, POLL_SECONDS, SECONDS_TO_DRAIN, Supervisor, deliver, shell_status

RESIDENT_UNIT = 1 if sys.platform == "darwin" else 1024


class Exit(NamedTuple):
    line: int
    status: int
    resident_bytes: int = 0
    """The peak of its largest process, or 0 if that is unknown."""


class BatchSupervisor(Supervisor):
    """A command's rank is its line. One that fails does not end the others."""

    noun = "line"

    def __init__(self, grace: float) -> None:
        with contextlib.suppress(ImportError):
            import ctypes  # noqa: F401 (once, and not in each child)
        super().__init__([], grace)
        self.exits: list[Exit] = []

    def add(self, line: int, start: Callable[[], object]) -> bool:
        """Start a command, unless we have been told to end."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, FORWARDED)
        try:
            self.forward_signals(0)
            if self.ending:
                return False
            parent, pid = os.getpid(), os.fork()
            if pid == 0:
                self.become(start, line, parent, gate=None)
            self.running[pid] = line
            self.family.tree.add_root(pid, line)
            self.guard.follow(line, pid)
            for number in ENDING & signal.sigpending():  # it may have come just before the fork
                deliver(pid, number, reached_the_group=False)
            return True
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            self.collect()  # any sooner, one that a blocked signal ended would pass for a success

    def after_exit(self, rank: int, wait_status: int, most_resident: int) -> None:
        status = shell_status(wait_status)
        if self.ending:
            status = status or 128 + self.ending  # Lightning exits with 0 at SIGTERM
            super().after_exit(rank, wait_status, most_resident)
        elif status:
            self.family.kill(rank.__eq__)  # its workers may hold a GPU
        # The peak counts from the fork, at which it was as large as we are.
        is_known = most_resident > 1.5 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        self.exits.append(Exit(rank, status, most_resident * RESIDENT_UNIT * is_known))

    def release(self, rank: int) -> None:
        pass

    def kill(self) -> None:
        self.exits += (Exit(line, 128 + signal.SIGKILL) for line in self.running.values())
        super().kill()

    def end_leftovers(self) -> None:
        """Give what the commands left running a moment to end, then SIGTERM, then SIGKILL."""
        for seconds, number in (SECONDS_TO_DRAIN, signal.SIGTERM), (self.grace, signal.SIGKILL):
            deadline = time.monotonic() + seconds
            while (left := self.family.members()) and time.monotonic() < deadline:
                self.handle_events(POLL_SECONDS)
                deadline = min(deadline, self.deadline)
            for process in left:
                deliver(process.pid, number, reached_the_group=False)

    def __exit__(self, *_: object) -> None:
        self.guard.close(and_kill_the_family=True)
        self.signals.close()

    def pass_on_ctrl_c(self) -> None:
        if self.ending == signal.SIGINT and self.reached_the_group:
            suffer(signal.SIGINT)
