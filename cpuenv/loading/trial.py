"""Have a new worker fetch some batches again, and compare. Its batches are never used."""

from __future__ import annotations

import time
from collections import deque
from typing import NamedTuple

from torch._utils import ExceptionWrapper

from .indices import Task
from .link import HOLDS_OWN_OBJECTS, Order, Reply
from .worker import Request, Worker

FEWEST_BATCHES, MOST_BATCHES, SAMPLING_SECONDS = 2, 16, 0.4
DIFFERS = "a batch differs when a new worker fetches it"
CHANGES = "it changes as it is read, so a batch differs when it is fetched twice"
STALLS = "a new worker stalled"


class Verdict(NamedTuple):
    objection: str | None = None
    is_about_data: bool = False


class Trial:
    """The worker starts before those batches are first fetched, so a stale copy shows.

    At the end it fetches the first of them once more, which shows a dataset that reading changes.
    """

    def __init__(self, worker: Worker, may_share_objects: bool) -> None:
        self.worker, self.may_share_objects = worker, may_share_objects
        self.began = self.heard = time.perf_counter()
        self.chosen = self.sent = 0
        self.first: tuple[Task, bytes] | None = None
        self.checks: deque[tuple[Request, bytes, str]] = deque()
        self.is_complete = False
        self.verdict: Verdict | None = None

    def choose(self, task: Task) -> None:
        """Call this before a task is fetched."""
        if task.trial is not self and not self.has_enough():
            task.trial, self.chosen = self, self.chosen + 1

    def has_enough(self) -> bool:
        """Quick batches get more steps in which to show that the loop changes the dataset."""
        is_long_enough = time.perf_counter() > self.began + SAMPLING_SECONDS
        return self.chosen >= (FEWEST_BATCHES if is_long_enough else MOST_BATCHES)

    def check(self, task: Task, reply: Reply | None) -> None:
        """Call this once a chosen task has been fetched, or has failed to be."""
        if reply is None or isinstance(reply.batch, ExceptionWrapper):
            self.chosen -= 1
        elif reply.digest is None:
            self.verdict = Verdict("its batch cannot be pickled")
        else:
            self.first = self.first or (task, reply.digest)
            self.ask(task, reply.digest, DIFFERS)
            self.sent += 1

    def complete(self, fewest: int) -> None:
        if self.first and self.sent >= fewest and not self.is_complete:
            self.is_complete = True
            self.ask(*self.first, CHANGES)

    def ask(self, task: Task, digest: bytes, objection: str) -> None:
        if not self.checks:
            self.heard = time.perf_counter()
        request = self.worker.ask(Order(task.packed, task.seed, False, False), 0)
        self.checks.append((request, digest, objection))

    def result(self, patience: float, wait: float = 0) -> Verdict | None:
        """The verdict, if there is one within `wait` seconds."""
        if self.sent == self.chosen and self.has_enough():
            self.complete(FEWEST_BATCHES)
        deadline = time.perf_counter() + wait
        while self.checks and not self.verdict:
            request, digest, objection = self.checks[0]
            if (reply := request.reply(max(0, deadline - time.perf_counter()))) is None:
                return Verdict(STALLS) if time.perf_counter() > self.heard + patience else None
            self.checks.popleft()
            self.heard = time.perf_counter()
            is_harmless = reply.trouble == HOLDS_OWN_OBJECTS and self.may_share_objects
            if reply.digest is None:
                self.verdict = Verdict(reply.trouble)
            elif reply.trouble and not is_harmless:
                self.verdict = Verdict(reply.trouble, is_about_data=True)
            elif reply.digest != digest:
                self.verdict = Verdict(objection, is_about_data=True)
        return self.verdict or (Verdict() if self.is_complete else None)
