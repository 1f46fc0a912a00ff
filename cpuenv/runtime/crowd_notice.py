"""How crowded this process has been, and the line in which a job says so as it ends."""

from __future__ import annotations

import os

from ..errors import say, tolerate
from ..policy.crowding import Crowding, describe_crowd
from ..policy.handoff import NO, Handoff
from ..system import procfs
from ..system.schedstat import times_of

SHORTEST_LIFE = 50.0


def share_of_life(seconds: float | None) -> float | None:
    age = procfs.age()
    return None if seconds is None or age is None else min(1.0, seconds / max(age, procfs.TICK))


def queued_share() -> float | None:
    """The share of this process's life that its worst-off thread has spent queueing for a CPU."""
    times = [times_of(f"self/task/{tid}") for tid in procfs.thread_ids()]
    return share_of_life(max((each[1] for each in times if any(each)), default=None))


def crowded_share(crowding: Crowding | None) -> float | None:
    """The share of this process's life in which it was in a crowd: by the monitor, if it works."""
    return share_of_life(crowding.seconds) if crowding else queued_share()


def tell_once(plan: Handoff | None, crowding: Crowding, jobs: int) -> None:
    share = crowded_share(crowding) or 0
    if not plan or plan.is_quiet or os.environ.get("CPUENV_QUIET", "").lower() not in ("", *NO):
        return
    # The job's processes share nothing else by which to agree on who speaks.
    job = plan.job or os.getpgrp()
    mark = f"{os.environ.get('TMPDIR') or '/tmp'}/cpuenv-crowded-{os.getuid()}-{job}"
    try:
        if share > 0.5 and crowding.seconds / share > SHORTEST_LIFE:
            with tolerate(FileExistsError):
                os.close(os.open(mark, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
                cpus = len(procfs.mask_of(0))
                say(f"this job {describe_crowd(queued_share() or 0, jobs, cpus, plan.threads)}")
    finally:
        if job == os.getpid():
            with tolerate(OSError):
                os.unlink(mark)
