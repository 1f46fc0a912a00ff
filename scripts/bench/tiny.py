"""Time steps of tiny operations, where launchers differ by a percent or two. `make bench` runs it.

The rivals take turns of some milliseconds, which is faster than a shared host's speed drifts.
"""

from __future__ import annotations

import argparse
import contextlib
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from results import Results, Round
from rivals import TINY_RIVALS, TINY_TITLE, rival_named
from workloads import WORKLOADS, run_for

TINY_WORKLOADS = ("tiny", "tiny-transformer")
TURN_SECONDS, WORKLOAD_SECONDS = 0.02, 6.0
SPIN_SECONDS = 0.005  # for the last rival's idle threads to stop


def serve() -> None:
    """Take a turn at each workload that is named on stdin, and print its steps a second."""
    steps = {name: WORKLOADS[name]() for name in TINY_WORKLOADS}
    for line in sys.stdin:
        step = steps[line.strip()]
        step()  # the caches hold a rival's data
        count, seconds = run_for(step, TURN_SECONDS)
        print(count / seconds, flush=True)


def take_turn(job: subprocess.Popen[str], workload: str) -> float:
    assert job.stdin and job.stdout
    time.sleep(SPIN_SECONDS)
    print(workload, file=job.stdin, flush=True)
    return float(job.stdout.readline())


def measure(jobs: dict[str, subprocess.Popen[str]], workload: str) -> Round:
    """A rival's rate is the first one's median, times the median of their turns' ratios."""
    for job in jobs.values():
        take_turn(job, workload)
    turns, end = [], time.monotonic() + WORKLOAD_SECONDS
    while time.monotonic() < end:
        order = random.sample(list(jobs), len(jobs))
        turns.append({rival: take_turn(jobs[rival], workload) for rival in order})
    base = TINY_RIVALS[0]
    rate = median(turn[base] for turn in turns)
    return {rival: {"rate": rate * median(t[rival] / t[base] for t in turns)} for rival in jobs}


def run_round(results: Results) -> None:
    """Each has new processes, since the layout of a process's memory moves its speed."""
    with contextlib.ExitStack() as stack:
        scratch, jobs = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        for rival in TINY_RIVALS:
            command = [*rival_named(rival)(1, scratch)[0], __file__, "--serve"]
            jobs[rival] = stack.enter_context(subprocess.Popen(command, **pipes))
            # One at a time. Starting together is a crowd, which the rivals' turns would keep going.
            take_turn(jobs[rival], TINY_WORKLOADS[0])
        for workload in TINY_WORKLOADS:
            results.add(TINY_TITLE, workload, measure(jobs, workload))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the results; rounds that it holds are skipped")
    parser.add_argument("--rounds", type=int, default=7, help="in all")
    given = parser.parse_args()
    results = Results(given.output)
    while results.count(TINY_TITLE, TINY_WORKLOADS[-1], list(TINY_RIVALS)) < given.rounds:
        run_round(results)


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["--serve"] else main()
