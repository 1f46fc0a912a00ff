"""Under `check` and `doctor`, each Python process appends its status to a file now and then.

It does so only where the job has called into cpuenv anyway: as it imports a library, sets a count,
takes a task or a step, and ends. A signal or a thread of ours would be noticed by some jobs.
"""

from __future__ import annotations

import os
import time

from ..errors import tolerate
from ..libraries.patching import DIAGNOSIS, REPORTING, STEPS
from ..policy.handoff import DIAGNOSING, REPORTS, may_observe
from ..system import procfs
from .runtime import Runtime
from .status import reason_of, share_of, status

FROM_THE_COUNTER = ("steps", "seconds", "waiting", "blocked", "began", "last", "loader_workers")
SHORTEST_PAUSE, PAUSE_PER_COST = 0.2, 500


class Reporter:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.path, self.due = runtime, os.environ[REPORTS], 0.0

    def __call__(self, with_pools: bool = True, **more: object) -> None:
        runtime, monitor, started = self.runtime, self.runtime.monitor, time.thread_time()
        with tolerate(Exception, "cannot report this process's status"):
            facts = {
                **status(with_pools),
                **{name: getattr(runtime.counter, name) for name in FROM_THE_COUNTER},
                "at": time.monotonic(),
                "share": share_of(runtime),
                "age": procfs.age() or 0.0,
                "jobs": monitor.jobs if monitor else 0,
                "spin_trouble": monitor.why_it_cannot_work() if monitor else "",
                "parent": os.getppid(),
                "kind": runtime.state.role.kind,
                "why": reason_of(runtime),
                "plan": runtime.plan.changed(slices="").encode() if runtime.plan else "",
            }
            with tolerate(OSError):  # the command that asked has ended, or we are another user now
                descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
                try:
                    os.write(descriptor, f"{ {**facts, **more}!r}\n".encode())
                finally:
                    os.close(descriptor)
        pause = PAUSE_PER_COST * (time.thread_time() - started)
        self.due = time.monotonic() + max(SHORTEST_PAUSE, min(pause, 2))

    def after_step(self, seconds: float) -> None:
        if time.monotonic() > self.due:
            self.runtime.report()

    def restart(self) -> None:
        self.due = 0.0

    def pause(self, is_exit: bool) -> None:
        self.runtime.report()


def start_reports(runtime: Runtime) -> None:
    runtime.reporter = runtime.counter.listeners["reporting"] = Reporter(runtime)
    if may_observe(os.environ):
        runtime.imports.enable(STEPS, REPORTING, *[DIAGNOSIS] * (DIAGNOSING in os.environ))
    runtime.report(with_pools=False)
