"""Observe a job that we have started. `check`, `doctor`, `compare` and `tune` all do so."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from ..job.environment import path_with_hook
from ..policy.handoff import RATE_FILE
from ..system.tree import proportional_bytes
from .inside import Reports

if TYPE_CHECKING:
    from ..launcher.supervise import Supervisor  # needs POSIX signals

SHORTEST_PAUSE, USUAL_PAUSE = 0.005, 0.25
LOOKS_PER_AGE = 8  # a young job is looked at often, since it may be a short one
PAUSE_PER_COST = 500  # keeps the watching of an older one to 0.2% of a CPU


class Observer:
    """Gathers the job's step rates and its peak memory. A subclass may look closer."""

    variable = RATE_FILE
    least_pause_per_cost = 100

    def __init__(self) -> None:
        self.reports = Reports()
        self.peak_bytes = 0
        self.due = 0.0

    def close(self) -> None:
        self.reports.file.close()

    def variables(self) -> dict[str, str]:
        """Those that make a command's processes report."""
        path = path_with_hook(os.environ)
        return {self.variable: self.reports.file.name, **({"PYTHONPATH": path} if path else {})}

    def look(self, job: Supervisor) -> None:
        """Read the new reports, and measure the job's processes if that is due."""
        tree, started, now = job.family.tree, time.process_time(), time.monotonic()
        self.reports.read()
        if now >= self.due:
            self.measure(job, tree.refresh())
            cost = time.process_time() - started
            usual = max(USUAL_PAUSE, PAUSE_PER_COST * cost)
            pause = min(usual, (now - job.started) / LOOKS_PER_AGE)
            self.due = now + max(SHORTEST_PAUSE, pause, self.least_pause_per_cost * cost)

    def measure(self, job: Supervisor, members: dict[int, int]) -> None:
        self.peak_bytes = max(self.peak_bytes, proportional_bytes(members))
