"""Run a job, and keep a record of each of its processes, for `cpuenv check`."""

import math
import os
import time
from dataclasses import dataclass, field, replace

from ..job.ranks import find_launch
from ..launcher.start import Job
from ..launcher.supervise import Supervisor
from ..policy.handoff import VARIABLE
from ..system import procfs
from ..system.tree import ProcessTree
from .inside import Reports
from .processes import command_of, cpuenvs_arguments
from .samples import Inside

SHORTEST_PAUSE, LONGEST_PAUSE, PAUSE_PER_COST = 0.005, 0.5, 200
START_UP_SECONDS = 1.0


@dataclass
class Tracked:
    reported: dict[int, Inside] = field(default_factory=dict)
    silent: dict[int, Inside] = field(default_factory=dict)
    """Those that were seen only from outside."""
    names: dict[int, str] = field(default_factory=dict)
    parents: dict[int, int] = field(default_factory=dict)
    unreached: set[int] = field(default_factory=set)
    """The silent ones that are Python."""
    status: int = 0

    def look_at(self, pid: int, parent: int) -> None:
        now, command, name = time.monotonic(), command_of(pid), procfs.name_of(pid)
        self.parents.setdefault(pid, parent)
        environ = procfs.environment_at_exec(pid)
        is_witness = name == "cat" and not environ
        if command == ("",) or not name or is_witness or cpuenvs_arguments(command) is not None:
            if command != ("",) and name:
                self.silent.pop(pid, None)
            return
        self.names[pid], launch, earlier = name, find_launch(environ), self.silent.get(pid)
        try:
            is_python = os.path.basename(os.readlink(f"/proc/{pid}/exe")).startswith("python")
        except OSError:
            return
        self.silent[pid] = Inside(
            pid=pid,
            parent=self.parents[pid],
            rank=launch.rank if launch else None,
            plan=environ.get(VARIABLE, ""),
            cpus=procfs.cpus_of(pid) or (earlier.cpus if earlier else []),
            since=earlier.since if earlier else now,
            at=now,
        )
        # A fork is about to exec or to report. Until then it only looks like its parent.
        if is_python and not procfs.is_fork(pid):
            self.unreached.add(pid)
        else:
            self.unreached.discard(pid)


def track_processes(
    job: Job, stdout: int | None, seconds: float | None, grace: float
) -> tuple[Tracked, Supervisor]:
    tracked, tree = Tracked(), ProcessTree(os.getpid())
    with (
        Reports() as reports,
        Supervisor(job.starts(reports.variables(), stdout), grace) as running,
    ):
        deadline, pause = running.started + (seconds or math.inf), SHORTEST_PAUSE
        while not running.wait(max(0, min(pause, deadline - time.monotonic()))):
            started, now = time.process_time(), time.monotonic()
            members = tree.refresh()
            reports.read()
            for pid in members.keys() - reports.latest.keys():
                tracked.look_at(pid, members[pid])
            if now >= deadline:
                end_early(running, tracked, reports)
                break
            # Often at first, to catch a short job.
            age = min(LONGEST_PAUSE, (now - running.started) / 4)
            pause = max(
                SHORTEST_PAUSE, age, min(4 * age, (time.process_time() - started) * PAUSE_PER_COST)
            )
        else:
            reports.read()
            tracked.status = running.status
        tracked.reported = reports.latest
    for pid in tracked.reported:
        tracked.silent.pop(pid, None)
    tracked.unreached &= tracked.silent.keys()
    return tracked, running


def end_early(running: Supervisor, tracked: Tracked, reports: Reports) -> None:
    """The processes will not report as they are killed, so look at their masks from outside."""
    for pid, seen in reports.latest.items():
        reports.latest[pid] = replace(seen, cpus=procfs.cpus_of(pid) or seen.cpus)
    tracked.status, now = running.status, time.monotonic()
    tracked.unreached = {  # the others may not have come as far as the hook
        pid
        for pid in tracked.unreached & tracked.silent.keys()
        if now - tracked.silent[pid].since > START_UP_SECONDS
    }
    running.stop()
