"""One loader's workers, over all of its epochs: as asked, as found, or as the script allows."""

from __future__ import annotations

import math
import os
from typing import Any

from ..errors import tolerate
from ..system import procfs
from .capacity import MOST_WORKERS, BatchSize, most_workers, size_of
from .contents import Contents
from .host import LoadingHost
from .link import Reply
from .readiness import obstacle_in, obstacle_to_starting, start_method
from .search import NOTHING, Batch, Restart, Search
from .summary import Outcome

USUAL_RESTART = Restart(each=0.02, idle=0.02)  # until a worker has been seen to start
SLOWER_THAN_USUAL, LEAST_PATIENCE = 10, 5.0
SIZING_SECONDS = 2.0
IMPORTING_SECONDS = 60.0  # for a worker that is no fork


class Count:
    """It holds nothing of the job's, which must be free to drop its loader and its dataset."""

    def __init__(self, runtime: LoadingHost, loader: Any, wish: str, outcome: Outcome) -> None:
        self.runtime, self.outcome, self.scripts = runtime, outcome, loader.num_workers
        self.wish, self.is_auto = wish, wish == "auto"
        self.wanted = self.scripts if self.is_auto else int(wish)
        plan = runtime.plan
        cpus = len((plan and plan.slice.cpus) or procfs.mask_of(0)) or os.cpu_count() or 1
        self.cpus = min(cpus, (plan and plan.limit) or cpus)
        self.search = Search(self.scripts, self.cpus) if self.is_auto else None
        # Its workers keep a dataset from being changed in place, and within its `timeout`.
        self.fewest = self.scripts if loader.timeout else min(1, self.scripts)
        self.most = MOST_WORKERS
        self.prefetch, self.persists = loader.prefetch_factor or 2, loader.persistent_workers
        self.is_fork = start_method(loader) == "fork"
        self.batch, self.sized_at = BatchSize(), -math.inf
        self.slowest = 0.0  # the longest that a batch has taken to load, or a worker to start
        self.is_left_to_torch = self.has_passed = False
        self.trials = 0
        self.read_here = 0  # the batches that the trainer has fetched itself
        self.note_restart(USUAL_RESTART)

    def inspect(self, loader: Any) -> None:
        """Before a dataset's first batch. What this rules out keeps torch's seeds too."""
        self.is_left_to_torch = True  # also if it cannot be examined
        why = obstacle_in(Contents(loader.dataset, loader.collate_fn), self.scripts, self.is_auto)
        if not (why or self.scripts) and self.wish != "0":
            why = obstacle_to_starting(loader)
        self.is_left_to_torch, self.has_passed, self.read_here = bool(why), False, 0
        if why:
            self.stay(why)

    @property
    def may_change(self) -> bool:
        return bool(self.search) or self.wanted != self.scripts

    @property
    def is_settled(self) -> bool:
        return not self.search or self.search.is_settled

    def stay(self, why: str) -> None:
        """Go back to the script's own count, for good."""
        if self.may_change:
            self.outcome.stay(why)
        self.wanted, self.search = self.scripts, None

    def limit(self, most: int, why: str) -> None:
        if most <= self.scripts:
            return self.stay(why)
        self.most, self.wanted = most, min(self.wanted, most)
        self.outcome.limit(most, why)
        self.choose_again()

    def patience(self, is_starting: bool) -> float:
        """Seconds after which a worker that gives nothing is taken to have stalled."""
        importing = IMPORTING_SECONDS if is_starting and not self.is_fork else 0
        return LEAST_PATIENCE + SLOWER_THAN_USUAL * self.slowest + importing

    def note_restart(self, restart: Restart | None) -> None:
        if restart:
            self.slowest = max(self.slowest, restart.idle + restart.cpu)
            if self.search and not self.persists:
                self.search.restart = restart

    def note_batch(self, reply: Reply, now: float) -> None:
        if reply.loading > self.slowest:
            self.slowest = reply.loading
        if self.search and now > self.sized_at + SIZING_SECONDS:
            self.sized_at = now
            with tolerate(Exception):
                self.batch = size_of(reply.batch)

    def add(self, times: Batch, workers: int | None, epoch: Batch, length: float) -> None:
        """Take the times of some batches. `epoch` has all so far, of `length` batches if known."""
        if workers is not None:
            self.outcome.add(times, workers)
        search, counter = self.search, self.runtime.steps
        if search is None or self.is_tuners_turn():
            return
        if counter and not search.is_settled:  # --threads auto waits its turn
            counter.turns.hold_threads(2 * times.batches + 1)
        search.note_progress(epoch.batches, length)
        if workers == search.current and search.add(times):
            seconds_left = (length - epoch.batches) * times.each
            if seconds_left > 2 * search.restart.seconds(max(1, workers), search.cpus):
                self.decide(search)  # or a change would not pay in this epoch

    def add_epoch(self, epoch: Batch, workers: int | None) -> None:
        self.outcome.epochs += 1
        if workers is not None and epoch.batches:
            self.outcome.add(NOTHING._replace(restarting=epoch.restarting), workers)
        search = self.search
        if search and epoch.batches and not self.is_tuners_turn():  # noqa: SIM102
            if search.add_epoch(epoch, workers):
                self.decide(search)

    def is_tuners_turn(self) -> bool:
        counter = self.runtime.steps
        has_settled = self.outcome.settled is not None
        return bool(has_settled and counter and counter.turns.are_threads_on_trial)

    def decide(self, search: Search) -> None:
        if self.batch.is_on_device:
            return self.stay("its batches are already on a device")
        search.decide(self.fewest, self.room())
        self.follow(search)

    def choose_again(self) -> None:
        """After news of a limit, or of what starting workers costs."""
        if self.search and self.search.has_decided:
            self.search.choose(self.fewest, self.room())
            self.follow(self.search)

    def room(self) -> int:
        plan, workers = self.runtime.plan, self.outcome.workers
        trainers = plan.trainers if plan else 1
        room = most_workers(workers, self.batch, self.prefetch, self.is_fork, trainers)
        return min(self.most, max(room, self.scripts))  # the script's own count is always allowed

    def follow(self, search: Search) -> None:
        self.wanted = search.current
        self.outcome.follow(search.best, search.is_settled)
