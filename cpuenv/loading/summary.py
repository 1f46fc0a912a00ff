"""What became of each loader: for `status()`, for a line at the time, and for the job's end."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from ..errors import say_as
from ..text import counted
from .search import NOTHING, Batch

COSTLY_RESTARTS = 0.1  # of a loader's time
MOST_LINES = 10
RECENT_SECONDS = 60.0
BRIEF = "it has run too briefly to compare counts"


def tell(text: str) -> None:
    say_as("--num-workers", text)


class Outcome:
    def __init__(self, name: str, loader: Any, is_auto: bool, others: Sequence[Outcome]) -> None:
        self.name, self.is_auto, self.everyone = name, is_auto, others
        self.scripts: int = loader.num_workers
        self.workers = self.best = self.scripts
        self.persists = getattr(loader, "persistent_workers", False)
        self.times: dict[int, Batch] = {}  # by count
        self.objection: str | None = None  # to another count, or to a higher one
        self.settled: int | None = None  # the last count on which the search has settled
        self.told_at: float | None = None
        self.epochs = 0

    def add(self, times: Batch, workers: int) -> None:
        self.times[workers] = self.times.get(workers, NOTHING).plus(times)

    def wait(self, workers: int) -> float | None:
        """The share of the loop's time spent waiting, for workers to start and stop too."""
        times = self.times.get(workers)
        return (times.waiting + times.restarting) / times.seconds if times else None

    def stay(self, why: str) -> None:
        self.objection, self.best, self.settled = why, self.scripts, self.scripts
        self.told_at = time.monotonic()
        tell(self.unchanged())

    def limit(self, most: int, why: str) -> None:
        self.objection = f"more than {counted(most, 'worker')} would have nothing to do: {why}"
        if not self.is_auto:
            tell(f"{self.name}: {self.objection}")

    def warn(self, workers: int, why: str) -> None:
        self.objection = f"its data may not be what its own {self.scripts} would give: {why}"
        tell(f"warning: {self.name} has {counted(workers, 'worker')}, and {self.objection}")

    def follow(self, best: int, is_settled: bool) -> None:
        self.best = best
        if is_settled and best != self.settled:
            is_news = best != self.scripts or self.settled is not None
            self.settled = best
            if is_news:
                tell(f"settled on {counted(best, 'worker')} for {self.name}{self.gain(best)}")

    def gain(self, workers: int) -> str:
        if workers == self.scripts or workers not in self.times or not self.is_auto:
            return ""
        text = f"; it waits for data {self.wait(workers):.0%} of the time"
        if before := self.times.get(self.scripts):
            speed = before.each / self.times[workers].each
            text = (
                f"; the wait for data went from {self.wait(self.scripts):.0%} with {self.scripts}"
                f" to {self.wait(workers):.0%}, at {speed:.1f} times the speed"
            )
        flag = f"--num-workers {workers} or " if len(self.everyone) == 1 else ""
        return f"{text}; {flag}num_workers={workers} keeps that" if workers == self.best else text

    def restart_advice(self) -> str | None:
        times = self.times.get(self.best)
        share = times.restarting / times.seconds if times else 0
        if self.persists or self.epochs < 2 or share < COSTLY_RESTARTS:
            return None
        return (
            f"starting and stopping workers takes {share:.0%} of its time, which"
            " persistent_workers=True saves if the dataset is the same in each epoch"
        )

    def reason(self) -> str | None:
        why = self.objection
        if why is None and self.is_auto and self.best == self.scripts:
            why = "no other count is faster" if self.settled is not None else BRIEF
        return "; ".join(filter(None, [why, self.restart_advice()])) or None

    def unchanged(self) -> str:
        wait = self.wait(self.scripts)
        waiting = "" if wait is None else f", and waits for data {wait:.0%} of the time"
        return f"{self.name} stays at {counted(self.scripts, 'worker')}{waiting}: {self.reason()}"

    def last_word(self) -> str:
        has_best = self.is_auto and (self.settled is not None or self.best != self.scripts)
        count = self.best if has_best else self.workers
        if count == self.scripts and self.reason():
            return self.unchanged()
        line = f"{self.name} ends with {counted(count, 'worker')}{self.gain(count)}"
        return "; ".join(filter(None, [line, self.reason()]))

    def status(self) -> dict[str, Any]:
        wait, reason = self.wait(self.workers), self.reason()
        return {"name": self.name, "workers": self.workers, "wait": wait, "reason": reason}


def tell_summary(outcomes: Sequence[Outcome]) -> None:
    """A fixed count that has simply held needs none, nor does a line that has just been said."""
    if not any(each.is_auto or each.objection for each in outcomes):
        return
    told_at = outcomes[0].told_at
    if len(outcomes) == 1 and told_at and time.monotonic() < told_at + RECENT_SECONDS:
        return
    for outcome in outcomes[:MOST_LINES]:
        tell(outcome.last_word())
    if outcomes[MOST_LINES:]:
        tell(f"cpuenv.status() lists {counted(len(outcomes) - MOST_LINES, 'more loader')}")
