"""Under `check` and `doctor`, each Python process appends its status to a file when it is asked.

OpenMP's count can be read only from the thread that it belongs to. So the question is a signal,
whose handler runs in the main thread: SIGURG, which does nothing to a process without one.
"""

from __future__ import annotations

import atexit
import os
import sys
import time

from ..errors import warn_once
from ..policy.handoff import REPORTS, read_handoff
from ..steps.counter import COUNTER
from .state import STATE
from .status import status

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

# Code in which libraries are half loaded, or pools half resized.
UNSETTLED = ("<frozen importlib", os.path.dirname(__file__))
FROM_THE_COUNTER = ("steps", "seconds", "waiting", "blocked", "began", "last", "loader_workers")


def report(with_pools: bool = True, **more: object) -> None:
    if STATE.report is None:
        return
    try:
        handoff, role = read_handoff(os.environ), STATE.role
        facts = {
            **status(with_pools),
            **{name: getattr(COUNTER, name) for name in FROM_THE_COUNTER},
            "at": time.monotonic(),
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


def when_asked(number: int, frame: FrameType | None) -> None:
    while frame and not frame.f_code.co_filename.startswith(UNSETTLED):
        frame = frame.f_back
    if frame is None:
        report()


def start() -> None:
    signals = sys.modules["_signal"]  # `signal` takes longer to load than the hook may run
    STATE.report = report
    signals.signal(signals.SIGURG, when_asked)
    atexit.register(report)
    os.register_at_fork(after_in_child=lambda: report(with_pools=False))
    report(with_pools=False)
