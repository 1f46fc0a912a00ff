"""This process's steps, from the best of the sources that it has."""

from __future__ import annotations

import _thread
import atexit
import os
import time
from io import FileIO

from ..errors import tolerate
from ..hints import TYPE_CHECKING, Any
from ..policy.handoff import RATE_FILE
from .turns import Turns

if TYPE_CHECKING:
    from .timeline import Timeline

SOURCES = ("nothing", "loader", "training", "watch")  # the last that is seen wins
RATE_SECONDS = 0.25
PATIENCE = 20  # steps of others, after which one of the same kind takes over
FEW_STEPS = 10  # a look at a few batches, before the model is built, does not end the start-up


class Counter:
    def __init__(self) -> None:
        self.listeners: dict[str, Any] = {}  # each has `restart`, `after_step` and `pause`
        self.turns = Turns()
        self.timeline: Timeline | None = None  # under `check` and `doctor`
        self.after_fork()
        atexit.register(self.pause, is_exit=True)

    def after_fork(self) -> None:
        self.rank, self.maker, self.thread = 0, 0, 0
        self.pid, self.rate_file = os.getpid(), os.environ.get(RATE_FILE)
        if self.timeline:
            self.timeline.begin_process()
        self.start_over()

    def start_over(self) -> None:
        self.steps = self.passed_over = 0
        self.seconds = self.waiting = self.waited = 0.0
        self.began = time.perf_counter()
        self.last: float | None = None
        self.told = 0, 0.0
        for listener in self.listeners.values():
            listener.restart()

    def is_stepping_thread(self) -> bool:
        return self.thread in (0, _thread.get_ident())

    def wait(self, seconds: float) -> None:
        """A loader took this long to give a batch."""
        if self.is_stepping_thread():
            self.waited += seconds

    def wait_for_ranks(self, seconds: float) -> None:
        if self.timeline and self.is_stepping_thread():
            self.timeline.blocked += seconds

    def step(self, source: str, maker: int = 0, seconds: float | None = None) -> None:
        """`maker` tells one optimizer from another. A step without `seconds` began at the last."""
        rank, thread, now = SOURCES.index(source), _thread.get_ident(), time.perf_counter()
        if rank != self.rank or maker != self.maker or thread != self.thread:
            self.passed_over += rank == self.rank
            if rank > self.rank:
                if self.timeline and self.steps < FEW_STEPS:
                    self.timeline.begin_loop(has_stepped=source != "loader")
                self.start_over()
            elif self.passed_over < PATIENCE:
                return
            self.rank, self.maker, self.thread, self.last = rank, maker, thread, None
        last, self.last, self.passed_over = self.last, now, 0
        waited, self.waited = self.waited, 0.0
        if seconds is None and last is not None:
            seconds = now - last
        if seconds is None:
            return
        self.steps, self.seconds = self.steps + 1, self.seconds + seconds
        self.waiting += min(waited, seconds)
        if self.rate_file and self.seconds - self.told[1] > RATE_SECONDS:
            self.tell_tune()
        for name, listener in list(self.listeners.items()):
            try:
                listener.after_step(seconds)
            except Exception:
                with tolerate(Exception, f"{name} has stopped"):
                    raise
                del self.listeners[name]

    def fix_thread_count(self, why: str) -> None:
        if tuning := self.listeners.get("tuning"):
            tuning.fix_count(why)

    def tell_tune(self) -> None:
        steps, seconds = self.steps - self.told[0], self.seconds - self.told[1]
        if self.rate_file and steps:
            self.told = self.steps, self.seconds
            with tolerate(OSError), FileIO(self.rate_file, "a") as file:
                rate = {"pid": self.pid, "source": self.rank, "steps": steps, "seconds": seconds}
                file.write(f"{rate!r}\n".encode())

    def pause(self, is_exit: bool = False) -> None:
        self.tell_tune()
        for listener in list(self.listeners.values()):
            listener.pause(is_exit)
