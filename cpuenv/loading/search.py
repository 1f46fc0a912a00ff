"""Find the fewest workers that keep a trainer fed, from the times of its batches. Pure.

The times say how many workers would keep up. That count is tried first, and then its neighbours,
since storage and shared CPUs can make more workers useless. Starting and stopping workers counts
against each count: long epochs get it as a share of each batch, and short ones are timed whole.
"""

from __future__ import annotations

import math
from operator import add
from typing import NamedTuple

WINDOW_SECONDS, SETTLED_SECONDS, GLANCE_SECONDS = 1.0, 2.0, 0.3
HEADROOM, MORE, FEWER = 1.15, 1.4, 0.67
NO_SLOWER, AS_FAST, CLEARLY_SLOWER = 1.01, 1.03, 1.5
STARVED, SHIFT = 0.04, 0.12  # shares of the time spent waiting
RECEIVING = 0.2  # up to this share may be the cost of taking batches that are ready
RECEIVING_SECONDS = 0.0004  # the least that a batch from a worker costs the trainer
FIRST_REST_SECONDS = 4.0
SHORT_EPOCH_SECONDS, SHORT_EPOCH_RESTARTS, SHORT_EPOCH_ROUNDS = 2.0, 5, 5


class Batch(NamedTuple):
    """Seconds that were spent on one batch, or on several in all."""

    waiting: float = 0.0
    using: float = 0.0
    """The trainer's time until it asked for the next."""
    loading: float = 0.0
    """In its worker, less the time that this queued for a CPU."""
    loading_cpu: float = 0.0
    trainer_cpu: float = 0.0
    restarting: float = 0.0
    """Starting workers, waiting for an epoch's first batch from them, and stopping them."""
    batches: int = 1

    def plus(self, other: Batch) -> Batch:
        return Batch(*map(add, self, other))

    @property
    def seconds(self) -> float:
        return max(self.waiting + self.using + self.restarting, 1e-9)

    @property
    def each(self) -> float:
        return self.seconds / self.batches

    @property
    def wait(self) -> float:
        return self.waiting / self.seconds


NOTHING = Batch(batches=0)


class Restart(NamedTuple):
    """Seconds that a worker's start and end cost."""

    each: float = 0.0
    """The trainer's own, for each worker."""
    idle: float = 0.0
    """The workers' wait before they are ready, which they spend at the same time."""
    cpu: float = 0.0
    """Each worker's computing before it is ready."""

    def seconds(self, workers: int, cpus: float) -> float:
        computing = self.cpu * max(1, workers / cpus)
        return workers and self.each * workers + self.idle + computing


