"""Measure --threads auto: beside a neighbour, against fixed counts, and what it costs."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from workloads import BENCHMARKED, WORKLOADS

CPUENV = [sys.executable, "-m", "cpuenv"]
AUTO = "run --threads auto"
JOBS = [
    *(n for n in BENCHMARKED if n not in ("numpy", "sklearn")),
    "heavy-loader",
    "boosting",
    "tiny",
]
COST = """
import time, torch
optimizer = torch.optim.SGD([torch.zeros(1)])
for _ in range(2):
    started = time.perf_counter()
    for _ in range(100_000):
        optimizer.step()
print((time.perf_counter() - started) * 10)
"""


def work(name: str, log: str) -> None:
    """Run for ever, and write the time at which each step ends."""
    import torch

    # A model that has learnt its one batch makes denormals, which slow Intel's chips severalfold.
    torch.set_flush_denormal(True)
    step = WORKLOADS[name]()
    with open(log, "w", buffering=1) as file:
        while True:
            print(time.monotonic(), file=file)
            step()


class Job:
    def __init__(self, name: str, flags: str, log: Path) -> None:
        words = [*CPUENV, *flags.split(), "-q", sys.executable, __file__, "--work", name, str(log)]
        self.log, self.process = log, subprocess.Popen(words, start_new_session=True)
        while not (log.exists() and log.read_text()):
            assert self.process.poll() is None, f"{name} failed"
            time.sleep(0.05)
        self.started = time.monotonic()

    def rate(self, start: float, end: float) -> float:
        time.sleep(max(0, end - time.monotonic()))
        ends = [t for t in map(float, self.log.read_text().split()) if start <= t <= end]
        return (len(ends) - 1) / (ends[-1] - ends[0])

    def send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


@contextlib.contextmanager
def running(name: str, flags: str) -> Iterator[Job]:
    with tempfile.TemporaryDirectory() as folder:
        job = Job(name, flags, Path(folder, "log"))
        try:
            yield job
        finally:
            job.send(signal.SIGKILL)
            job.process.wait()


def neighbours(name: str) -> None:
    with running(name, "run") as job:
        alone = job.rate(job.started + 1, job.started + 9)
    with (
        running(name, "run --trainers 2 --rank 0") as a,
        running(name, "run --trainers 2 --rank 1") as b,
    ):
        told = sum(job.rate(b.started + 1, b.started + 11) for job in (a, b))
    with running(name, AUTO) as a:
        with running(name, AUTO) as b:
            early = sum(job.rate(b.started, b.started + 20) for job in (a, b))
            late = sum(job.rate(b.started + 20, b.started + 35) for job in (a, b))
        after = a.rate(time.monotonic() + 5, time.monotonic() + 15)
    print(f"two jobs against --trainers 2: first 20 s {early / told:.2f}, then {late / told:.2f}")
    print(f"once one has ended, the other against its speed alone: {after / alone:.2f}", flush=True)


def steps_in_turns(name: str, rivals: list[str], seconds: float) -> list[int]:
    """The rivals take turns of a second. A stopped job sees that as one long step."""
    with contextlib.ExitStack() as stack:
        jobs = {}
        for flags in rivals:
            jobs[flags] = stack.enter_context(running(name, flags))
            jobs[flags].send(signal.SIGSTOP)
        for _ in range(round(seconds)):
            for job in jobs.values():
                job.send(signal.SIGCONT)
                time.sleep(1)
                job.send(signal.SIGSTOP)
        return [len(job.log.read_text().split()) for job in jobs.values()]


def against_fixed(name: str, seconds: float) -> None:
    counts = [f"run --threads {n} --cpu0 use" for n in sorted({1, len(os.sched_getaffinity(0))})]
    steps = steps_in_turns(name, [*counts, AUTO], seconds)
    print(
        f"{name:18}{steps[-1] / max(steps[:-1]):6.2f} of the best fixed count; steps {steps}",
        flush=True,
    )


def cost() -> None:
    micros = [
        min(
            float(subprocess.check_output([*CPUENV, *flags, "-q", sys.executable, "-c", COST]))
            for _ in "ab"
        )
        for flags in (["run"], AUTO.split())
    ]
    print(f"it adds {micros[1] - micros[0]:.1f} microseconds to a step")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--parts", nargs="+", default=["neighbours", "cost", *JOBS])
    parser.add_argument("--seconds", type=float, default=60, help="of each job, for each rival")
    given = parser.parse_args()
    if given.work:
        work(*given.work)
    for part in given.parts:
        if part == "neighbours":
            neighbours("mlp")
        elif part == "cost":
            cost()
        else:
            against_fixed(part, given.seconds)


if __name__ == "__main__":
    main()
