"""Find the fewest workers that keep a trainer fed, from the times of its batches. Pure.

The times say how many workers would keep up. That count is tried first, and then its neighbours,
since storage and shared CPUs can make more workers useless.
"""

from __future__ import annotations

import math
from operator import add
from typing import NamedTuple

WINDOW_SECONDS, SETTLED_SECONDS, GLANCE_SECONDS = 1.0, 2.0, 0.3
HEADROOM, MORE, FEWER = 1.15, 1.4, 0.67
AS_FAST, CLEARLY_SLOWER = 1.05, 1.5
STARVED, SHIFT = 0.04, 0.12  # shares of the time spent waiting
RECEIVING = 0.2  # up to this share may be the cost of taking batches that are ready
FIRST_REST_SECONDS = 4.0


class Batch(NamedTuple):
    """Seconds that were spent on one batch, or on several in all."""

    waiting: float = 0.0
    using: float = 0.0
    """The trainer's time until it asked for the next."""
    loading: float = 0.0
    """In its worker, less the time that this queued for a CPU."""
    loading_cpu: float = 0.0
    trainer_cpu: float = 0.0
    batches: int = 1

    def plus(self, other: Batch) -> Batch:
        return Batch(*map(add, self, other))

    @property
    def seconds(self) -> float:
        return max(self.waiting + self.using, 1e-9)

    @property
    def each(self) -> float:
        return self.seconds / self.batches

    @property
    def wait(self) -> float:
        return self.waiting / self.seconds


class Search:
    def __init__(self, workers: int, cpus: float) -> None:
        self.current, self.cpus = workers, cpus
        self.first_wait: float | None = None
        self.results: dict[int, Batch] = {}
        self.is_settled = False
        self.rest, self.rested = FIRST_REST_SECONDS, 0.0
        self.begin(workers)

    def begin(self, workers: int) -> None:
        """New workers start with a pause, and then a burst of the batches that they have ready."""
        self.current, self.to_skip = workers, max(1, 2 * workers)
        self.window, self.skipped = Batch(batches=0), Batch(batches=0)

    def end_epoch(self) -> None:
        """From here on, starting workers is a cost that each epoch has."""
        self.to_skip = 0

    def add(self, batch: Batch) -> bool:
        """Return whether it is time to `decide`."""
        if self.to_skip:
            self.to_skip, self.skipped = self.to_skip - 1, self.skipped.plus(batch)
            return self.is_far_off(self.skipped)
        self.window = self.window.plus(batch)
        if self.is_settled:
            return (
                self.window.seconds >= SETTLED_SECONDS and self.window.batches >= 2 * self.current
            )
        fastest = min((each.each for each in self.results.values()), default=math.inf)
        is_loser = self.window.each > CLEARLY_SLOWER * fastest or self.is_far_off(self.window)
        if self.window.batches < max(2, self.current * (1 if is_loser else 2)):
            return False
        return self.window.seconds >= (GLANCE_SECONDS if is_loser else WINDOW_SECONDS)

    def is_far_off(self, seen: Batch) -> bool:
        """The script's own count needs no careful timing if it is several times too high or low."""
        if self.results or self.first_wait is not None or seen.batches < (4 if self.current else 2):
            return False
        return not self.current / 4 <= self.enough(seen) <= 4 * self.current + 2

    def enough(self, seen: Batch) -> int:
        """The workers that would keep up with the trainer, or would fill the CPUs."""
        pace = max(seen.using, (seen.loading_cpu + seen.trainer_cpu) / self.cpus, 1e-9)
        return max(1, round(HEADROOM * seen.loading / pace + 0.25))

    def decide(self, fewest: int, most: int) -> None:
        seen = self.window if self.window.batches else self.skipped
        if self.first_wait is None:
            self.first_wait = seen.wait
        if self.is_settled and not self.has_shifted(seen, most):
            self.window = Batch(batches=0)
            return
        if self.window.batches:
            self.results[self.current] = seen
        allowed = {n: each for n, each in self.results.items() if fewest <= n <= max(fewest, most)}
        best, wishes = self.current, [self.enough(seen)]
        if allowed:
            fastest = min(each.each for each in allowed.values())
            best = min(n for n, each in allowed.items() if each.each <= AS_FAST * fastest)
            wishes = self.wishes(best, allowed[best])
        untried = [n for n in (max(fewest, min(most, n)) for n in wishes) if n not in self.results]
        self.is_settled = bool(allowed) and not untried
        following = untried[0] if untried else max(fewest, min(most, best))
        if following != self.current:
            self.begin(following)
        self.window = Batch(batches=0)

    def wishes(self, best: int, seen: Batch) -> list[int]:
        enough, is_starved = self.enough(seen), seen.wait > STARVED
        has_cpus = seen.loading_cpu + seen.trainer_cpu < 0.85 * self.cpus * seen.seconds
        is_near = any(n and abs(n - enough) <= 0.1 * enough for n in self.results)
        wishes = [enough] * (not is_near and (is_starved or enough < best))
        may_gain = best < enough or seen.wait > RECEIVING
        if is_starved and may_gain and has_cpus and max(self.results) <= best:
            wishes.append(math.ceil(MORE * best) or 1)
        if best and (best <= 3 or is_starved or enough < best):
            wishes.append(min(best - 1, math.ceil(FEWER * best)))
        return wishes

    def has_shifted(self, seen: Batch, most: int) -> bool:
        """Start over if so, but ever more seldom: each search costs some time."""
        self.rested += seen.seconds
        usual = self.results.get(self.current, seen)
        has_changed = seen.wait > usual.wait + SHIFT or 2 * self.enough(seen) < self.enough(usual)
        if self.current <= most and not (has_changed and self.rested > self.rest):
            return False
        self.results, self.rest, self.rested = {}, 2 * self.rest, 0.0
        return True
