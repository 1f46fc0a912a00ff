"""Time --num-workers auto against fixed counts. `make bench-feed` runs it. It uses no GPU."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

JOB = [sys.executable, "-W", "ignore", str(Path(__file__).with_name("fed.py"))]
RUN = [sys.executable, "-m", "cpuenv", "run", "-q"]
LOADERS = ("jpeg", "latency", "tiny", "cpu-model")


def measure(flags: str, *arguments: object) -> tuple[dict[str, float], str]:
    command = [*RUN, *flags.split(), *JOB, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return json.loads(done.stdout), done.stderr


def against_fixed(loader: str, counts: list[int], seconds: float) -> None:
    """A fixed count is timed without its start, and `auto` with its start and its search."""
    fixed = {count: measure("", loader, count, seconds / 10)[0]["late"] for count in counts}
    print(f"{loader}, steps/s:", ", ".join(f"{n}: {rate:.1f}" for n, rate in fixed.items()))
    for first in 0, 32:
        rates, said = measure("--num-workers auto", loader, first, seconds)
        best = max(fixed, key=fixed.__getitem__)
        again = measure("", loader, best, seconds / 10)[0]["late"]  # the best of many is flattered
        settled = re.findall(r"settled on (\d+)", said)
        print(
            f"  from {first}: {rates['whole']:.1f} steps/s, {rates['whole'] / again:.2f} of {best}"
            f" workers ({again:.1f}), {rates['whole'] / fixed[counts[0]]:.1f} times {counts[0]};"
            f" settled on {', then '.join(settled) or 'nothing'}",
            flush=True,
        )


def delays(seconds: float) -> None:
    """How long the step takes beside busy workers."""
    for name, (flags, workers, *scheduling) in {
        "no workers": ("", 0),
        "2 workers": ("", 2),
        "8 workers": ("", 8),
        **{f"8 workers, {kind}": ("", 8, kind) for kind in ("nice", "batch", "idle")},
        "8 workers, a spare CPU": ("--loaders 1", 8),
    }.items():
        rates = measure(flags, "jpeg", workers, seconds / 10, *scheduling)[0]
        print(
            f"{name:24}{rates['step_ms']:6.1f} ms a step {rates['late']:6.1f} steps/s", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = [*LOADERS, "delays"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--counts", nargs="+", type=int, default=[0, 1, 2, 3, 4, 8, 12, 16, 24, 32])
    parser.add_argument("--seconds", type=float, default=60)
    given = parser.parse_args()
    for part in given.parts:
        if part == "delays":
            delays(given.seconds)
        else:
            against_fixed(part, given.counts, given.seconds)


if __name__ == "__main__":
    main()
