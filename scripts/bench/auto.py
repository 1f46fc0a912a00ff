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

from ratios import median_and_range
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
Figures = dict[str, float]


def work(name: str, log: str) -> None:
    """Run for ever, and write a line for each step."""
    import torch

    # A model that has learnt its one batch makes denormals, which slow Intel's chips severalfold.
    torch.set_flush_denormal(True)
    step = WORKLOADS[name]()
    with open(log, "w", buffering=1) as file:
        while True:
            print(file=file)
            step()


class Job:
    def __init__(self, name: str, flags: str, log: Path) -> None:
        words = [*CPUENV, *flags.split(), "-q", sys.executable, __file__, "--work", name, str(log)]
        self.log, self.process = log, subprocess.Popen(words, start_new_session=True)
        while not (log.exists() and log.read_text()):
            assert self.process.poll() is None, f"{name} failed"
            time.sleep(0.05)
        self.send(signal.SIGSTOP)

    def steps(self) -> int:
        return self.log.stat().st_size

    def send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


@contextlib.contextmanager
def waiting(name: str, flags: str) -> Iterator[Job]:
    """A job that is stopped at its first step, until its turn."""
    with tempfile.TemporaryDirectory() as folder:
        job = Job(name, flags, Path(folder, "log"))
        try:
            yield job
        finally:
            job.send(signal.SIGKILL)
            job.process.wait()


def rate(team: list[Job], seconds: float) -> float:
    """Let the team run, and return its steps a second. A stopped job sees one long step."""
    before = sum(job.steps() for job in team)
    for job in team:
        job.send(signal.SIGCONT)
    time.sleep(seconds)
    for job in team:
        job.send(signal.SIGSTOP)
    return (sum(job.steps() for job in team) - before) / seconds


def take_turns(jobs: list[Job], seconds: float) -> list[int]:
    """Count each job's steps, in turns of a second."""
    turns = [[rate([job], 1) for job in jobs] for _ in range(round(seconds))]
    return [round(sum(steps)) for steps in zip(*turns)]


def steps_in_turns(name: str, rivals: list[str], seconds: float) -> list[int]:
    with contextlib.ExitStack() as stack:
        return take_turns([stack.enter_context(waiting(name, f)) for f in rivals], seconds)


def neighbours(name: str) -> Figures:
    """The pair cannot take turns: its tuners would take the rivals for more neighbours."""
    rivals = ["run", "run --trainers 2 --rank 0", "run --trainers 2 --rank 1", AUTO, AUTO]
    with contextlib.ExitStack() as stack:
        alone, *told, stays, ends = (stack.enter_context(waiting(name, f)) for f in rivals)
        before = rate(told, 10)
        early, late = rate([stays, ends], 20), rate([stays, ends], 15)
        ends.send(signal.SIGKILL)
        rate([stays], 5)
        ours, theirs = take_turns([stays, alone], 10)
        usual = (before + rate(told, 10)) / 2
    return {
        "the pair's first 20 s, against --trainers 2": early / usual,
        "their next 15 s": late / usual,
        "the job that stays, against a lone one": ours / theirs,
    }


def against_fixed(name: str, seconds: float) -> Figures:
    counts = [f"run --threads {n} --cpu0 use" for n in sorted({1, len(os.sched_getaffinity(0))})]
    steps = steps_in_turns(name, [*counts, AUTO], seconds)
    return {f"{name}, against the best fixed count": steps[-1] / max(steps[:-1])}


def cost() -> Figures:
    micros = [
        min(
            float(subprocess.check_output([*CPUENV, *flags, "-q", sys.executable, "-c", COST]))
            for _ in "ab"
        )
        for flags in (["run"], AUTO.split())
    ]
    return {"microseconds added to a step": micros[1] - micros[0]}


def measure(part: str, seconds: float) -> Figures:
    if part == "neighbours":
        return neighbours("mlp")
    return cost() if part == "cost" else against_fixed(part, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--parts", nargs="+", default=["neighbours", "cost", *JOBS])
    parser.add_argument("--seconds", type=float, default=60, help="of each job, for each rival")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    if given.work:
        work(*given.work)
    for part in given.parts:
        rounds = [measure(part, given.seconds) for _ in range(given.rounds)]
        for label in rounds[0]:
            print(f"{label}: {median_and_range(each[label] for each in rounds)}", flush=True)


if __name__ == "__main__":
    main()
