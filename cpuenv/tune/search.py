"""Race candidates against the best so far, then confirm the winner in fresh runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from . import statistics
from .candidates import Candidate, Space
from .statistics import Gain

MOST_RACE_RUNS = 3
# The interval is looked at only after these numbers of pairs: each look is a chance to be fooled.
# Each number comes with the least gain that is worth going on for.
LOOKS = {4: statistics.LEAST_GAIN, 8: 1.1, 24: math.inf}
FEWEST_PAIRS = 3
PLAY_OFF_RUNS, PLAY_OFF_GAIN = 40, 1.06


@dataclass(frozen=True)
class Trial:
    seconds: float
    score: float | None = None
    failure: str | None = None
    """Without a score or a failure, the budget cut it short."""
    peak_bytes: int = 0
    output: str = ""
    """Its last lines, of both streams."""
    stdout: str | None = None
    """Only of a run that came to its own end."""


class Runner(Protocol):
    def seconds_left(self) -> float: ...
    def run(self, candidate: Candidate, limit: float) -> Trial: ...


class DefaultFailed(Exception):
    def __init__(self, trial: Trial) -> None:
        self.trial = trial


class OutOfTime(Exception):
    pass


class Search:
    def __init__(self, space: Space, runner: Runner, progress: Callable[[Candidate], None]) -> None:
        self.space, self.runner, self.progress = space, runner, progress
        self.default = self.best = space.default
        self.trials: list[tuple[Candidate, Trial]] = []
        self.usual_seconds = math.inf
        self.gain: Gain | None = None
        self.ran_out_of_time = self.has_tried_all = False
        self.affordable = 0
        self.bare: Trial | None = None  # the command without cpuenv, which is no candidate

    @property
    def winner(self) -> Candidate | None:
        return self.best if self.gain and self.gain.is_clear else None

    @property
    def reserve(self) -> int:
        """The runs to keep for confirming. A short budget goes to comparing first."""
        pairs = min(min(LOOKS), (self.affordable - 1) // 2)
        return 2 * pairs if pairs >= FEWEST_PAIRS else 0

    @property
    def has_compared(self) -> bool:
        return any(each is not self.default for each, _ in self.trials)

    def run(self, after_the_first: Callable[[], object] = lambda: None) -> None:
        self.attempt(self.default)
        after_the_first()
        self.affordable = int(self.runner.seconds_left() / self.usual_seconds)
        try:
            if self.affordable > 2 * FEWEST_PAIRS + 2:
                self.attempt(self.default)
                del self.default.scores[0]  # the first run filled the caches for all the others
            for axis in self.space.axes():
                found = (self.space.candidate(options) for options in axis(self.best))
                self.race([each for each in dict.fromkeys(found) if each and each is not self.best])
            self.has_tried_all = True
            self.play_off()
        except OutOfTime:
            self.ran_out_of_time = not self.has_tried_all
            self.best = self.leader([self.best, *self.space.known.values()])
        if self.best is not self.default:
            self.confirm()

    def attempt(self, candidate: Candidate, keep: int = 0) -> float | None:
        """Run one trial, and leave time for `keep` more."""
        is_first = not self.trials
        room = self.runner.seconds_left() - (0 if is_first else keep * self.usual_seconds)
        if not is_first and room < 0.5 * self.usual_seconds:
            raise OutOfTime
        self.progress(candidate)
        patience = 3 * self.usual_seconds + 2
        trial = self.runner.run(candidate, min(room, patience))
        if trial.score is None and trial.failure is None:
            if not is_first and room < patience:
                raise OutOfTime
            why = (
                "did not end or give a running score within the budget"
                if is_first
                else "hung or was far too slow"
            )
            trial = Trial(
                trial.seconds,
                failure=f"{why}, and was stopped after {trial.seconds:.1f} s",
                output=trial.output,
            )
        self.trials.append((candidate, trial))
        candidate.peak_bytes = max(candidate.peak_bytes, trial.peak_bytes)
        if trial.score is None:
            candidate.failure = trial.failure
            if candidate is self.default:
                raise DefaultFailed(trial)
        else:
            candidate.scores.append(trial.score)
            if candidate is self.default:
                self.usual_seconds = trial.seconds
        return trial.score

    def margin(self, one: Candidate, other: Candidate) -> float:
        """One standard error of the difference between their levels."""
        scatter = statistics.noise(each.scores for each in self.space.known.values())
        return scatter * math.sqrt(1 / len(one.scores) + 1 / len(other.scores))

    def lead(self, one: Candidate, other: Candidate) -> float:
        return statistics.level(one.scores) - statistics.level(other.scores)

    def leader(self, field: list[Candidate]) -> Candidate:
        sound = [each for each in field if each.scores and not each.failure]
        return max(sound, key=lambda each: statistics.level(each.scores), default=self.default)

    def race(self, challengers: list[Candidate]) -> None:
        """Run all once. Then rerun, in turn with the holder, only those that might beat it."""
        reserve = self.reserve
        for candidate in challengers:
            if not candidate.scores and not candidate.failure:
                self.attempt(candidate, reserve)
        for runs in range(2, MOST_RACE_RUNS + 1):
            top = self.leader([self.best, *challengers])
            challengers = [
                each
                for each in challengers
                if not each.failure
                and self.lead(each, self.best) > math.log(statistics.LEAST_GAIN)
                and self.lead(top, each) <= 2 * self.margin(top, each)
            ]
            if not challengers or (
                challengers == [top] and self.lead(top, self.best) > 4 * self.margin(top, self.best)
            ):
                break
            challengers = sorted(challengers, key=lambda each: self.lead(top, each))[:2]
            for candidate in self.best, *challengers:
                if len(candidate.scores) < runs and not candidate.failure:
                    self.attempt(candidate, reserve)
        if self.best.failure:
            self.best = self.leader(list(self.space.known.values()))
        top = self.leader([self.best, *challengers])
        if self.lead(top, self.best) > max(
            math.log(statistics.LEAST_GAIN), self.margin(top, self.best)
        ):
            self.best = top

    def play_off(self) -> None:
        """In heavy noise, a race can pass over the best. Spend what is left on the contenders."""
        everyone = [each for each in self.space.known.values() if each.scores]
        for _ in range(PLAY_OFF_RUNS):
            top = self.leader(everyone)

            def hope(each: Candidate, top: Candidate = top) -> float:
                return self.lead(each, top) + 2 * self.margin(each, top)

            rival = max(
                (e for e in everyone if e is not top and not e.failure), key=hope, default=top
            )
            if rival is top or hope(rival) < math.log(PLAY_OFF_GAIN):
                break
            self.attempt(min(top, rival, key=lambda each: len(each.scores)), 2 * self.reserve)
        top = self.leader(everyone)
        if self.lead(top, self.best) > math.log(statistics.LEAST_GAIN):
            self.best = top

    def confirm(self) -> None:
        """The runs that picked the best flatter it, so only fresh ones may show a gain."""
        fresh: dict[Candidate, list[float]] = {self.default: [], self.best: []}
        try:
            for pair in range(1, max(LOOKS) + 1):
                for candidate in list(fresh)[:: 1 if pair % 2 else -1]:  # ABBA cancels a drift
                    score = self.attempt(candidate)
                    if score is None:
                        self.gain, self.best = None, self.leader(list(self.space.known.values()))
                        return self.confirm() if self.best is not self.default else None
                    fresh[candidate].append(score)
                if pair in LOOKS:
                    self.gain = statistics.gain(fresh[self.best], fresh[self.default])
                    if self.gain.is_clear or self.gain.ratio < LOOKS[pair]:
                        return
        except OutOfTime:
            if min(map(len, fresh.values())) >= FEWEST_PAIRS:
                self.gain = statistics.gain(fresh[self.best], fresh[self.default])
            self.ran_out_of_time |= self.winner is None  # a clear gain needs no more time
