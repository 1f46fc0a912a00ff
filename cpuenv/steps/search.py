"""Find the fastest placement from a job's step times, while it runs. Pure: time is their sum.

A quick climb comes first, so that a short job gains. Duels of the best with each other candidate
then mend what noise, warm-up or a second optimum hid. Times are compared as logarithms.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Generator
from statistics import median
from typing import TYPE_CHECKING

from ..policy.places import Placement, Places

SAMPLE_SECONDS = 0.01  # shorter steps are timed in blocks
STEPS_BEFORE_DUELS = 100
CLEARLY_SLOWER, WORTH_A_SWITCH, SHIFT = math.log(1.3), math.log(1.03), math.log(1.25)
ROUNDS, TURN_SAMPLES, TURN_SECONDS = 3, 5, 0.1
NEARBY = 1.5
SHIFT_SECONDS, SHORTEST_REST, LONGEST_REST = 1.0, 1.0, 120.0
REST_PER_LOSS = 250  # looking again for no reason costs 0.4% of the time

if TYPE_CHECKING:
    Wishes = Generator[Placement, float, None]
    """Yields the placement to time next, and gets a sample of it."""


class Search:
    def __init__(self, places: Callable[[], Places], current: Placement) -> None:
        """`places` is asked anew for each look, as other jobs come and go."""
        self.find_places, self.places = places, places()
        self.first = self.best = self.current = current
        self.steps, self.seconds = 0, 0.0
        self.gain = 1.0
        """The best against the first, as last measured."""
        self.has_chosen = self.is_settled = self.is_disturbed = False
        self.has_switched, self.switch_sample = True, 0.0
        self.block_steps, self.block_seconds = 0, 0.0
        self.changes: deque[float] = deque(maxlen=200)  # from each sample to the next
        self.last_sample: float | None = None
        self.wishes = self.run()
        next(self.wishes)

    def after_step(self, seconds: float) -> None:
        self.steps, self.seconds = self.steps + 1, self.seconds + seconds
        if self.has_switched:  # this step paid for the switch
            self.has_switched, self.switch_sample = False, math.log(max(seconds, 1e-9))
            return
        self.block_steps, self.block_seconds = self.block_steps + 1, self.block_seconds + seconds
        if self.block_seconds >= SAMPLE_SECONDS:
            sample = math.log(self.block_seconds / self.block_steps)
            self.block_steps, self.block_seconds = 0, 0.0
            if self.last_sample is not None:
                self.changes.append(abs(sample - self.last_sample))
            self.last_sample = sample
            self.switch_to(self.wishes.send(sample))

    def switch_to(self, placement: Placement) -> None:
        if placement is not self.current and placement != self.current:
            self.current, self.has_switched, self.last_sample = placement, True, None

    @property
    def noise(self) -> float:
        """One sample's scatter. Medians, so that a pause for evaluation does not count."""
        return max(0.02, 1.05 * median(self.changes)) if len(self.changes) > 3 else 0.1

    def run(self) -> Wishes:
        rest = SHORTEST_REST
        while True:
            before = self.best
            yield from self.climb()
            self.has_chosen = True
            while self.steps < STEPS_BEFORE_DUELS and not self.is_disturbed:
                yield self.best
            while True:
                began, steps = self.seconds, self.steps
                yield from self.hold_duels()
                spent, steps = self.seconds - began, self.steps - steps
                # Unequal rests, and longer ones after a false alarm, keep two jobs out of step.
                rest = SHORTEST_REST if self.best != before else min(2 * rest, LONGEST_REST)
                self.is_settled = True
                jitter = self.seconds * 1e4 % 0.5  # the clock's last digits, as a random number
                yield from self.keep_watch(rest * (1 + jitter), spent, steps)
                self.is_settled, before = False, self.best
                self.places = self.find_places()
                if self.is_disturbed:
                    break
            self.is_disturbed = False

    def glance(self, placement: Placement, to_beat: float) -> Generator[Placement, float, float]:
        """Return the lesser of two samples: a pause may spoil one."""
        sample = yield placement
        if min(sample, self.switch_sample) > to_beat + CLEARLY_SLOWER:
            return sample
        return min(sample, (yield placement))

    def climb(self) -> Wishes:
        rungs, origin = self.places.rungs(), self.best
        lower = [each for each in rungs if each.threads <= origin.threads and each != origin]
        higher = [each for each in rungs[::-1] if each.threads > origin.threads]
        level = at_origin = yield from self.glance(origin, math.inf)
        for path in lower, higher:
            for placement in path if self.best == origin else ():
                seen = yield from self.glance(placement, level)
                if seen < level:
                    self.best, level = placement, seen
                elif seen > level + self.noise:
                    break
        if origin == self.first:
            self.gain = math.exp(at_origin - level)

    def hold_duels(self) -> Wishes:
        met = {self.best}

        def challenge(placement: Placement) -> Wishes:
            if placement not in met:
                met.add(placement)
                yield from self.duel(placement)

        for placement in [self.first, *self.places.named()]:
            yield from challenge(placement)
        for ratio in 1 / NEARBY, NEARBY:
            holder = None
            while holder != self.best:
                holder = self.best
                yield from challenge(self.places.near(holder, ratio))

    def duel(self, challenger: Placement) -> Wishes:
        """Take turns, so that a drift hits both, until the difference is clear or is too small."""
        held: list[float] = []
        tried: list[float] = []
        lead = error = 0.0
        for _ in range(ROUNDS):
            held.append((yield self.best))
            # Uneven batches need more samples, and so do short ones.
            each = max(SAMPLE_SECONDS, math.exp(held[-1]))
            turn = max(TURN_SAMPLES, int(TURN_SECONDS / each), min(30, int(200 * self.noise**2)))
            for _ in range(turn - 1):
                held.append((yield self.best))
            for _ in range(turn):
                tried.append((yield challenger))
                lead = median(held) - median(tried)
                doubt = 2 * self.noise / math.sqrt(len(tried))
                if min(*tried, self.switch_sample) > median(held) + max(CLEARLY_SLOWER, doubt):
                    break
            error = 1.25 * self.noise * math.sqrt(1 / len(held) + 1 / len(tried))
            # Only a second turn shows that a lead was no passing phase.
            if lead + error < WORTH_A_SWITCH or (lead > 2 * error and len(tried) > turn):
                break
        has_won = lead > max(WORTH_A_SWITCH, error)
        if challenger == self.first:
            self.gain = 1.0 if has_won else math.exp(-lead)
        elif has_won:
            self.gain *= math.exp(lead)
        self.best = challenger if has_won else self.best

    def keep_watch(self, rest: float, spent: float, steps: int) -> Wishes:
        """Return once the step time has shifted, or when another look would cost little."""
        since, usual, due = self.seconds, None, math.inf
        while self.seconds < due:
            began = self.seconds
            samples: list[float] = []
            while self.seconds < began + SHIFT_SECONDS or len(samples) < TURN_SAMPLES:
                samples.append((yield self.best))
                if self.is_disturbed:
                    return
            level = median(samples)
            if usual is None:
                usual, loss = level, max(spent - steps * math.exp(level), spent / 5)
                due = since + max(REST_PER_LOSS * loss, 2000 * math.exp(level))
            margin = max(SHIFT, 6 * self.noise / math.sqrt(len(samples)))
            if abs(level - usual) > margin and self.seconds > since + rest:
                self.is_disturbed = True
                return
