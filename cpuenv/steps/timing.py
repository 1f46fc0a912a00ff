"""Time the steps of a training loop: waiting for a batch against working on it."""

from __future__ import annotations

import atexit
import heapq
import os
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ..errors import say_as
from ..system import procfs
from ..text import counted, duration_text
from .counter import Counter

FIRST_REPORT_SECONDS = 30.0
STALLS_KEPT, STALL_FACTOR, SHORTEST_STALL = 3, 3, 0.01


class Watch(NamedTuple):
    """One call of `watch` in the job's code."""

    site: str
    proxy_for: Callable[[Any, Watch], Any]
    find_counter: Callable[[], Counter]  # a function, since a watched loader may be pickled
    tunes: bool = False


class FirstLoader:
    """Only the training loader's rate counts, and the job may make that anew for each epoch."""

    site, length, tunes = "", 0, False

    @classmethod
    def matches(cls, site: str, length: int, tunes: bool) -> bool:
        if not cls.site or tunes > cls.tunes:
            cls.site, cls.length, cls.tunes = site, length, tunes
        return tunes or (site == cls.site and cls.length / 2 <= length <= cls.length * 2)


class Pass:
    """One pass over a loader. It ends with the loader, or when the loop lets go of it."""

    def __init__(self, watch: Watch, length: int | None, has_run: bool = False) -> None:
        self.length, self.is_first, self.pid = length, not FirstLoader.site, os.getpid()
        self.counter = watch.find_counter()
        self.has_run = has_run  # it follows an exhausted pass, so it may well be empty
        self.is_training = FirstLoader.matches(watch.site, length or 0, watch.tunes)
        self.start_up: float | None = None
        self.first_wait = self.waiting = 0.0
        self.steps, self.is_over = 0, False
        self.stalls = [(SHORTEST_STALL, 0, "")] * STALLS_KEPT
        self.started = self.ended = time.perf_counter()
        self.arrived: float | None = None
        self.due = FIRST_REPORT_SECONDS
        UNFINISHED.add(self)

    @property
    def seconds(self) -> float:
        return self.ended - self.started

    def next_batch(self, iterator: Any) -> Any:
        if self.arrived is not None:
            self.end_step(time.perf_counter(), self.arrived)
        timeline = self.counter.timeline if self.counter.is_stepping_thread() else None
        mark = timeline.begin_wait() if timeline else 0.0
        try:
            batch = next(iterator)
        except StopIteration:
            self.finish()
            raise
        if timeline:
            timeline.end_wait(mark)
        now = time.perf_counter()
        if not self.steps:
            self.first_wait = now - self.started
            self.start_up = procfs.age() if self.is_first else None
            now = self.started = self.ended = time.perf_counter()
        self.arrived = now
        return batch

    def end_step(self, now: float, arrived: float) -> None:
        seconds, wait = now - self.ended, arrived - self.ended
        self.steps, self.ended, self.arrived = self.steps + 1, now, None
        self.waiting += wait
        if seconds > self.stalls[0][0]:
            heapq.heappushpop(self.stalls, (wait, self.steps, "waiting for data"))
            heapq.heappushpop(self.stalls, (now - arrived, self.steps, "in the loop"))
        if self.is_training:
            self.counter.waited = wait
            self.counter.step("watch", seconds=seconds)
        if now - self.started > self.due:
            tell(self.report(" so far"))
            self.due = float("inf")

    def finish(self) -> None:
        if self.is_over or self.pid != os.getpid():
            return
        self.is_over, now = True, time.perf_counter()
        if self.arrived is not None:
            # The loop left without asking again. Lightning does so after using its last batch,
            # and `break` may come before any work on it.
            usual = (self.seconds - self.waiting) / max(1, self.steps)
            if self.steps + 1 == self.length or now - self.arrived > usual / 2:
                is_late = self.steps and now - self.arrived > STALL_FACTOR * usual
                self.end_step(self.arrived + usual if is_late else now, self.arrived)
        if self.is_training:
            self.counter.pause()
        if self.steps or not self.has_run:
            tell(self.report())

    def __del__(self) -> None:
        if not sys.is_finalizing():
            self.finish()

    def report(self, so_far: str = "") -> list[str]:
        lines = []
        if self.start_up is not None:
            lines.append(
                f"start-up took {duration_text(self.start_up)}, of which"
                f" {duration_text(self.first_wait)} was the wait for the first batch"
            )
            self.start_up = None
        if not self.steps or not self.seconds:
            return [*lines, "no step was completed"]
        usual, share = self.seconds / self.steps, self.waiting / self.seconds
        digits = 1 if usual < 1 else 3
        line = f"{counted(self.steps, 'step')}{so_far} at {1 / usual:,.{digits}f} steps/s"
        if self.length:
            line += f"; an epoch takes about {duration_text(self.first_wait + usual * self.length)}"
        lines.append(line)
        lines.append(
            f"waiting for data {duration_text(self.waiting)} ({share:.0%}),"
            f" computing {duration_text(self.seconds - self.waiting)} ({1 - share:.0%})"
        )
        stalls = [
            f"{duration_text(seconds)} {place} at step {step}"
            for seconds, step, place in sorted(self.stalls, reverse=True)
            if step
            and self.steps > 1
            and seconds > STALL_FACTOR * (self.seconds - seconds) / (self.steps - 1)
        ]
        return lines + [f"longest stalls: {', '.join(stalls)}"] * bool(stalls)


def tell(lines: list[str]) -> None:
    for line in lines:
        say_as("watch", line)


UNFINISHED: weakref.WeakSet[Pass] = weakref.WeakSet()


def finish_all() -> None:
    for each in list(UNFINISHED):
        each.finish()


atexit.register(finish_all)
