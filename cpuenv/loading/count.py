"""One loader's workers: as asked, as the search finds, or as the script allows."""

from __future__ import annotations

import os
from typing import Any

from ..errors import say_as
from ..hints import Runtime
from ..system import procfs
from ..text import counted
from .contents import Contents, tensors_in
from .readiness import most_workers, obstacle_to_starting
from .search import Batch, Search

NEED_A_WORKER = {"get_worker_info", "open", "File", "connect"}  # names in a dataset's code
TOLD: set[str] = set()


def tell(text: str) -> None:
    if text not in TOLD:
        TOLD.add(text)
        say_as("--num-workers", text)


class Count:
    def __init__(self, runtime: Runtime, loader: Any, wish: str) -> None:
        self.runtime, self.scripts = runtime, loader.num_workers
        self.name = type(loader.dataset).__name__
        self.wanted = self.scripts if wish == "auto" else int(wish)
        plan = runtime.plan
        cpus = len((plan and plan.slice.cpus) or procfs.mask_of(0)) or os.cpu_count() or 1
        cpus = min(cpus, (plan and plan.limit) or cpus)
        self.search = Search(self.scripts, cpus) if wish == "auto" else None
        self.told: int | None = None
        self.has_read_here = False  # in the trainer's own process

    def stay(self, why: str) -> None:
        """Go back to the script's own count, for good."""
        if self.search or self.wanted != self.scripts:
            tell(f"{self.name} stays at {counted(self.scripts, 'worker')}: {why}")
        self.wanted, self.search = self.scripts, None

    def check(self, loader: Any) -> Contents:
        """Before each change, since a dataset may open a file as it is read."""
        contents = Contents(loader.dataset, loader.collate_fn)
        if self.scripts and self.has_read_here and contents.hazard:
            self.scripts = 0  # new workers would inherit what each was to open for itself
        if self.search or self.wanted != self.scripts:
            # A script with workers is ready for them, but new ones would start its generator over.
            is_in_the_way = not self.scripts or (self.search and "random" in str(contents.hazard))
            if contents.hazard and is_in_the_way:
                self.stay(f"it holds {contents.hazard}")
            elif self.wanted and not self.scripts and (why := obstacle_to_starting(loader)):
                self.stay(why)
        return contents

    def add(self, loader: Any, batch: Any, times: Batch) -> None:
        search, counter = self.search, self.runtime.steps
        tuner = getattr(counter and counter.listeners.get("tuning"), "tuner", None)
        if search is None or (self.told is not None and tuner and tuner.is_trying):
            return
        if counter and not search.is_settled:  # --threads auto waits its turn
            counter.steps_to_wait = 2
        if not search.add(times):
            return
        tensors, plan = tensors_in(batch), self.runtime.plan
        if not all(each.is_cpu for each in tensors):
            return self.stay("its batches are already on a device")
        most = most_workers(loader, search.current, tensors, plan.trainers if plan else 1)
        search.decide(self.fewest(loader), max(most, min(1, self.scripts)))
        self.wanted = search.current
        if search.is_settled and self.told != self.wanted:
            self.told, now = self.wanted, search.results[self.wanted].wait
            tell(
                f"settled on {counted(self.wanted, 'worker')} for {self.name}; the wait for data"
                f" went from {search.first_wait:.0%} with {self.scripts} to {now:.0%};"
                f" --num-workers {self.wanted} fixes that"
            )

    def fewest(self, loader: Any) -> int:
        """A script that has workers may count on them."""
        if not self.scripts:
            return 0
        names = NEED_A_WORKER & Contents(loader.dataset, loader.collate_fn).names
        return int(bool(loader.worker_init_fn or loader.timeout or names))
