"""Compare `cpuenv tune` with trying every plan, and check what `watch(tune=True)` picks."""

from __future__ import annotations

import itertools
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from cpuenv.job.program import inspect_program
from cpuenv.policy.request import OPTIONS
from cpuenv.tune.candidates import flags_for, space_for

CPUENV = [sys.executable, "-m", "cpuenv"]
HERE = Path(__file__).parent
WORKLOADS = ("numpy", "sklearn", "bn-126000x16")
FINALISTS, FINAL_ROUNDS = 3, 5
LIVE = """
import cpuenv, sys, workloads
step = workloads.WORKLOADS[sys.argv[1]]()
for _ in cpuenv.watch(range(70), tune=True):
    step()
"""


def every_plan() -> list[tuple[str, ...]]:
    space = space_for({}, inspect_program(sys.executable), spawn=False)
    axes: dict[str, list[object]] = {
        name: [None, *each.choices[1:]] for name, each in OPTIONS.items()
    }
    axes |= {"threads": [None, *range(1, len(os.sched_getaffinity(0)) + 1)], "loaders": [None, 1]}
    for values in itertools.product(*axes.values()):
        space.candidate({name: value for name, value in zip(axes, values) if value is not None})
    return [tuple(flags_for(candidate.options)) for candidate in space.known.values()]


def rate(flags: tuple[str, ...], job: list[str]) -> float:
    return float(subprocess.check_output([*CPUENV, "run", "-q", *flags, "--", *job]).split()[0])


def compare(workload: str) -> None:
    job, started = [sys.executable, str(HERE / "workloads.py"), workload], time.monotonic()
    tune = [*CPUENV, "tune", "-q", "--json", "--metric", r"(\S+) steps/s", "--", *job]
    result = json.loads(subprocess.run(tune, check=True, capture_output=True).stdout)
    pick, tuned = tuple(result["flags"]), time.monotonic()
    plans = every_plan()
    random.shuffle(plans)
    finalists = sorted(plans, key=lambda flags: -rate(flags, job))[:FINALISTS]
    share = (tuned - started) / (time.monotonic() - tuned)
    # The best single runs are partly luck, so the pick meets them in fresh runs.
    rates: dict[tuple[str, ...], list[float]] = {flags: [] for flags in (pick, *finalists)}
    for _ in range(FINAL_ROUNDS):
        for flags in rates:
            rates[flags].append(rate(flags, job))
    best = max(rates, key=lambda flags: median(rates[flags]))
    print(
        f"{workload}: picked [{' '.join(pick)}] in {len(result['trials'])} trials, {share:.2f} of"
        f" the time for all {len(plans)} plans; {median(rates[pick]) / median(rates[best]):.2f} of"
        f" the speed of the best, [{' '.join(best)}]",
        flush=True,
    )


def main() -> None:
    for workload in "tiny", "conv":
        live = [*CPUENV, "run", "-q", sys.executable, "-c", LIVE, workload]
        said = subprocess.run(live, cwd=HERE, check=True, capture_output=True, text=True).stderr
        print(workload, *(line for line in said.splitlines() if "settled" in line), flush=True)
    for workload in sys.argv[1:] or WORKLOADS:
        compare(workload)


if __name__ == "__main__":
    main()
