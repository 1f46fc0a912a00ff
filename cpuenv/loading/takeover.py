"""Have DataLoaders iterate through our iterators, or say why one is left alone."""

from __future__ import annotations

import os
from typing import Any

from torch.utils.data import DataLoader

from ..errors import tolerate
from ..hints import Patch
from ..libraries.patching import around, hidden_from_warnings, replace
from .host import LoadingHost
from .iterators import WithoutWorkers, WithWorkers
from .origin import origin_of
from .readiness import why_it_is_left_alone
from .registry import Registry
from .worker import LOOP_PARAMETERS, LoopArguments


def take_over(runtime: LoadingHost) -> None:
    if unknown := set(LOOP_PARAMETERS).difference(LoopArguments._fields):
        raise LookupError(f"its workers take an unknown argument, {unknown.pop()}")
    original = DataLoader._get_iterator
    registries: list[Registry] = []

    def registry() -> Registry:
        if not registries or registries[0].pid != os.getpid():
            registries[:] = [Registry(runtime)]
        return registries[0]

    def wish() -> str | None:
        return runtime.plan.options.get("num_workers") if runtime.plan else None

    @around(DataLoader, "__setattr__")
    def see_new_loader(loader: Any, name: str, value: Any) -> Patch:
        """Not `__init__`, which StatefulDataLoader replaces."""
        if name in ("dataset", "num_workers") and (asked := wish()):
            yield None
            origin_of(loader)
            is_made = {"dataset", "num_workers"} <= vars(loader).keys()
            if is_made and asked != str(loader.num_workers):  # noqa: SIM102
                if why := why_it_is_left_alone(loader, asked):
                    registry().leave_alone(loader, asked, why)

    @hidden_from_warnings
    def get_iterator(loader: Any) -> Any:
        count = None
        with tolerate(Exception, "--num-workers cannot examine a loader"):
            if (asked := wish()) and not why_it_is_left_alone(loader, asked):
                count = registry().count_for(loader, asked)
        if count is None or count.is_left_to_torch or loader.prefetch_factor == 0:
            return original(loader)
        kind = WithWorkers if loader.num_workers else WithoutWorkers
        return kind(loader, count, origin_of(loader)[2])

    replace(DataLoader, "_get_iterator", get_iterator)