class Search:
    def __init__(self, workers: int, cpus: float) -> None:
        self.scripts, self.best, self.cpus = workers, workers, cpus
        self.restart = Restart()  # in each epoch
        self.length = math.inf  # of an epoch, in batches
        self.is_short = self.is_settled = self.has_decided = False
        self.results: dict[int, Batch] = {}
        self.seen = NOTHING
        self.rest, self.rested = FIRST_REST_SECONDS, 0.0
        self.begin(workers)

    def begin(self, workers: int) -> None:
        """New workers start with a pause, and then a burst of the batches that they have ready."""
        self.current, self.to_skip = workers, max(1, 2 * workers)
        self.window = self.skipped = NOTHING

    def add(self, batch: Batch) -> bool:
        """Return whether it is time to `decide`."""
        if self.is_short:
            return False
        if self.to_skip > 0:
            self.to_skip, self.skipped = self.to_skip - batch.batches, self.skipped.plus(batch)
            return self.is_far_off(self.skipped)
        self.window = self.window.plus(batch)
        return self.is_window_full()

    def add_epoch(self, epoch: Batch, workers: int | None) -> bool:
        """Take a whole epoch, with its count if it had only one. Return whether to `decide`."""
        was_short = self.is_short
        self.set_length(epoch.batches)
        shortest = max(SHORT_EPOCH_SECONDS, SHORT_EPOCH_RESTARTS * epoch.restarting)
        fewest = SHORT_EPOCH_ROUNDS * self.current
        self.is_short = epoch.seconds < shortest or epoch.batches < fewest
        if self.is_short != was_short:
            self.window = NOTHING
        if not self.is_short:
            self.to_skip = self.current  # their first batches come at once
        elif workers == self.current:
            self.window = self.window.plus(epoch)
            return self.is_window_full()
        return False

    def note_progress(self, batches: int, length: float) -> None:
        """The present epoch has had that many batches, and its sampler has `length`."""
        if length and (self.length == math.inf or batches > 2 * self.length):
            self.set_length(length)

    def set_length(self, batches: float) -> None:
        """Times from epochs of another length, as of a first look at one batch, do not compare."""
        if not self.length / 2 <= batches <= self.length * 2:
            self.is_short = False
            if self.length < math.inf:
                self.results, self.is_settled, self.window = {}, False, NOTHING
        self.length = batches

    def is_window_full(self) -> bool:
        seen, rounds = self.window, 0 if self.is_short else self.current
        if self.is_settled:
            return seen.seconds >= SETTLED_SECONDS and seen.batches >= 2 * rounds
        fastest = min((each.each for each in self.results.values()), default=math.inf)
        is_loser = seen.each > CLEARLY_SLOWER * fastest or self.is_far_off(seen)
        if seen.batches < max(2, rounds * (1 if is_loser else 2)):
            return False
        return seen.seconds >= (GLANCE_SECONDS if is_loser else WINDOW_SECONDS)

    def is_far_off(self, seen: Batch) -> bool:
        """The script's own count needs no careful timing if it is several times too high or low."""
        if self.has_decided or self.is_short or seen.batches < (4 if self.current else 1):
            return False
        is_near = self.current / 4 <= self.enough(seen) <= 4 * self.current + 2
        return not is_near and seen.seconds >= GLANCE_SECONDS / 3

    def enough(self, seen: Batch) -> int:
        """The workers that would keep up with the trainer, or would fill the CPUs."""
        pace = max(seen.using, (seen.loading_cpu + seen.trainer_cpu) / self.cpus, 1e-9)
        steady = max(1, round(HEADROOM * seen.loading / pace + 0.25))
        if self.length == math.inf:
            return steady
        counts = range(1, int(min(steady, self.length)) + 1)
        least = min(self.expected(workers, seen) for workers in counts)
        return max(n for n in counts if self.expected(n, seen) <= least * NO_SLOWER)

    def expected(self, workers: int, seen: Batch) -> float:
        """Seconds a batch with that count, if workers did not slow each other."""
        using, loading = seen.using / seen.batches, seen.loading / seen.batches
        if not workers:
            return using + loading
        using += RECEIVING_SECONDS
        computing = (seen.loading_cpu + seen.trainer_cpu) / seen.batches / self.cpus
        if self.length == math.inf:
            return max(using, loading / workers, computing)
        rounds = math.ceil(self.length / workers)
        bound_by_trainer, bound_by_workers = loading + self.length * using, rounds * loading + using
        epoch = max(bound_by_trainer, bound_by_workers, self.length * computing)
        return (epoch + self.restart.seconds(workers, self.cpus)) / self.length

    def decide(self, fewest: int, most: int) -> None:
        seen = self.window if self.window.batches else self.skipped
        if self.is_settled and not self.has_shifted(seen, most):
            self.window = NOTHING
            return
        if self.window.batches:
            self.results[self.current] = seen if self.is_short else self.with_restarts(seen)
        self.seen, self.has_decided = seen, True
        self.choose(fewest, most)

    def with_restarts(self, seen: Batch) -> Batch:
        first_batch = seen.loading / seen.batches if self.current else 0
        restart = self.restart.seconds(self.current, self.cpus) + first_batch
        return seen._replace(restarting=restart * seen.batches / self.length)

    def choose(self, fewest: int, most: int) -> None:
        """Set `current` to the next count to try, or to the best."""
        most = max(fewest, most)
        allowed = {n: each for n, each in self.results.items() if fewest <= n <= most}
        best, seen, wishes = self.scripts, self.seen, [self.enough(self.seen)]
        if allowed:
            best = self.best_of(allowed)
            seen = allowed[best]
            wishes = self.wishes(best, seen)
        counts = (max(fewest, min(most, n)) for n in wishes)
        untried = [n for n in counts if n not in self.results and self.may_pay(n, best, seen)]
        self.best, self.is_settled = best, bool(allowed) and not untried
        following = untried[0] if untried else max(fewest, min(most, best))
        if following != self.current:
            self.begin(following)
        self.window = NOTHING

    def best_of(self, results: dict[int, Batch]) -> int:
        """The lowest count that is about as fast as any, and no slower than the script's own."""
        slowest = AS_FAST * min(each.each for each in results.values())
        if self.scripts in results:
            slowest = min(slowest, NO_SLOWER * results[self.scripts].each)
        return min(n for n, each in results.items() if each.each <= slowest)

    def wishes(self, best: int, seen: Batch) -> list[int]:
        enough, is_starved = self.enough(seen), seen.wait > STARVED
        has_cpus = seen.loading_cpu + seen.trainer_cpu < 0.85 * self.cpus * seen.seconds
        is_near = any(n and abs(n - enough) <= 0.1 * enough for n in self.results)
        wishes = [enough] * (not is_near and (is_starved or enough < best or self.is_short))
        may_gain = best < enough or seen.wait > RECEIVING
        if is_starved and may_gain and has_cpus and max(self.results) <= best:
            wishes.append(math.ceil(MORE * best) or 1)
        if best and (best <= 3 or is_starved or enough < best):
            wishes.append(min(best - 1, math.ceil(FEWER * best)))
        return wishes

    def may_pay(self, workers: int, best: int, seen: Batch) -> bool:
        """Whether a count is worth the time of trying it."""
        ratio = self.expected(workers, seen) / self.expected(best, seen)
        if workers > best:
            is_steady = best and not self.is_short  # then only a try shows if workers hold it up
            hope = seen.each / self.expected(best, seen) if is_steady else 1
            return ratio * AS_FAST < max(1, hope)
        if self.is_short:  # a try takes whole epochs
            return ratio * AS_FAST < 1 or (ratio <= 1 and 2 * workers < best)
        # Where workers slow each other, fewer would each load faster than `expected` assumes.
        return workers > 0 or ratio < AS_FAST

    def has_shifted(self, seen: Batch, most: int) -> bool:
        """Start over if so, but ever more seldom: each search costs some time."""
        self.rested += seen.seconds
        usual = self.results.get(self.current, seen)
        has_changed = seen.wait > usual.wait + SHIFT or 2 * self.enough(seen) < self.enough(usual)
        if self.current <= most and not (has_changed and self.rested > self.rest):
            return False
        self.results, self.rest, self.rested = {}, 2 * self.rest, 0.0
        return True
