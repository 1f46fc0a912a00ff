"""What --num-workers needs of the process's run-time, which implements this."""

from __future__ import annotations

from typing import Any, Protocol

from ..policy.handoff import Handoff
from ..steps.counter import Counter


class LoadingHost(Protocol):
    steps: Counter | None
    """If anything times the job's steps."""
    loaders: list[Any]
    """For `status()`. A fork starts with a new list."""

    @property
    def plan(self) -> Handoff | None: ...
