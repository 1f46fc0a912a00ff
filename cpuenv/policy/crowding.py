"""When a process counts as crowded, so that its idle threads should sleep. Loads are in CPUs."""

from __future__ import annotations

from ..record import Record

CALM_PAUSE, CROWDED_PAUSE = 0.07, 0.25
# Threads that spin on shared CPUs lose them at the end of each of the scheduler's slices.
PREEMPTIONS_A_SECOND = 50
LEAST_QUEUE, QUEUE_PER_CPU = 0.25, 0.005
WAKING_PER_CPU = 0.05  # the kernel's time for a sleeping team's wake-ups passes for others' load
BUSY, NEGLIGIBLE_QUEUE = 0.1, 0.05
LEAST_OF_BUSIEST = 1 / 6  # a thread that runs less, such as a progress bar's, is in no team
SHORTEST_CROWD = 0.12  # seconds. A neighbour such as `top` is gone sooner
FEWEST_CALM_LOOKS, MOST_CALM_LOOKS, RELAPSE_SECONDS = 1, 6, 2.0
WORTH_TELLING = 0.25


class Load(Record):
    """Averages since the last look."""

    seconds: float
    running: list[float]
    """Of each of the process's threads."""
    queued: list[float]
    cpus: int
    others: float
    """What other processes took of those CPUs."""
    monitor: float = 0.0
    """What measuring took. A full team queues for that long."""

    @property
    def busy_threads(self) -> int:
        least = LEAST_OF_BUSIEST * max(self.running, default=0)
        times = zip(self.running, self.queued)
        return sum(running >= least and running + queued >= BUSY for running, queued in times)


class Crowding:
    def __init__(self) -> None:
        self.is_crowded = False
        self.team = 0  # the most threads that were busy in this crowd
        self.calm_looks, self.calm_looks_needed = 0, FEWEST_CALM_LOOKS
        self.ended = -RELAPSE_SECONDS
        self.queue_began = self.queue_seen = -RELAPSE_SECONDS
        self.seconds = self.own_seconds = self.others_seconds = 0.0  # all while it was crowded

    def look(self, load: Load, now: float) -> None:
        running, queued = sum(load.running), sum(load.queued) - load.monitor
        self.team = max(load.busy_threads, self.team * self.is_crowded)
        margin = LEAST_QUEUE + QUEUE_PER_CPU * load.cpus
        # A queue alone is no crowd: the kernel may stack new threads, and each wake-up adds to it.
        slack = LEAST_QUEUE + WAKING_PER_CPU * load.cpus if self.is_crowded else margin
        lacks_cpus = self.team + load.others > load.cpus + slack
        # Sleeping shortens the queue, so a shorter one keeps a crowd than starts one.
        longest = NEGLIGIBLE_QUEUE * (running + queued) if self.is_crowded else margin
        is_queueing = lacks_cpus and queued > longest
        if is_queueing and not self.is_crowded:
            is_queueing = self.time_the_queue(now - load.seconds, now) >= SHORTEST_CROWD
        if is_queueing:
            self.count(load)
        self.calm_looks = 0 if is_queueing else self.calm_looks + 1
        if is_queueing and not self.is_crowded:
            is_relapse = now < self.ended + RELAPSE_SECONDS
            self.calm_looks_needed = MOST_CALM_LOOKS if is_relapse else FEWEST_CALM_LOOKS
            self.is_crowded = True
        elif is_queueing:  # a crowd that has lasted is likely to pause and go on
            self.calm_looks_needed = min(MOST_CALM_LOOKS, self.calm_looks_needed + 1)
        elif self.is_crowded and self.calm_looks >= self.calm_looks_needed:
            self.is_crowded, self.ended = False, now

    def time_the_queue(self, start: float, now: float) -> float:
        """Note that threads queued since `start`. Return how long they have, without a break."""
        if start > self.queue_seen + CALM_PAUSE / 2:
            self.queue_began = start
        self.queue_seen = now
        return now - self.queue_began

    def count(self, load: Load) -> None:
        self.seconds += load.seconds
        self.own_seconds += load.seconds * sum(load.running)
        self.others_seconds += load.seconds * load.others

    @property
    def jobs(self) -> int:
        """How many jobs like this one would make the crowd that it was in."""
        return 1 + round(self.others_seconds / self.own_seconds) if self.own_seconds else 1


def describe_crowd(queued: float, jobs: int, cpus: int, threads: int) -> str:
    return f"queued for CPUs for {queued:.0%} of its wall time: {advice(jobs, cpus, threads)}"


def advice(jobs: int, cpus: int, threads: int = 2) -> str:
    """Sleeping is second best to the right count. `threads` are the largest pool's."""
    claim = (
        f"`cpuenv run --trainers {min(jobs, cpus)} --claim` in front of each job gives it CPUs of"
        " its own"
    )
    if min(jobs, cpus) >= 2:
        return claim + ", and --threads auto makes do with what is left" * (threads > 1)
    if threads > 1:
        return "fewer threads would be faster, which --threads auto finds"
    return "it has only one thread, so it needs more CPUs, or fewer processes beside it"
