"""Tell a gain from noise. Scores are compared as logarithms, so that gains are ratios."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, variance

# Student's t for a two-sided 99% interval, by degrees of freedom. scipy is too much for one table.
T_99 = (63.66, 9.93, 5.84, 4.60, 4.03, 3.71, 3.50, 3.36, 3.25, 3.17, 3.11, 3.06, 3.01, 2.98, 2.95)
LEAST_GAIN = 1.02
ASSUMED_NOISE = 0.03


@dataclass(frozen=True)
class Gain:
    ratio: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        return self.low > 1 and self.ratio >= LEAST_GAIN


def level(scores: Iterable[float]) -> float:
    return fmean(map(math.log, scores))


def noise(groups: Iterable[Sequence[float]]) -> float:
    """The pooled relative scatter of repeated runs, starting from one assumed observation."""
    repeated = [list(map(math.log, group)) for group in groups if len(group) > 1]
    means = map(fmean, repeated)  # `variance` works in fractions, which is slow
    squares = ASSUMED_NOISE**2 + sum((x - m) ** 2 for m, logs in zip(means, repeated) for x in logs)
    return math.sqrt(squares / (1 + sum(len(logs) - 1 for logs in repeated)))


def gain(scores: Sequence[float], baseline: Sequence[float]) -> Gain:
    """Welch's interval, which allows the two plans to scatter differently."""
    sides = [list(map(math.log, side)) for side in (scores, baseline)]
    difference = fmean(sides[0]) - fmean(sides[1])
    shares = [max(variance(side), 1e-12) / len(side) for side in sides]
    freedom = sum(shares) ** 2 / sum(s**2 / (len(side) - 1) for s, side in zip(shares, sides))
    margin = T_99[max(1, min(int(freedom + 1e-9), len(T_99))) - 1] * math.sqrt(sum(shares))
    low, high = (math.exp(min(difference + sign * margin, 700)) for sign in (-1, 1))
    return Gain(math.exp(difference), low, high)
