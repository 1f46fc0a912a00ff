"""Observe a job that is running, or a command from its start to its end."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..errors import Failure
from ..job.program import inspect_program, locate
from ..launcher.start import Job
from ..system.tree import is_alive, require_process
from ..text import counted
from .sampler import Sampler
from .samples import Window

if TYPE_CHECKING:
    from ..launcher.supervise import Supervisor  # needs POSIX signals

COULD_NOT_LOOK = 2
SHORTEST_WINDOW = 0.2
LONGEST_START_UP = 30.0


def observe_pid(pid: int, seconds: float) -> tuple[Window, list[str]]:
    """Return what was seen, and remarks about what was not."""
    require_process(pid, COULD_NOT_LOOK)
    sampler, remarks, is_running = Sampler(pid), [], True

    def has_ended(pause: float) -> bool:
        time.sleep(pause)
        return not any(map(is_alive, sampler.tree.parents))

    with contextlib.suppress(KeyboardInterrupt):
        is_running = sampler.follow(has_ended, seconds)
    window = sampler.window(is_running=is_running)
    if window is None or window.seconds < min(SHORTEST_WINDOW, seconds / 2):
        raise Failure(f"process {pid} ended before it could be measured", COULD_NOT_LOOK)
    if not is_running:
        remarks.append(f"the job ended after {window.seconds:.1f} s, so this report is partial")
    return window, remarks + blind_spots(window)


def observe_command(
    command: Sequence[str], stdout: int | None
) -> tuple[Window, list[str], Supervisor]:
    require_process(os.getpid(), COULD_NOT_LOOK)
    from ..launcher.supervise import Supervisor

    try:
        [start] = Job(None, inspect_program(locate(command[0])), command).starts()
    except Failure as error:
        raise Failure(str(error), COULD_NOT_LOOK) from None

    def redirected() -> None:
        if stdout is not None:
            os.dup2(stdout, 1)
        start()

    with Supervisor([redirected], grace=math.inf) as supervisor:
        sampler = Sampler(next(iter(supervisor.running)))
        sampler.follow(supervisor.wait)
    # Imports and model loading would read as faults of the training.
    start_up = min(LONGEST_START_UP, (sampler.snapshots[-1].time - sampler.snapshots[0].time) / 2)
    window = sampler.window(start_up, is_running=False)
    outcome = f"the command ended with status {supervisor.status}"
    if window is None or window.seconds < SHORTEST_WINDOW:
        supervisor.pass_on_ctrl_c()
        raise Failure(f"{outcome} before it could be measured", COULD_NOT_LOOK)
    remarks = [f"{outcome}; its first {start_up:.1f} s are left out as start-up"]
    return window, remarks + blind_spots(window), supervisor


def blind_spots(window: Window) -> list[str]:
    remarks = [] if window.working else ["the job was idle: it waits for something outside itself"]
    if hidden := sum(p.settings is None and bool(p.command) for p in window.processes.values()):
        remarks.append(
            f"this report is partial: the variables, libraries, memory and I/O of"
            f" {counted(hidden, 'process')} of another user cannot be read"
        )
    return remarks
