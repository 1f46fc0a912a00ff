"""Time --num-workers auto against fixed counts. `make bench-feed` runs it. It uses no GPU."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

from ratios import median_and_range

JOB = [sys.executable, "-W", "ignore", str(Path(__file__).with_name("fed.py"))]
RUN = [sys.executable, "-m", "cpuenv", "run", "-q"]
# For each loader, the counts that its script is given, and the fixed counts to compare with.
LOADERS = {
    "jpeg": ((0, 32), (1, 2, 3, 4, 8)),
    "latency": ((0, 32), (12, 16, 24, 32)),
    "tiny": ((0, 32), (0, 1, 2, 4)),
    "cpu-model": ((0, 32), (1, 2, 3, 4)),
    "slow-start": ((2,), (1, 2, 3, 4, 8)),
    "validation": ((4,), (1, 2, 3, 4)),
}
FIXED_SHARE = 0.2  # of auto's time, for a fixed count, which needs none to search


def measure(flags: str, *arguments: object) -> tuple[dict[str, float], str]:
    command = [*RUN, *flags.split(), *JOB, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return json.loads(done.stdout), done.stderr


def against_fixed(loader: str, seconds: float, rounds: int) -> None:
    """`auto` and the script's own count are timed whole, and the best count without its start."""

    def steady(count: int, share: float = FIXED_SHARE) -> float:
        return measure("", loader, count, seconds * share)[0]["late"]

    def whole(count: int) -> float:
        return measure("", loader, count, seconds)[0]["whole"] if count else steady(0)

    scripts, counts = LOADERS[loader]
    scan = {count: steady(count, FIXED_SHARE / 2) for count in counts}
    print(f"{loader}, steps/s:", ", ".join(f"{n}: {rate:.1f}" for n, rate in scan.items()))
    for own in scripts:
        # A script that has workers keeps one. The best of many is flattered, so it runs again.
        best = max((n for n in counts if n or not own), key=scan.__getitem__)
        of_best, of_own, chosen = [], [], []
        for _ in range(rounds):
            best_rate = steady(best)
            auto, said = measure("--num-workers auto", loader, own, seconds)
            of_best.append(auto["whole"] / best_rate)
            of_own.append(auto["whole"] / whole(own))
            chosen.append(re.findall(r"(?:ends with|stays at) (\d+)", said)[-1])
        print(
            f"  from {own}: {median_and_range(of_best)} of the best count, {best};"
            f" {median_and_range(of_own)} of its own; it chose {', '.join(chosen)}",
            flush=True,
        )


def delays(seconds: float, rounds: int) -> None:
    """How long the step takes beside busy workers."""
    cases = {
        "no workers": ("", 0),
        "2 workers": ("", 2),
        "8 workers": ("", 8),
        **{f"8 workers, {kind}": ("", 8, kind) for kind in ("nice", "batch", "idle")},
        "8 workers, a spare CPU": ("--loaders 1", 8),
    }
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name, (flags, workers, *scheduling) in cases.items():
            runs[name].append(measure(flags, "jpeg", workers, seconds / 10, *scheduling)[0])
    for name, rates in runs.items():
        step, rate = (median_and_range(run[key] for run in rates) for key in ("step_ms", "late"))
        print(f"{name:24}{step} ms a step, {rate} steps/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = [*LOADERS, "delays"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=40)
    given = parser.parse_args()
    for part in given.parts:
        if part == "delays":
            delays(given.seconds, given.rounds)
        else:
            against_fixed(part, given.seconds, given.rounds)


if __name__ == "__main__":
    main()
