"""What adapters share: a way to wrap a function, and what they may ask of cpuenv."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Protocol


class Job(Protocol):
    """The process that a patch runs in. inprocess/workers.py provides it."""

    def budget(self) -> int | None: ...
    def start_loader(self) -> None: ...


def wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace `owner.name` with the decorated function, which gets the original first."""

    def install(around: Callable[..., Any]) -> None:
        if original := getattr(owner, name, None):
            wrapper = functools.wraps(original)(lambda *a, **k: around(original, *a, **k))
            setattr(owner, name, wrapper)

    return install
