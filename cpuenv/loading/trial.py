"""Have a new worker fetch some batches again, and compare. Its batches are never used."""

from __future__ import annotations

import time
from collections import deque
from typing import NamedTuple

from torch._utils import ExceptionWrapper

from ..errors import attempt
from .digest import Digest
from .indices import Task
from .link import HOLDS_OWN_OBJECTS, Order, Reply, last_line
from .worker import Request, Worker

# Quick batches get more steps in which to show that the loop changes the dataset.
FEWEST_BATCHES, MOST_BATCHES, SAMPLING_SECONDS = 2, 16, 0.3
DIFFERS = "a batch differs when a new worker fetches it"
CHANGES = "it changes as it is read, so a batch differs when it is fetched twice"
STALLS = "a new worker stalled"


class Verdict(NamedTuple):
    objection: str | None = None
    is_about_data: bool = False


def digest_of(reply: Reply) -> bytes | None:
    with attempt(Exception):
        return Digest(reply.batch).value
    return None


class Trial:
    """The worker starts before the trainer gets those batches, so a stale copy shows.

    At the end it fetches the first of them once more, which shows a dataset that reading changes.
    """

    def __init__(self, worker: Worker, may_share_objects: bool) -> None:
        self.worker, self.may_share_objects = worker, may_share_objects
        self.began = self.heard = time.perf_counter()
        self.batches, self.loading = 0, 0.0
        self.first: tuple[Task, bytes] | None = None
        self.checks: deque[tuple[Request, bytes, str]] = deque()
        self.is_complete = False
        self.verdict: Verdict | None = None

    def add(self, task: Task, reply: Reply) -> None:
        """Take a batch that the trainer is about to get."""
        if self.is_complete or self.verdict or isinstance(reply.batch, ExceptionWrapper):
            return
        if (digest := digest_of(reply)) is None:
            self.verdict = Verdict("its batch cannot be pickled")
            return
        self.first = self.first or (task, digest)
        self.ask(task, digest, DIFFERS)
        self.batches, self.loading = self.batches + 1, self.loading + reply.loading
        seconds = max(self.loading, time.perf_counter() - self.began)
        self.complete(FEWEST_BATCHES if seconds > SAMPLING_SECONDS else MOST_BATCHES)

    def complete(self, fewest: int) -> None:
        """Ask for the first batch again, if there have been that many."""
        if self.first and self.batches >= fewest and not self.is_complete:
            self.is_complete = True
            self.ask(*self.first, CHANGES)

    def ask(self, task: Task, digest: bytes, objection: str) -> None:
        if not self.checks:
            self.heard = time.perf_counter()
        request = self.worker.ask(Order(task.packed, task.seed, wants_draws=False), 0)
        self.checks.append((request, digest, objection))

    def result(self, patience: float, wait: float = 0) -> Verdict | None:
        """The verdict, if there is one within `wait` seconds."""
        deadline = time.perf_counter() + wait
        while self.checks and not self.verdict:
            request, digest, objection = self.checks[0]
            if (reply := request.reply(max(0, deadline - time.perf_counter()))) is None:
                return Verdict(STALLS) if time.perf_counter() > self.heard + patience else None
            self.checks.popleft()
            self.heard = time.perf_counter()
            self.verdict = self.judge(reply, digest, objection)
        return self.verdict or (Verdict() if self.is_complete else None)

    def judge(self, reply: Reply, digest: bytes, objection: str) -> Verdict | None:
        if isinstance(reply.batch, ExceptionWrapper):
            return Verdict(f"a worker failed ({last_line(reply.batch)})")
        if reply.trouble:
            return Verdict(reply.trouble)
        if reply.hazard and not (reply.hazard == HOLDS_OWN_OBJECTS and self.may_share_objects):
            return Verdict(reply.hazard, is_about_data=True)
        return None if digest_of(reply) == digest else Verdict(objection, is_about_data=True)
