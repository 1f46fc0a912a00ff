"""What `check` and `doctor` say of a job that queued for CPUs. Pure."""

from collections.abc import Iterable

from ..policy.crowding import WORTH_TELLING, describe_crowd
from ..policy.state import LOADER
from ..text import duration_text
from .samples import Inside, Window

LEAST_REPORTED_SECONDS = 1.0


def crowd_remarks(processes: Iterable[Inside]) -> list[str]:
    trainers = [each for each in processes if each.kind != LOADER]
    troubles = dict.fromkeys(each.spin_trouble for each in trainers if each.spin_trouble)
    remarks = [f"idle threads would go on spinning in a crowd: {why}" for why in troubles]
    crowded = [
        e
        for e in trainers
        if (e.crowded or 0) >= max(WORTH_TELLING, LEAST_REPORTED_SECONDS / (e.age or 1))
    ]
    if crowded:
        queued = max(each.queued for each in crowded)
        threads = max(size for each in crowded for size in [1, *each.pools.values()])
        jobs = max(each.jobs or max(2, len(crowded)) for each in crowded)
        cpus = len(set().union(*(each.cpus for each in crowded)))
        remarks.append(f"the job {describe_crowd(queued, jobs, cpus, threads)}")
    if (slept := max((each.slept for each in trainers), default=0)) >= LEAST_REPORTED_SECONDS:
        remarks.append(f"in a crowd, its idle threads stopped spinning for {duration_text(slept)}")
    return remarks


def window_remarks(window: Window) -> list[str]:
    """For a job that is seen only from outside, by its threads' times."""
    share = max((thread.queued for thread in window.threads), default=0)
    if window.inside or share < WORTH_TELLING or not window.mask:
        return crowd_remarks(window.inside.values())
    everyones = sum(window.cpus[cpu].busy for cpu in window.mask & window.cpus.keys())
    each = sum(thread.running for thread in window.threads) / len(window.working)
    jobs = round(everyones / max(each, 0.01))
    threads = len(window.busy) // len(window.working)
    return [f"the job {describe_crowd(share, jobs, len(window.mask), threads)}"]
