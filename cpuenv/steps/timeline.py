"""Where a process's wall time goes, for `check` and `doctor`. Times are in seconds."""

from __future__ import annotations

import gc
import itertools
import operator
import time
from collections import deque
from functools import partial

from ..hints import Any


class CollectorClock:
    """Adds up the time of garbage collections.

    Its callback is made of built-ins alone. In Python code there, a signal's handler could run,
    and the collector would drop what that raises, such as KeyboardInterrupt.
    """

    def __init__(self) -> None:
        class Ticks(map):  # type: ignore[type-arg]
            start = stop = property(next)

        signed_times = map(operator.mul, itertools.cycle((-1, 1)), iter(time.perf_counter, None))
        self.total = deque([0.0], maxlen=1)
        ticks = Ticks(self.total.append, itertools.accumulate(signed_times))
        gc.callbacks.append(partial(getattr, ticks))  # called with "start" or "stop", and a dict

    def seconds(self) -> float:
        total = self.total[0]
        return total if total >= 0 else total + time.perf_counter()  # one is under way


class Timeline:
    def __init__(self) -> None:
        self.collector = CollectorClock()
        self.begin_process()

    def begin_process(self) -> None:
        self.data = 0.0
        self.loaders: dict[object, Any] = {}  # each has its `facts`
        self.begin_loop(has_stepped=False)

    def begin_loop(self, has_stepped: bool) -> None:
        """End the start-up. `has_stepped`: the loop was first seen after one of its steps."""
        self.began, self.has_stepped, self.blocked = time.perf_counter(), has_stepped, 0.0
        self.data_before, self.gc_before = self.data, self.collector.seconds()

    def begin_wait(self) -> float:
        """Return a mark for `end_wait`. Waits may nest, and leave out collections inside them."""
        return time.perf_counter() - self.collector.seconds() - self.data

    def end_wait(self, mark: float) -> float:
        """Return the time that this adds."""
        before, self.data = self.data, time.perf_counter() - self.collector.seconds() - mark
        return self.data - before

    def facts(self, age: float, usual_step: float) -> dict[str, object]:
        in_the_loop = time.perf_counter() - self.began + usual_step * self.has_stepped
        return {
            "start_up": max(0.0, age - in_the_loop - self.data_before),
            "data": self.data,
            "gc": self.collector.seconds() - self.gc_before,
            "blocked": self.blocked,
            "loader_times": [each.facts for each in list(self.loaders.values())],
        }
