"""How crowded this process has been, and the line in which a job says so as it ends."""

from __future__ import annotations

import os

from ..errors import say, tolerate
from ..hints import Runtime
from ..policy.crowding import Crowding, describe_crowd
from ..policy.handoff import NO
from ..system import procfs

SHORTEST_LIFE = 50.0


def crowded_share(runtime: Runtime) -> float | None:
    """The share of its life in which it queued for CPUs."""
    age, monitor = procfs.age(), runtime.monitor
    if monitor and not monitor.trouble:
        seconds: float | None = monitor.crowding.seconds
    else:
        from ..system.loads import queued_seconds

        seconds = max(queued_seconds().values(), default=None)
    return None if seconds is None or age is None else min(1.0, seconds / max(age, procfs.TICK))


def jobs_in_crowd(runtime: Runtime, crowding: Crowding) -> int:
    """A trainer's own loader workers are no other job."""
    return 1 if runtime.has_loaders else crowding.jobs


def tell_once(runtime: Runtime, crowding: Crowding) -> None:
    plan, share = runtime.plan, crowded_share(runtime) or 0
    if not plan or plan.is_quiet or os.environ.get("CPUENV_QUIET", "").lower() not in ("", *NO):
        return
    # The job's processes share nothing else by which to agree on who speaks.
    job = plan.job or os.getpgrp()
    mark = f"{os.environ.get('TMPDIR') or '/tmp'}/cpuenv-crowded-{os.getuid()}-{job}"
    try:
        if share > 0.5 and crowding.seconds / share > SHORTEST_LIFE:
            with tolerate(FileExistsError):
                os.close(os.open(mark, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
                jobs, cpus = jobs_in_crowd(runtime, crowding), len(procfs.mask_of(0))
                say(f"this job {describe_crowd(share, jobs, cpus)}")
    finally:
        if job == os.getpid():
            with tolerate(OSError):
                os.unlink(mark)
