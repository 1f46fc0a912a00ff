"""What cpuenv remembers in a process, and its own writes to the environment."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any


class State:
    guards_programs = False
    started_on_old_mask = False  # Intel's or LLVM's runtime started before apply()
    team_would_hang: bool | None = None  # known only if a fork guard saw this process being made
    role: tuple[int, tuple[Any, ...]] | None = None  # the pid that has taken a role, and that role
    has_ranks = False  # it has started ranks of its own
    has_own_count = False  # the job has given a library that takes steps a count
    tuned = 0  # the count that the tuner has set
    team_budget = 0  # the process's budget, while its threads have shares of it
    report: Callable[..., None] | None = None  # under `check` and `doctor`
    reminder = 0  # the thread that prompts those reports
    is_writing = False  # the writes to os.environ are ours

    def __init__(self) -> None:
        self.chosen: set[str] = set()  # the counts that the job has assigned
        # By pool: the size that the job has set; the count that we gave, and the size it led to.
        self.own_sizes: dict[str, int] = {}
        self.given_sizes: dict[str, tuple[int, int]] = {}


# On `sys`, so that the hook's copy of cpuenv and an imported one agree.
STATE: State = vars(sys).setdefault("_cpuenv_state", State())


def set_variables(changes: Mapping[str, str | None]) -> dict[str, str | None]:
    """Make the changes, and return the ones that undo them."""
    from ..policy.variables import change

    if "numba" in sys.modules:  # it raises at its next compile if one of its variables changes
        changes = {name: value for name, value in changes.items() if not name.startswith("NUMBA_")}
    STATE.is_writing = True
    try:
        return change(os.environ, changes)
    finally:
        STATE.is_writing = False
