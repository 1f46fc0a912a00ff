"""Run a command in turns without cpuenv and with it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from ..launcher.start import Job
from . import statistics
from .search import FEWEST_PAIRS, Trial
from .statistics import Gain
from .trial import WALL, Session

WHOLE_RUN_PART = 8  # a job that ends within this part of the budget is timed to its end
LOOKS = (4, 8, 16, 32)  # the numbers of pairs at which it may stop
RUNS_TO_SPARE_ONE = 10
MATTERS = 0.05


@dataclass(eq=False)
class Side:
    name: str
    job: Job
    is_bare: bool = False
    trials: list[Trial] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)

    @property
    def peak_bytes(self) -> int:
        return max((trial.peak_bytes for trial in self.trials), default=0)

    @property
    def outputs(self) -> list[str]:
        return [trial.stdout for trial in self.trials if trial.stdout is not None]


class CommandFailed(Exception):
    def __init__(self, side: Side, trial: Trial) -> None:
        self.side, self.trial = side, trial


class Comparison:
    def __init__(self, bare: Side, ours: Side, session: Session) -> None:
        self.bare, self.ours, self.session = bare, ours, session

    @property
    def runs(self) -> int:
        return len(self.bare.trials) + len(self.ours.trials)

    @property
    def speedup(self) -> float:
        return math.exp(statistics.level(self.ours.scores) - statistics.level(self.bare.scores))

    @property
    def gain(self) -> Gain | None:
        has_enough = min(len(self.ours.scores), len(self.bare.scores)) >= FEWEST_PAIRS
        return statistics.gain(self.ours.scores, self.bare.scores) if has_enough else None

    @property
    def hurts(self) -> bool:
        return self.gain is not None and self.gain.high < 1 - MATTERS

    def run(self, announce: Callable[[Side], None]) -> None:
        """It ends without scores on both sides if the budget is too small."""
        session = self.session
        announce(self.bare)
        session.whole_run_seconds = session.budget / WHOLE_RUN_PART
        if not self.attempt(self.bare, session.seconds_left() / 2):
            return
        session.whole_run_seconds = 0
        first = self.bare.trials[0].seconds
        if session.basis != WALL or session.seconds_left() > RUNS_TO_SPARE_ONE * first:
            self.bare.scores.clear()  # that run filled the caches, or had longer to warm up
        for pair in range(1, LOOKS[-1] + 1):
            for side in (self.ours, self.bare)[:: 1 if pair % 2 else -1]:  # ABBA cancels a drift
                usual = side.trials[-1].seconds if side.scores else 0
                if session.seconds_left() <= usual:
                    return
                announce(side)
                if not self.attempt(side, session.seconds_left()):
                    return
            if pair in LOOKS and (gain := self.gain) and is_decided(gain):
                return

    def attempt(self, side: Side, limit: float) -> bool:
        trial = self.session.run_job(side.job, limit, is_bare=side.is_bare)
        if trial.failure:
            if not side.is_bare:  # an earlier run may have left something in the way
                self.attempt(self.bare, self.session.seconds_left())
            raise CommandFailed(side, trial)
        if trial.score:
            side.trials.append(trial)
            side.scores.append(trial.score)
        return bool(trial.score)


def is_decided(gain: Gain) -> bool:
    is_level = gain.low > 1 - MATTERS and gain.high < 1 + MATTERS
    return is_level or gain.low > 1 + MATTERS or gain.high < 1 - MATTERS


def words_of(text: str) -> dict[tuple[int, int], str]:
    lines = enumerate(filter(None, map(str.split, text.splitlines())))
    return {(row, column): word for row, line in lines for column, word in enumerate(line)}


def changed_words(bare: list[str], ours: list[str]) -> list[tuple[str, str]] | None:
    """Compare the words on which all runs without cpuenv agree. None if there are none."""
    if len(bare) < 2 or not ours:
        return None
    first, *others = map(words_of, bare)
    stable = {at: word for at, word in first.items() if all(o.get(at) == word for o in others)}
    if not stable:
        return None
    has_one_shape = all(each.keys() == first.keys() for each in others)
    changes = []
    for seen in map(words_of, ours):
        changes += [(word, seen.get(at, "")) for at, word in stable.items() if seen.get(at) != word]
        changes += [("", seen[at]) for at in seen if has_one_shape and at not in first]
    return changes
