"""Have DataLoaders iterate through our epochs."""

from __future__ import annotations

import os
import weakref
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from ..hints import Runtime
from ..libraries.patching import around, replace
from .count import Count, tell
from .epochs import Epoch, History
from .workers import OurLoader


def why_it_is_left_alone(loader: Any) -> str | None:
    kind = getattr(loader, "_cpuenv_kind", type(loader))  # past the class that `watch` gives it
    if isinstance(loader.dataset, IterableDataset):
        return f"{type(loader.dataset).__name__} is an IterableDataset, which workers divide"
    if any(getattr(kind, n) is not getattr(DataLoader, n) for n in ("__iter__", "_get_iterator")):
        return f"{kind.__name__} iterates in its own way"
    return None


def take_over(runtime: Runtime) -> None:
    original = DataLoader.__iter__
    histories: weakref.WeakKeyDictionary[Any, History] = weakref.WeakKeyDictionary()
    counts: dict[object, Count] = {}  # by dataset: scripts make a new loader for each epoch

    def wish() -> str | None:
        return runtime.plan.options.get("num_workers") if runtime.plan else None

    @around(DataLoader, "__init__")
    def tell_if_left_alone(loader: Any, *_: Any, **__: Any) -> Any:
        yield None
        if wish() and (why := why_it_is_left_alone(loader)):
            tell(f"{why}, so its loader is left alone")

    def iterate(loader: Any) -> Any:
        if not (asked := wish()) or isinstance(loader, OurLoader) or why_it_is_left_alone(loader):
            return original(loader)
        if loader not in histories or histories[loader].pid != os.getpid():
            dataset = loader.dataset
            key = asked, type(dataset), id(dataset), loader.batch_size, loader.num_workers
            histories[loader] = History(counts.setdefault(key, Count(runtime, loader, asked)))
        return Epoch(loader, histories[loader])

    replace(DataLoader, "__iter__", iterate)
