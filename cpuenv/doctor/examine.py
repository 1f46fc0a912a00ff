"""Run a command, and observe it closely to its end, for `check` and `doctor`."""

import contextlib
import math
import time
from typing import NamedTuple

from ..errors import say
from ..launcher.start import Job
from ..launcher.supervise import Supervisor
from ..policy.handoff import REPORTS
from .observer import Observer
from .sampler import LEAST_PAUSE, Sampler
from .samples import Inside, Window
from .stall_rules import hanging
from .tracking import Tracked

LONGEST_START_UP = 30.0


class Examined(NamedTuple):
    tracked: Tracked
    window: Window
    start_up: float
    """The seconds before the window."""
    is_cut_short: bool
    status: int
    supervisor: Supervisor


class CloseObserver(Observer):
    """Gathers each process's status, and each thread's times."""

    variable = REPORTS
    least_pause_per_cost = 20

    def __init__(self) -> None:
        super().__init__()
        self.tracked, self.sampler = Tracked(self.reports.latest), Sampler()
        self.sampled = -math.inf
        self.hanging: set[int] = set()

    def measure(self, job: Supervisor, members: dict[int, int]) -> None:
        for pid in members.keys() - self.reports.latest.keys():
            self.tracked.look_at(pid, members[pid])
        if time.monotonic() < self.sampled + LEAST_PAUSE or job.ending:
            return
        self.sampled = time.monotonic()
        self.sampler.sample(members)
        for pid in hanging(self.sampler.stalls.found, self.sampler.processes).keys() - self.hanging:
            self.hanging.add(pid)
            say(f"pid {pid} seems to hang; Ctrl-C ends the job and gives the report")


def examine(job: Job, stdout: int | None, seconds: float | None, grace: float) -> Examined:
    """With `seconds`, the job is ended after that time."""
    with (
        contextlib.closing(CloseObserver()) as observer,
        Supervisor(job.starts(observer.variables(), stdout), grace) as running,
    ):
        deadline, is_cut_short = running.started + (seconds or math.inf), False
        while not is_cut_short and not running.wait(max(0, observer.due - time.monotonic())):
            observer.look(running)
            is_cut_short = time.monotonic() >= deadline
            observer.due = min(observer.due, deadline)
        observer.reports.read()
        status = running.status
        if is_cut_short:
            observer.tracked.before_ending()
            running.stop()
    observer.tracked.finish()
    window, start_up = training_window(observer.sampler, observer.reports.latest)
    return Examined(observer.tracked, window, start_up, is_cut_short, status, running)


def training_window(sampler: Sampler, inside: dict[int, Inside]) -> tuple[Window, float]:
    """Imports and model loading would read as faults, so keep to the steps where those are seen."""
    times = [snapshot.time for snapshot in sampler.snapshots] or [0.0]
    start, end = times[0] + min(LONGEST_START_UP, (times[-1] - times[0]) / 2), math.inf
    stepping = [each for each in inside.values() if each.steps]
    first_step = min((each.began for each in stepping), default=0.0)
    last_step = max((each.last or 0.0 for each in stepping), default=0.0)
    if last_step - first_step > 1:
        start, end = first_step + min(1, (last_step - first_step) / 4), last_step
    window = sampler.window(start, end, is_running=False, inside=inside)
    return window, start - times[0]
