"""What doctor sees of a job that is running, or of a command from its start to its end."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..errors import Failure
from ..job.program import inspect_program, locate
from ..launcher.start import Job
from ..system.tree import ProcessTree, require_process
from ..text import counted
from .crowds import window_remarks
from .diagnose import diagnose, is_a_glimpse
from .fixes import split_run
from .sampler import Sampler
from .samples import Window

if TYPE_CHECKING:
    from .examine import Examined  # needs POSIX signals

COULD_NOT_LOOK = 2
SHORTEST_WINDOW = 0.2
GRACE = 30.0


def observe_pid(pid: int, seconds: float) -> tuple[Window, list[str]]:
    """Return what was seen, and remarks about what was not."""
    require_process(pid, COULD_NOT_LOOK)
    sampler, remarks, is_running = Sampler(), [], True
    with contextlib.suppress(KeyboardInterrupt):
        is_running = sampler.follow(ProcessTree(pid), seconds)
    window = sampler.window(is_running=is_running)
    if window.seconds < min(SHORTEST_WINDOW, seconds / 2):
        raise Failure(f"process {pid} ended before it could be measured", COULD_NOT_LOOK)
    if not is_running:
        remarks.append(f"the job ended after {window.seconds:.1f} s, so this report is partial")
    return window, remarks + remarks_on(window)


def observe_command(
    command: Sequence[str], stdout: int | None, seconds: float | None
) -> tuple[Window, list[str], Examined]:
    """With `seconds`, the job is ended after that time."""
    require_process(os.getpid(), COULD_NOT_LOOK)
    from .examine import examine

    try:
        job = Job(program=inspect_program(locate(command[0])), command=command)
    except Failure as error:
        raise Failure(str(error), COULD_NOT_LOOK) from None
    seen = examine(job, stdout, seconds, GRACE if seconds else math.inf)
    window = dataclasses.replace(seen.window, run_flags=tuple(split_run(command)[0]))
    outcome = f"the command ended with status {seen.status}"
    outcome = f"the command was ended after {seconds:g} s" if seen.is_cut_short else outcome
    if window.seconds < SHORTEST_WINDOW and not (window.stepping or diagnose(window)):
        seen.supervisor.pass_on_ctrl_c()
        raise Failure(f"{outcome} before it could be measured", COULD_NOT_LOOK)
    load = (
        "that was too short to judge its use of the CPUs"
        if is_a_glimpse(window)
        else f"the loads leave out its first {seen.start_up:.1f} s"
    )
    return window, [f"{outcome}; {load}", *remarks_on(window)], seen


def remarks_on(window: Window) -> list[str]:
    remarks = []
    if hidden := sum(p.settings is None and bool(p.command) for p in window.processes.values()):
        remarks.append(
            f"this report is partial: the variables of {counted(hidden, 'process')} are unknown."
            " Those of another user cannot be read, nor their libraries, memory and I/O, and"
            " a process that renames itself erases them"
        )
    if not (window.working or window.stepping or is_a_glimpse(window)):
        remarks.append("the job was idle: it waits for something outside itself")
    remarks += window_remarks(window)
    return remarks
