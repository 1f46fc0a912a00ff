"""Under `check` and `doctor`, each Python process appends its status to a file now and then.

It does so only where the job has called into cpuenv anyway: as it imports a library, sets a count,
takes a task or a step, and ends. A signal or a thread of ours would be noticed by some jobs.
"""

from __future__ import annotations

import os
import sys
import time

from ..errors import tolerate
from ..hints import Any
from ..libraries.patching import REPORTING, STEPS
from ..policy.handoff import REPORTS, may_observe
from ..steps.timeline import Timeline
from ..system import heap, procfs
from .crowd_notice import queued_share
from .late_settings import LateSettings
from .runtime import Runtime
from .status import reason_of, share_of, status

FROM_THE_COUNTER = ("steps", "seconds", "waiting", "began", "last")
SHORTEST_PAUSE, LONGEST_PAUSE, PAUSE_PER_COST = 0.2, 2.0, 500
WORTH_SHARING = 64 << 20


class Reporter:
    """A report's keys are the fields of `Inside`, in doctor/samples.py."""

    def __init__(self, runtime: Runtime, timeline: Timeline) -> None:
        self.runtime, self.timeline, self.late_settings = runtime, timeline, LateSettings()
        self.path, self.pid, self.due = os.environ[REPORTS], os.getpid(), 0.0

    def __call__(self, with_pools: bool = True, **more: object) -> None:
        started = time.thread_time()
        # An OSError: the observer has ended, we are another user now, or no descriptor is left.
        with tolerate(Exception, "cannot report this process's status"), tolerate(OSError):
            facts = {**self.settings(with_pools), **self.times(), **self.memory_at_fork(), **more}
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
            try:
                os.write(descriptor, f"{facts!r}\n".encode())
            finally:
                os.close(descriptor)
        pause = PAUSE_PER_COST * (time.thread_time() - started)
        self.due = time.monotonic() + max(SHORTEST_PAUSE, min(pause, LONGEST_PAUSE))

    def settings(self, with_pools: bool) -> dict[str, Any]:
        runtime, monitor, facts = self.runtime, self.runtime.monitor, status(with_pools)
        if with_pools:
            facts["late_settings"] = self.late_settings.facts(facts["pools"])
        else:
            del facts["pools"]
        threads = sys.modules["threading"].enumerate() if "threading" in sys.modules else ()
        return {
            **facts,
            "share": share_of(runtime),
            "parent": os.getppid(),
            "kind": runtime.state.role.kind,
            "why": reason_of(runtime),
            "plan": runtime.plan.changed(slices="").encode() if runtime.plan else "",
            "spin_trouble": monitor.why_it_cannot_work() if monitor else "",
            "python_threads": [getattr(thread, "native_id", 0) for thread in threads],
            "files": procfs.open_files("self"),
        }

    def times(self) -> dict[str, object]:
        counter, monitor, age = self.runtime.counter, self.runtime.monitor, procfs.age() or 0.0
        usual_step = (counter.seconds - counter.waiting) / max(1, counter.steps)
        return {
            **{name: getattr(counter, name) for name in FROM_THE_COUNTER},
            **self.timeline.facts(age, usual_step),
            "at": time.monotonic(),
            "age": age,
            "queued": queued_share() or 0.0,
            "jobs": monitor.jobs if monitor else 0,
            "slept": monitor.slept if monitor else 0.0,
        }

    def memory_at_fork(self) -> dict[str, object]:
        is_new, self.pid = self.pid != os.getpid(), os.getpid()
        is_large = is_new and heap.resident_bytes() > WORTH_SHARING
        return {"inherited_bytes": heap.bytes_in_use()} if is_large else {}

    def after_step(self, seconds: float) -> None:
        if time.monotonic() > self.due:
            self.runtime.report()

    def restart(self) -> None:
        self.due = 0.0

    def pause(self, is_exit: bool) -> None:
        self.runtime.report()


def start_reports(runtime: Runtime) -> None:
    counter = runtime.counter
    counter.timeline = Timeline()
    runtime.reporter = counter.listeners["reporting"] = Reporter(runtime, counter.timeline)
    if may_observe(os.environ):
        runtime.imports.enable(STEPS, REPORTING)
    runtime.report(with_pools=False)
