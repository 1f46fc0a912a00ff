"""This process's loaders. One that a script makes anew for each epoch counts as the same."""

from __future__ import annotations

import os
import weakref
from multiprocessing import util
from typing import Any

from ..errors import tolerate
from .count import Count
from .host import LoadingHost
from .origin import origin_of
from .summary import Outcome, tell_summary

MOST_ALIKE = 8  # loaders that one line has made, and that are told apart


class Entry:
    """A count, and the dataset that it was last checked for."""

    def __init__(self, count: Count) -> None:
        self.count, self.address = count, 0
        self.dataset: weakref.ref[Any] | None = None
        self.loader: weakref.ref[Any] | None = None

    def is_for(self, dataset: Any) -> bool:
        """A list or a dict can have no weak reference, and is known only by its address."""
        return self.dataset() is dataset if self.dataset else self.address == id(dataset)

    def is_free(self) -> bool:
        owner = self.dataset or self.loader
        return not owner or owner() is None

    def give_to(self, loader: Any) -> None:
        self.dataset, self.loader, self.address = None, weakref.ref(loader), id(loader.dataset)
        with tolerate(TypeError):
            self.dataset = weakref.ref(loader.dataset)
        self.count.inspect(loader)


class Registry:
    def __init__(self, runtime: LoadingHost) -> None:
        self.runtime, self.pid = runtime, os.getpid()
        self.entries: dict[object, list[Entry]] = {}
        self.left_alone: set[object] = set()
        self.names: dict[str, int] = {}
        self.outcomes: list[Outcome] = runtime.loaders
        self.outcomes.clear()  # a fork that no guard saw has its parent's
        # Unlike atexit, this also runs as a rank that multiprocessing has started ends.
        util.Finalize(None, tell_summary, [self.outcomes], exitpriority=0)

    def count_for(self, loader: Any, wish: str) -> Count:
        options = "batch_size num_workers persistent_workers prefetch_factor timeout".split()  # noqa: SIM905
        key = wish, origin_of(loader)[1], type(loader.dataset), *map(vars(loader).get, options)
        alike = self.entries.setdefault(key, [])
        if known := [entry for entry in alike if entry.is_for(loader.dataset)]:
            return known[0].count
        if not (free := [entry for entry in alike if entry.is_free()] or alike[MOST_ALIKE - 1 :]):
            free = [Entry(Count(self.runtime, loader, wish, self.add_outcome(loader, wish)))]
            alike += free
        free[0].give_to(loader)
        return free[0].count

    def leave_alone(self, loader: Any, wish: str, why: str) -> None:
        if (lines := origin_of(loader)[1]) not in self.left_alone:
            self.left_alone.add(lines)
            self.add_outcome(loader, wish).stay(why)

    def add_outcome(self, loader: Any, wish: str) -> Outcome:
        dataset, length = loader.dataset, ""
        while type(dataset).__name__ == "Subset":
            dataset, length = dataset.dataset, length or f"{len(dataset):,} of "
        name = f"{origin_of(loader)[0]} ({length}{type(dataset).__name__})"
        self.names[name] = self.names.get(name, 0) + 1
        name += f" #{self.names[name]}" * (self.names[name] > 1)
        self.outcomes.append(Outcome(name, loader, wish == "auto", self.outcomes))
        return self.outcomes[-1]
