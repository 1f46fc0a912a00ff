"""Run a job's trainers as children: pass on signals, and end the rest when one fails."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

from ..errors import Failure, say
from ..system import procfs
from ..system.lifetime import die_with
from .family import Family, Guard
from .signals import Signals, suffer

if TYPE_CHECKING:
    import psutil
    from typing_extensions import Self

ENDING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
HARMLESS = {signal.SIGWINCH, signal.SIGURG, signal.SIGCONT, signal.SIGTSTP}
POLL_SECONDS = 0.05
SECONDS_TO_DRAIN = 1.0  # a filter such as `> >(gzip)` ends by itself soon after its trainer


def shell_status(wait_status: int) -> int:
    code = os.waitstatus_to_exitcode(wait_status)
    return 128 - code if code < 0 else code


class Supervisor:
    """Starts one child for each of `starts`, which should exec. No child outlives it.

    With an endless `grace`, it only passes signals on, and never adds one of its own.
    """

    noun = "rank"

    def __init__(
        self,
        starts: Sequence[Callable[[], object]],
        grace: float,
        advice: str = "--grace gives it longer",
        closing: Sequence[int] = (),
    ) -> None:
        self.grace, self.advice = grace, advice
        self.status = 0
        self.ending: int | None = None  # the first signal to end the job that came from outside
        self.was_paused = self.died_of_ctrl_c = False
        self.deadline = math.inf
        self.last_signal, self.signalled_at, self.reached_the_group = 0, -math.inf, False
        # What ran when the signal came. A wrapper may end at once, and leave its trainer behind.
        self.present: dict[psutil.Process, int] = {}
        self.told: set[int] = set()
        self.left_behind: dict[int, float] = {}  # by rank, when its orphans get the signal
        self.family, self.signals = Family(), Signals()
        gate, opening = os.pipe()
        self.running: dict[int, int] = {}
        for rank, start in enumerate(starts):
            parent, pid = os.getpid(), os.fork()
            if pid == 0:
                os.close(opening)
                self.become(start, rank, parent, gate)
            self.running[pid] = rank
        self.family.leaders = list(self.running)
        for descriptor in closing:  # only the children may hold these
            os.close(descriptor)
        self.guard = Guard(self.family, closing=opening)
        self.signals.listen()
        self.started = time.monotonic()
        os.close(gate)
        os.close(opening)

    def become(
        self, start: Callable[[], object], rank: int, parent: int, gate: int | None
    ) -> NoReturn:
        status = 1
        try:
            die_with(parent)  # in case the guard is killed along with the supervisor
            if gate is not None:
                os.read(gate, 1)  # until the guard and the witness are there
            os.environ[self.family.variable] = str(rank)
            self.signals.restore_in_child()
            start()
        except Failure as error:
            say(f"error: {error}")
            status = error.status
        finally:
            os._exit(status)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.guard.close(and_kill_the_family=not self.is_over)
        self.signals.close()

    @property
    def is_over(self) -> bool:
        return not self.running and not self.left_behind

    def wait(self, seconds: float = math.inf) -> bool:
        """Look after the job for up to `seconds`. Return whether it is over."""
        end = time.monotonic() + seconds
        while not self.is_over:
            self.handle_events(end - time.monotonic())
            if time.monotonic() >= end:
                break
        return self.is_over

    def handle_events(self, seconds: float) -> None:
        """Wait up to `seconds` for a signal or a child's end, and act on it."""
        pause = min(seconds, self.deadline - time.monotonic())
        pause = max(0, min(pause, POLL_SECONDS if self.left_behind else 3600))
        self.forward_signals(pause)
        self.collect()
        self.tend_orphans()
        if time.monotonic() >= self.deadline and not self.is_over:
            self.kill()

    def stop(self, meanwhile: Callable[[], object] = lambda: None) -> None:
        """End the job, and wait until it has."""
        if not self.is_over and self.deadline == math.inf:
            self.send(signal.SIGTERM)
            self.deadline = time.monotonic() + self.grace
        while not self.wait(POLL_SECONDS / 5):
            meanwhile()

    def forward_signals(self, seconds: float) -> None:
        """Wait up to `seconds` for a signal or a child's end, and pass on the signals."""
        for number, reached_the_group in self.signals.receive(seconds).items():
            self.forward(number, reached_the_group)

    def forward(self, number: int, reached_the_group: bool) -> None:
        self.send(number, reached_the_group)
        if number in self.signals.ignored:  # as under nohup
            return
        if number in ENDING:
            self.ending = self.ending or number
        if number == signal.SIGTERM:
            self.deadline = min(self.deadline, time.monotonic() + self.grace)
        if number == signal.SIGTSTP:
            paused_at = time.monotonic()
            suffer(number)
            self.deadline += time.monotonic() - paused_at
        self.was_paused |= number == signal.SIGCONT

    def send(self, number: int, reached_the_group: bool = False) -> None:
        targets = {
            *self.running,
            *(e.pid for e in self.present if e.pid in self.told and e.is_running()),
        }
        if number not in HARMLESS and number not in self.signals.ignored and self.grace < math.inf:
            self.last_signal, self.signalled_at = number, time.monotonic()
            self.reached_the_group, self.present = reached_the_group, self.family.members()
        self.reached_the_group = reached_the_group if number in ENDING else self.reached_the_group
        for pid in targets:
            deliver(pid, number, reached_the_group)

    def collect(self) -> None:
        """Reap every child that has ended: as pid 1, we inherit all orphans."""
        ended = []
        with contextlib.suppress(ChildProcessError):
            while (child := os.wait4(-1, os.WNOHANG))[0]:
                if child[0] in self.running:
                    ended.append((self.running.pop(child[0]), child[1], child[2].ru_maxrss))
        if ended:  # the signal that ended a trainer may have reached it before us
            self.forward_signals(0)
        for rank, wait_status, most_resident in ended:
            self.after_exit(rank, wait_status, most_resident)

    def after_exit(self, rank: int, wait_status: int, most_resident: int) -> None:
        now = time.monotonic()
        is_recent = now < self.signalled_at + max(self.grace, SECONDS_TO_DRAIN) < math.inf
        if wait_status and not self.status:
            self.status = shell_status(wait_status)
            is_interrupt = os.waitstatus_to_exitcode(wait_status) == -signal.SIGINT
            self.died_of_ctrl_c = (
                is_interrupt and self.ending == signal.SIGINT and self.reached_the_group
            )
            if self.running and not self.ending and self.deadline == math.inf:
                rest = (
                    f"the others have {self.grace:g} s to end" if is_recent else "ending the others"
                )
                say(f"rank {rank} failed with status {self.status}; {rest}")
            if not is_recent and self.deadline == math.inf and self.grace < math.inf:
                self.send(signal.SIGTERM)
            self.deadline = min(self.deadline, now + self.grace)
        if self.grace < math.inf and (wait_status or (is_recent and self.last_signal in ENDING)):
            self.left_behind[rank] = now + (0 if wait_status else SECONDS_TO_DRAIN)
        else:
            self.release(rank)

    def release(self, rank: int) -> None:
        """Let what this rank has left running outlive us."""
        self.guard.release(rank)

    def tend_orphans(self) -> None:
        """Give what a signalled trainer left behind that signal, and the rest of the grace time."""
        alive = self.family.members().keys() & self.present.keys() if self.left_behind else set()
        for rank, due in list(self.left_behind.items()):
            orphans = {each.pid for each in alive if self.present[each] == rank}
            number = self.last_signal
            deaf = {pid for pid in orphans if number in (procfs.signal_set(pid, "SigIgn") or ())}
            if number == signal.SIGHUP:  # nohup's
                orphans -= deaf
            if not orphans:
                del self.left_behind[rank]
                self.release(rank)
            elif time.monotonic() >= due:
                self.deadline = min(self.deadline, time.monotonic() + self.grace)
                for pid in orphans - self.told:
                    if (stat := procfs.stat(pid)) is None or stat.parent not in orphans:
                        self.told.add(pid)
                        if pid in deaf:  # a shell's background job ignores Ctrl-C
                            deliver(pid, signal.SIGTERM, False)
                        else:
                            deliver(pid, number, self.reached_the_group)

    def kill(self) -> None:
        ranks = {*self.running.values(), *self.left_behind}
        for rank in sorted(ranks):
            late = f"{self.noun} {rank} has not ended after {self.grace:g} s"
            say(f"{late}, and is killed ({self.advice})")
        self.family.kill(ranks.__contains__)
        self.status, self.deadline = self.status or 128 + signal.SIGKILL, math.inf
        for pid in self.running:
            os.waitpid(pid, 0)
        self.running.clear()
        self.left_behind.clear()

    def pass_on_ctrl_c(self) -> None:
        """Die as the job did: a shell ends its loop only if its child dies of the SIGINT."""
        if self.died_of_ctrl_c:
            suffer(signal.SIGINT)


def deliver(pid: int, number: int, reached_the_group: bool) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if not (reached_the_group and os.getpgid(pid) == os.getpgrp()):
            os.kill(pid, number)
