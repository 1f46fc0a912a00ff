"""What the thread tuner needs of the process's run-time, which implements these."""

from __future__ import annotations

from ..hints import Iterable, Protocol
from ..libraries.host import Choices, Host
from ..libraries.library import Pool
from .counter import Counter


class PoolChoices(Choices, Protocol):
    def forget(self, pools: Iterable[Pool]) -> None: ...


class TunedHost(Host, Protocol):
    children: set[str]

    @property
    def counter(self) -> Counter: ...
    @property
    def overrides(self) -> PoolChoices: ...
