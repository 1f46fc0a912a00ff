"""Under `check` and `doctor`, each Python process appends its status to a file when it is asked.

OpenMP's count can be read only from the thread that it belongs to. So the question is a signal,
whose handler runs in the main thread: SIGURG, which does nothing to a process without one. A job
that could notice it is asked no more, and reports only as it ends.
"""

from __future__ import annotations

import atexit
import os
import sys
import time

from ..errors import warn_once
from ..libraries.patching import around
from ..policy.handoff import REPORTS, read_handoff
from ..steps.counter import COUNTER
from .state import STATE
from .status import status

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from ..libraries.patching import Steps

# Code in which libraries are half loaded, or pools half resized.
UNSETTLED = ("<frozen importlib", os.path.dirname(__file__))
FROM_THE_COUNTER = ("steps", "seconds", "waiting", "blocked", "began", "last", "loader_workers")
SIGNALS = sys.modules["_signal"]  # `signal` takes longer to load than the hook may run
SIGNAL_SETS = (set, frozenset, list, tuple, range)
NOTICING = ("signal", "pthread_sigmask", "sigwait", "sigwaitinfo", "sigtimedwait", "pause")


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
    except Exception as error:
        return warn_once("cannot report this process's status", error)
    write({**facts, **more})


def write(facts: dict[str, object]) -> None:
    facts = {**facts, "pid": os.getpid(), "listens": STATE.listens}
    try:
        descriptor = os.open(os.environ[REPORTS], os.O_WRONLY | os.O_APPEND)
    except (OSError, KeyError):  # the command that asked has ended, or we are another user now
        return
    try:
        os.write(descriptor, f"{facts!r}\n".encode())
        if not STATE.listens:  # the asker locks the file from reading it until it has asked
            os.lockf(descriptor, os.F_LOCK, 0)
    except OSError:
        pass
    os.close(descriptor)


def when_asked(number: int, frame: FrameType | None) -> None:
    while frame and not frame.f_code.co_filename.startswith(UNSETTLED):
        frame = frame.f_back
    if frame is None:
        report()
    else:
        write({})


def before_signal_call(*arguments: Any) -> Steps:
    named = (each if isinstance(each, SIGNAL_SETS) else [each] for each in arguments)
    if STATE.listens and (not arguments or any(SIGNALS.SIGURG in each for each in named)):
        STATE.listens = False
        report()
    yield None


def start() -> None:
    STATE.report, STATE.listens = report, True
    SIGNALS.signal(SIGNALS.SIGURG, when_asked)
    for name in NOTICING:
        around(SIGNALS, name)(before_signal_call)
    atexit.register(report)
    os.register_at_fork(after_in_child=lambda: report(with_pools=False))
    report(with_pools=False)
