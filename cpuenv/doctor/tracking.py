"""Keep a record of each process of a job, for the table of `cpuenv check`."""

import os
import time
from dataclasses import dataclass, field, replace

from ..job.ranks import find_launch
from ..policy.handoff import VARIABLE
from ..system import procfs
from .processes import command_of, cpuenvs_arguments
from .samples import Inside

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

    def before_ending(self) -> None:
        """The processes will not report as they are killed, so look at their masks from outside."""
        for pid, seen in self.reported.items():
            self.reported[pid] = replace(seen, cpus=procfs.cpus_of(pid) or seen.cpus)
        now = time.monotonic()
        self.unreached = {  # the others may not have come as far as the hook
            pid
            for pid in self.unreached & self.silent.keys()
            if now - self.silent[pid].since > START_UP_SECONDS
        }

    def finish(self) -> None:
        for pid in self.reported:
            self.silent.pop(pid, None)
        self.unreached &= self.silent.keys()
