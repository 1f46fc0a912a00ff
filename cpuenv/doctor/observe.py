"""Observe a job that is running, or a command from its start to its end."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..errors import Failure, say
from ..job.program import inspect_program, locate
from ..launcher.start import Job
from ..policy.handoff import DIAGNOSING
from ..system.tree import is_alive, require_process
from ..text import counted
from .crowds import window_remarks
from .inside import Reports
from .sampler import Sampler
from .samples import Inside, Window

if TYPE_CHECKING:
    from ..launcher.supervise import Supervisor  # needs POSIX signals

COULD_NOT_LOOK = 2
SHORTEST_WINDOW = 0.2
MOST_RATES = 16
LONGEST_START_UP = GRACE = 30.0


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
    return window, remarks + remarks_on(window)


def observe_command(
    command: Sequence[str], stdout: int | None, seconds: float | None
) -> tuple[Window, list[str], Supervisor]:
    """With `seconds`, the job is ended after that time."""
    require_process(os.getpid(), COULD_NOT_LOOK)
    from ..launcher.supervise import Supervisor

    try:
        job = Job(None, inspect_program(locate(command[0])), command)
    except Failure as error:
        raise Failure(str(error), COULD_NOT_LOOK) from None
    told: set[int] = set()

    def has_ended(pause: float) -> bool:
        reports.read()
        for pid in {pid for pid, each in sampler.processes.items() if each.is_stuck} - told:
            told.add(pid)
            say(f"pid {pid} seems to hang; Ctrl-C ends the job and gives the report")
        return supervisor.wait(pause)

    with Reports() as reports:
        starts = job.starts({**reports.variables(), DIAGNOSING: "1"}, stdout)
        with Supervisor(starts, grace=GRACE if seconds else math.inf) as supervisor:
            sampler = Sampler(next(iter(supervisor.running)))
            if is_cut_short := sampler.follow(has_ended, seconds or math.inf):
                supervisor.stop()
                supervisor.status = 0
        reports.read()
    outcome = f"the command ended with status {supervisor.status}"
    outcome = f"the command was ended after {seconds:g} s" if is_cut_short else outcome
    window, start_up = training_window(sampler, reports.latest)
    if window is None or window.seconds < SHORTEST_WINDOW:
        supervisor.pass_on_ctrl_c()
        raise Failure(f"{outcome} before it could be measured", COULD_NOT_LOOK)
    remarks = [f"{outcome}; its first {start_up:.1f} s are left out as start-up"]
    return window, remarks + remarks_on(window), supervisor


def training_window(sampler: Sampler, inside: dict[int, Inside]) -> tuple[Window | None, float]:
    """Imports and model loading would read as faults, so keep to the steps where those are seen."""
    first, last = sampler.snapshots[0].time, sampler.snapshots[-1].time
    start, end = first + min(LONGEST_START_UP, (last - first) / 2), math.inf
    spans = [(each.began, each.last or 0) for each in inside.values() if each.steps]
    if spans and (span := (min(a for a, _ in spans), max(b for _, b in spans)))[1] - span[0] > 1:
        start, end = span[0] + min(1, (span[1] - span[0]) / 4), span[1]
    window = sampler.window(start, end, is_running=False)
    return window and dataclasses.replace(window, inside=inside), start - first


def remarks_on(window: Window) -> list[str]:
    remarks = []
    if hidden := sum(p.settings is None and bool(p.command) for p in window.processes.values()):
        remarks.append(
            f"this report is partial: the variables of {counted(hidden, 'process')} are unknown."
            " Those of another user cannot be read, nor their libraries, memory and I/O, and"
            " a process that renames itself erases them"
        )
    stepping = [each for each in window.inside.values() if each.seconds]
    remarks += [
        f"pid {each.pid} took {each.steps / each.seconds:,.1f} steps/s, and waited for data"
        f" {each.waiting / each.seconds:.0%} of the time"
        for each in stepping[:MOST_RATES]
    ]
    if not (window.working or stepping):
        remarks.append("the job was idle: it waits for something outside itself")
    remarks += window_remarks(window)
    return remarks
