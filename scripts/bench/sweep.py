"""Time a sweep of whole programs against its rivals, and its cost. `make bench-sweep` runs it."""

from __future__ import annotations

import argparse
import os
import random
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from ratios import median_and_range
from real import FOLDER, PROGRAMS

EIGHT = [
    *("clustering", "dask_arrays", "grid_search", "jpeg_classifier", "language_model"),
    *("lightgbm_regression", "optuna_search", "xgboost_classifier"),
]
CPUS = sorted(os.sched_getaffinity(0))
SWEEP = [sys.executable, "-m", "cpuenv", "sweep", "-q", "jobs"]
PINNED = f"OMP_NUM_THREADS=1 taskset -c {{= $_ = ({','.join(map(str, CPUS))})[slot() - 1] =}}"
OURS = "cpuenv sweep"
RIVALS = {
    OURS: SWEEP,
    "a plain loop": ["sh", "-e", "jobs"],
    "xargs -P": ["xargs", "-a", "jobs", "-d", "\n", "-n1", f"-P{len(CPUS)}", "sh", "-c"],
    "GNU parallel": ["parallel", f"-j{len(CPUS)}", "-a", "jobs", f"{PINNED} sh -c {{}}"],
}


def seconds_for(command: list[str], lines: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "jobs").write_text("\n".join(lines) + "\n")
        started = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - started


def whole_programs(rounds: int, programs: list[str]) -> None:
    if not shutil.which("parallel"):
        raise SystemExit("GNU parallel is not installed")
    lines = [shlex.join([sys.executable, str(FOLDER / f"{name}.py")]) for name in programs]
    times: dict[str, list[float]] = {name: [] for name in RIVALS}
    for _ in range(rounds):
        for name in random.sample(list(RIVALS), len(RIVALS)):
            times[name].append(seconds_for(RIVALS[name], lines))
            print(f"{name}: {times[name][-1]:.1f} s", file=sys.stderr, flush=True)
    for name, seconds in times.items():
        ratio = median_and_range(theirs / ours for theirs, ours in zip(seconds, times[OURS]))
        print(f"{name:16}{median_and_range(seconds, 0)} s; the sweep against it: {ratio}")


def cost(count: int = 10_000) -> float:
    """Return the milliseconds for each command."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "jobs").write_text("true\n" * count)
        started, sizes = time.perf_counter(), []
        with psutil.Popen(SWEEP, cwd=folder, stdout=subprocess.DEVNULL) as job:
            while job.poll() is None:
                sizes.append(job.memory_info().rss / 1e6)
                time.sleep(0.1)
        each = (time.perf_counter() - started) / count * 1e3
    early, late = sizes[len(sizes) // 10], sizes[-len(sizes) // 10]
    print(f"{count:,} commands of `true`: {each:.1f} ms each, status {job.returncode}")
    print(f"{early:.1f} MB after a tenth, {late:.1f} after nine, and {max(sizes):.1f} at most")
    return each


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=EIGHT)
    given = parser.parse_args()
    print(f"A command takes {median_and_range((cost() for _ in range(3)), 1)} ms")
    if given.rounds:
        whole_programs(given.rounds, given.programs)


if __name__ == "__main__":
    main()
