"""Under `check` and `doctor`, each Python process appends its status to a file now and then.

OpenMP's count can be read only from the thread that it belongs to. So the main thread reports, in
the handler of SIGURG, which does nothing to a process without one. A helper thread triggers that.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys
import time

from ..errors import warn_once
from ..policy.handoff import REPORTS, read_handoff
from ..steps.counter import COUNTER
from .state import STATE
from .status import share_of, status

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

# Code in which libraries are half loaded, or pools half resized.
UNSETTLED = ("<frozen importlib", os.path.dirname(__file__))
FROM_THE_COUNTER = ("steps", "seconds", "waiting", "blocked", "began", "last", "loader_workers")
SIGNALS = sys.modules["_signal"]  # `signal` takes longer to load than the hook may run
# These wait in calls that Python restarts after a signal. Another library's call might fail.
PATIENT = {"multiprocessing", "multiprocess", "threading", "selectors", "subprocess", "queue"}
SHORTEST_PAUSE, LONGEST_PAUSE, WORK_PER_COST = 0.2, 2.0, 200


def report(with_pools: bool = True, **more: object) -> None:
    if STATE.report is None:
        return
    try:
        handoff, role = read_handoff(os.environ), STATE.role
        facts = {
            **status(with_pools),
            **{name: getattr(COUNTER, name) for name in FROM_THE_COUNTER},
            "at": time.monotonic(),
            "listens": SIGNALS.getsignal(SIGNALS.SIGURG) == REMINDER.answer,
            "share": share_of(handoff),
            "parent": os.getppid(),
            "kind": role[1][0] if role and role[0] == os.getpid() else "",
            "plan": handoff.changed(seats="").encode() if handoff else "",
        }
        line = f"{ {**facts, **more}!r}\n".encode()
    except Exception as error:
        return warn_once("cannot report this process's status", error)
    try:
        descriptor = os.open(os.environ[REPORTS], os.O_WRONLY | os.O_APPEND)
    except (OSError, KeyError):  # the command that asked has ended, or we are another user now
        return
    try:
        os.write(descriptor, line)
    except OSError:
        pass
    os.close(descriptor)


class Reminder:
    """Prompts the main thread when it has worked for a while, or has just stopped working."""

    def start(self) -> None:
        self.main = _thread.get_ident()
        self.reported_at = self.cost = 0.0  # by the main thread's CPU clock
        report(with_pools=False)
        # The job's signals must keep going to its own threads.
        mask = SIGNALS.pthread_sigmask(SIGNALS.SIG_BLOCK, SIGNALS.valid_signals())
        try:
            _thread.start_new_thread(self.run, (time.pthread_getcpuclockid(self.main), time.sleep))
        except RuntimeError as error:
            warn_once("cannot report this process's status before it ends", error)
        SIGNALS.pthread_sigmask(SIGNALS.SIG_SETMASK, mask)

    def run(self, clock: int, sleep: Callable[[float], None]) -> None:
        STATE.reminder, started, used = _thread.get_native_id(), time.monotonic(), 0.0
        while True:
            sleep(min(LONGEST_PAUSE, max(SHORTEST_PAUSE, (time.monotonic() - started) / 4)))
            if STATE.report is None or SIGNALS.getsignal(SIGNALS.SIGURG) != self.answer:
                return
            earlier, used = used, time.clock_gettime(clock)
            work = used - self.reported_at
            if work > (self.cost / 4 if used == earlier else WORK_PER_COST * self.cost):
                self.prompt()

    def prompt(self) -> None:
        frame = sys._current_frames().get(self.main)
        if frame and str(frame.f_globals.get("__name__")).partition(".")[0] in PATIENT:
            SIGNALS.pthread_kill(self.main, SIGNALS.SIGURG)
        elif sys.version_info >= (3, 10):  # noqa: UP036 (the hook runs in Python 3.8)
            _thread.interrupt_main(SIGNALS.SIGURG)  # runs the handler, and interrupts no call

    def answer(self, number: int, frame: FrameType | None) -> None:
        while frame and not frame.f_code.co_filename.startswith(UNSETTLED):
            frame = frame.f_back
        if frame is None:
            started = time.thread_time()
            report()
            self.reported_at = time.thread_time()
            self.cost = self.reported_at - started


REMINDER = Reminder()


def start() -> None:
    STATE.report = report
    SIGNALS.signal(SIGNALS.SIGURG, REMINDER.answer)
    atexit.register(report)
    os.register_at_fork(after_in_child=REMINDER.start)
    REMINDER.start()
