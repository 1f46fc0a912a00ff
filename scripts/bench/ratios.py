"""Ratios between rivals with their 95% intervals, and medians with their spread."""

from __future__ import annotations

import math
from collections.abc import Iterable
from statistics import fmean, median, quantiles, variance

from results import Round

FEWEST_ROUNDS = 3  # for an interval that says anything


def log_ratios(rounds: list[Round], rival: str, base: str, key: str) -> list[float]:
    shared = (runs for runs in rounds if rival in runs and base in runs)
    return [math.log(runs[rival][key] / runs[base][key]) for runs in shared]


def margin(samples: list[list[float]]) -> float:
    """Half of the interval around the mean of the samples' means, by Welch and Satterthwaite."""
    from scipy import stats  # here, since a timed job may import this file

    squared_errors = [variance(sample) / len(sample) for sample in samples]
    if not (total := sum(squared_errors)):
        return 0.0
    freedom = total**2 / sum(e**2 / (len(s) - 1) for e, s in zip(squared_errors, samples))
    return float(stats.t.ppf(0.975, freedom)) * math.sqrt(total) / len(samples)


def describe(workloads: list[list[Round]], rival: str, base: str, key: str = "rate") -> str:
    """The geometric mean over the workloads, each of which weighs the same whatever its rounds."""
    samples = [log_ratios(rounds, rival, base, key) for rounds in workloads]
    if not all(samples):
        return "not run"
    mean = fmean(map(fmean, samples))
    is_cut = {
        name: any(runs.get(name, {}).get("is_cut_off") for rounds in workloads for runs in rounds)
        for name in (rival, base)
    }
    if key == "rate" and any(is_cut.values()):
        bound = "under" if is_cut[rival] else "over"
        return "both cut off" if all(is_cut.values()) else f"{bound} {math.exp(mean):.2f}"
    if min(map(len, samples)) < FEWEST_ROUNDS:
        return f"{math.exp(mean):.2f} (too few rounds)"
    low, high = (math.exp(mean + side * margin(samples)) for side in (-1, 1))
    return f"{math.exp(mean):.2f} ({low:.2f}-{high:.2f})"


def median_and_range(values: Iterable[float], digits: int = 2) -> str:
    ordered = sorted(values)
    return f"{median(ordered):.{digits}f} ({ordered[0]:.{digits}f} to {ordered[-1]:.{digits}f})"


def median_and_quartiles(values: Iterable[float], digits: int = 1) -> str:
    """For many brief runs, whose range shows only the host's worst pause."""
    return median_and_range(quantiles(values, n=4), digits)
