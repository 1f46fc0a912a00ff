"""Time each DataLoader, and the starts and ends of its workers, for `check` and `doctor`."""

from __future__ import annotations

import sys
import time
from types import FunctionType, SimpleNamespace
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, dataloader

from ..errors import attempt, tolerate
from ..hints import Patch
from ..libraries.patching import around, hidden_from_warnings, replace
from ..steps.counter import SOURCES, Counter
from ..steps.timeline import Timeline
from ..system.source import scripts_line
from .contents import Contents, names_in
from .readiness import obstacle_in, obstacle_to_starting, shards_of, why_it_is_left_alone

MARK = "_cpuenv_iteration"  # the attribute of an iterator that holds its `Iteration`
LOADER_RANK = SOURCES.index("loader")
MOST_LOADERS = 16
WORTH_INSPECTING = 0.1  # seconds of waiting


class LoaderTimes:
    """One loader's, or those of the like ones that a script makes for each epoch."""

    def __init__(self) -> None:
        self.is_left_alone = True  # by --num-workers
        self.is_inspected = False
        counts = "workers", "starts", "batches", "waiting", "restarting"
        self.facts: dict[str, Any] = dict.fromkeys(counts, 0)

    def describe(self, line: str, batches: Any) -> None:
        dataset = batches._dataset
        self.facts.update(
            line=line,
            dataset=type(dataset).__name__,
            workers=int(batches._num_workers),
            is_stream=isinstance(dataset, IterableDataset),
        )
        if self.facts["is_stream"]:
            self.facts.update(shards=shards_of(dataset), divides_itself=asks_for_worker(dataset))

    def inspect(self, batches: Any) -> None:
        """Note what --num-workers auto would find."""
        self.is_inspected = True
        with attempt(Exception):
            self.facts["obstacle"] = obstacle = obstacle_to_workers(batches)
            is_too_old = torch.__version__.startswith("1.")
            self.facts["suits_auto"] = not (obstacle or is_too_old or self.is_left_alone)


def asks_for_worker(stream: Any) -> bool:
    methods = (each for kind in type(stream).__mro__ for each in vars(kind).values())
    codes = (each.__code__ for each in methods if isinstance(each, FunctionType))
    return any("get_worker_info" in names_in(code) for code in codes)


def obstacle_to_workers(batches: Any) -> str:
    """It goes by the iterator, since the script may have dropped the loader itself."""
    dataset, collate, workers = batches._dataset, batches._collate_fn, batches._num_workers
    loader = SimpleNamespace(dataset=dataset, collate_fn=collate, multiprocessing_context=None)
    obstacle = obstacle_in(Contents(dataset, collate), workers, is_auto=True)
    return obstacle or (None if workers else obstacle_to_starting(loader)) or ""


class Iteration:
    def __init__(self, times: LoaderTimes) -> None:
        self.times, self.facts, self.is_waited_for = times, times.facts, False
        self.is_starting = bool(times.facts["workers"])
        times.facts["starts"] += self.is_starting


def time_waits(counter: Counter, timeline: Timeline) -> None:
    is_finalizing = sys.is_finalizing

    def begin_iteration(batches: Any) -> Iteration:
        times = LoaderTimes()
        with tolerate(Exception, "cannot time a loader"):
            known, line, sampler = timeline.loaders, scripts_line(), batches._index_sampler
            kinds = type(batches._dataset), type(getattr(sampler, "sampler", sampler))
            key = line, *kinds, getattr(sampler, "batch_size", None), batches._num_workers
            if key not in known and len(known) < MOST_LOADERS:
                times.describe(line, batches)
                known[key] = times
            times = known.get(key, times)
        setattr(batches, MARK, iteration := Iteration(times))
        return iteration

    def end_wait(facts: dict[str, Any], mark: float, is_restart: bool) -> None:
        """Count the wait that began at `mark`, unless only a prefetching thread has waited."""
        if counter.is_stepping_thread():
            seconds = timeline.end_wait(mark)
            counter.waited += seconds
            facts["waiting"] += seconds
            if is_restart:
                facts["restarting"] += seconds

    @around(DataLoader, "__iter__")
    def start(loader: Any) -> Patch:
        mark = timeline.begin_wait()
        batches = yield None
        if isinstance(batches, dataloader._BaseDataLoaderIter):
            iteration = getattr(batches, MARK, None) or begin_iteration(batches)
            iteration.times.is_left_alone = bool(why_it_is_left_alone(loader, "auto"))
            end_wait(iteration.times.facts, mark, iteration.is_starting)

    def next_batch(batches: Any) -> Any:
        """This runs at every step, so it does without the microseconds of `around`."""
        iteration = getattr(batches, MARK, None) or begin_iteration(batches)
        facts, mark = iteration.facts, timeline.begin_wait()
        iteration.is_waited_for = True
        try:
            batch = original_next(batches)
        finally:
            end_wait(facts, mark, iteration.is_starting)
            iteration.is_waited_for = iteration.is_starting = False
        facts["batches"] += 1
        if facts["waiting"] > WORTH_INSPECTING and not iteration.times.is_inspected:
            iteration.times.inspect(batches)
        if counter.rank <= LOADER_RANK:
            counter.step("loader")
        return batch

    original_next = dataloader._BaseDataLoaderIter.__next__
    replace(dataloader._BaseDataLoaderIter, "__next__", hidden_from_warnings(next_batch))

    def time_stop(batches: Any) -> Patch:
        if iteration := getattr(batches, MARK, None):
            started, mark = time.perf_counter(), timeline.begin_wait()
            yield None
            if iteration.is_waited_for:  # at an epoch's end, as a part of that wait
                iteration.times.facts["restarting"] += time.perf_counter() - started
            else:
                end_wait(iteration.times.facts, mark, is_restart=True)

    @around(dataloader._MultiProcessingDataLoaderIter, "_shutdown_workers")
    def stop(batches: Any) -> Patch | None:
        return None if is_finalizing() else time_stop(batches)
