"""The search for ranks that wait for each other at every step. Pure, like steps.search.

The schedule depends on the step number alone. So all ranks try the same kind of placement at the
same step without talking, on any number of machines, and a rank that ends leaves nobody waiting.
"""

from __future__ import annotations

from collections.abc import Callable
from statistics import fmean, median

from ..policy.places import Placement, Places

WARM_UP_STEPS, SLOT_STEPS, SLOTS, ROUNDS = 4, 5, 10, 4
CYCLE_STEPS = SLOT_STEPS * SLOTS * ROUNDS
CLEARLY_SLOWER, WORTH_A_SWITCH, SHIFT = 1.4, 1.03, 1.25


class Lockstep:
    def __init__(self, places: Callable[[], Places], current: Placement) -> None:
        self.find_places, self.places = places, places()
        self.first = self.best = self.current = current
        self.step, self.gain = -WARM_UP_STEPS, 1.0
        self.has_chosen = self.is_settled = self.is_disturbed = False
        self.slot: list[float] = []
        self.usual: list[float] = []  # each slot's mean, in a cycle that tries nothing
        self.level, self.cycles_to_rest, self.rest = 0.0, 0, 1
        self.plan_cycle()

    def plan_cycle(self) -> None:
        rungs = self.places.rungs()
        fewer = [rungs[min(n, len(rungs) - 1)] for n in range(1, 5)]
        self.schedule = [self.best, *fewer, *self.places.named()[1:]]
        if self.best != self.places.start:
            self.schedule[5] = self.places.start  # its own is the first of `fewer` too
        self.times: dict[Placement, list[float]] = {}
        self.dropped: set[Placement] = set()
        self.is_trial, self.holder = True, self.best

    def after_step(self, seconds: float) -> None:
        self.step += 1
        self.slot.append(seconds)
        if self.step % SLOT_STEPS == 0:
            if self.step > 0:
                self.end_slot()
            self.slot = []
            self.start_slot()
        elif self.is_trial and self.step > 0 and self.is_clear_loser():
            is_smaller = self.current.threads < self.best.threads
            self.dropped.update(
                each
                for each in self.schedule
                if each == self.current or (is_smaller and each.threads < self.current.threads)
            )
            self.current, self.is_trial = self.best, False

    def seconds_of(self, placement: Placement) -> float:
        return median(self.times.get(placement) or [float("inf")])

    def is_clear_loser(self) -> bool:
        is_slow = len(self.slot) > 1 and min(self.slot) > CLEARLY_SLOWER * self.seconds_of(
            self.best
        )
        return is_slow and self.current != self.best

    def end_slot(self) -> None:
        mean = fmean(self.slot[1:])  # the first step paid for the switch
        if self.is_settled:
            self.usual.append(mean)
        elif self.is_trial:
            self.times.setdefault(self.current, []).append(mean)
            fastest = min(self.times, key=self.seconds_of)
            is_worth_it = WORTH_A_SWITCH * self.seconds_of(fastest) < self.seconds_of(self.holder)
            self.best = fastest if is_worth_it else self.holder
            self.has_chosen = self.step >= SLOT_STEPS * SLOTS
        if self.step % CYCLE_STEPS == 0:
            self.end_cycle()

    def end_cycle(self) -> None:
        if not self.is_settled:
            self.level, self.is_settled = self.seconds_of(self.best), True
            if self.first in self.times:
                self.gain = self.seconds_of(self.first) / self.level
            self.cycles_to_rest = self.rest = 2 * self.rest if self.best == self.holder else 1
            return
        has_shifted = not 1 / SHIFT < median(self.usual) / self.level < SHIFT
        self.usual, self.cycles_to_rest = [], self.cycles_to_rest - 1
        if self.is_disturbed or (has_shifted and self.cycles_to_rest <= 0):
            self.is_settled = self.is_disturbed = False
            self.places = self.find_places()
            self.plan_cycle()

    def start_slot(self) -> None:
        wanted = self.schedule[self.step // SLOT_STEPS % SLOTS]
        self.is_trial = not self.is_settled and wanted not in self.dropped
        self.current = wanted if self.is_trial else self.best
