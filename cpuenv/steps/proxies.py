"""Objects that pass for a loader or its iterator in every way, but time the steps."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator, Sized
from typing import Any

from .timing import Pass, Watch

# Python looks these up on the class, so __getattr__ cannot pass them on.
SPECIAL = "len length_hint getitem setitem delitem contains reversed"
SPECIAL += " bool call eq hash repr str enter exit"


class Proxy:
    __slots__ = ("__weakref__", "_cpuenv_pass", "_cpuenv_target", "_cpuenv_watch")

    def __init__(self, target: Any, watch: Watch, current: Pass | None = None) -> None:
        object.__setattr__(self, "_cpuenv_target", target)
        object.__setattr__(self, "_cpuenv_watch", watch)
        object.__setattr__(self, "_cpuenv_pass", current)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._cpuenv_target.__class__

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cpuenv_target, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._cpuenv_target, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._cpuenv_target, name)

    def __dir__(self) -> list[str]:
        return dir(self._cpuenv_target)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return proxy_for, (self._cpuenv_target, self._cpuenv_watch)

    def __iter__(self) -> Any:
        return timed(
            self._cpuenv_target, functools.partial(iter, self._cpuenv_target), self._cpuenv_watch
        )


class IteratorProxy(Proxy):
    __slots__ = ()

    def __iter__(self) -> Any:
        target = self._cpuenv_target
        # Some loaders are their own iterators, and start over here.
        again = iter(target) if hasattr(target, "__iter__") else target
        return self if again is target else timed(target, lambda: again, self._cpuenv_watch)

    def __next__(self) -> Any:
        current = self._cpuenv_pass
        if current is None or current.is_over:
            current = Pass(
                self._cpuenv_watch, length_of(self._cpuenv_target), has_run=current is not None
            )
            object.__setattr__(self, "_cpuenv_pass", current)
        return current.next_batch(self._cpuenv_target)


@functools.cache
def proxy_class(kind: type) -> type[Proxy]:
    def passing_on(name: str) -> Any:
        return lambda self, *given, **named: getattr(self._cpuenv_target, name)(*given, **named)

    names = (f"__{name}__" for name in SPECIAL.split())
    methods = {
        name: passing_on(name)
        for name in names
        if getattr(kind, name, None) and any(name in vars(base) for base in kind.__mro__)
    }
    base = IteratorProxy if hasattr(kind, "__next__") else Proxy
    return type(kind.__name__, (base,), {"__slots__": (), **methods})


def length_of(loader: Any) -> int | None:
    try:
        return len(loader) if isinstance(loader, Sized) else None
    except (TypeError, NotImplementedError, OverflowError):  # a DataLoader over a stream
        return None


def timed(loader: Any, start: Any, watch: Watch) -> Iterator[Any]:
    """Start iterating now, as `iter` would: a DataLoader draws its seed at this point."""
    current = Pass(watch, length_of(loader))
    iterator: Any = start()
    proxy: Any = proxy_class(type(iterator))(iterator, watch, current)  # type: ignore[arg-type]
    return proxy  # type: ignore[no-any-return]


@functools.cache
def watched_class(kind: Any, watch: Watch) -> Any:
    """Frameworks shard a DataLoader by calling its class anew, so the class must do the timing."""

    def iterate(self: Any) -> Iterator[Any]:
        return timed(self, functools.partial(kind.__iter__, self), watch)

    def reduce(self: Any, protocol: Any) -> tuple[Any, ...]:
        return proxy_for, (recast(self, kind), watch)

    facts = {"__module__": kind.__module__, "_cpuenv_watch": watch, "_cpuenv_kind": kind}
    return type(kind)(
        kind.__name__, (kind,), {**facts, "__iter__": iterate, "__reduce_ex__": reduce}
    )


def recast(loader: Any, kind: type) -> Any:
    """Return an object of class `kind` that shares all of the loader's attributes."""
    twin: Any = object.__new__(kind)
    object.__setattr__(twin, "__dict__", vars(loader))
    return twin


def proxy_for(loader: Any, watch: Watch) -> Any:
    if isinstance(loader, Proxy):
        loader = loader._cpuenv_target
    kind: Any = type(loader)
    if "_cpuenv_kind" in vars(kind):
        kind = kind._cpuenv_kind
    torch_loader = getattr(sys.modules.get("torch.utils.data"), "DataLoader", ())
    if issubclass(kind, torch_loader):
        return recast(loader, watched_class(kind, watch))
    return proxy_class(kind)(loader, watch)
