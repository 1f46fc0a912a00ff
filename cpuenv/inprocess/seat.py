"""Move this process to its seat in a plan."""

from __future__ import annotations

import os
import sys

from ..errors import warn
from ..job.environment import change, inherited_node, job_changes, seat_of
from ..policy import kmp
from ..system.masks import pin_self

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, MutableMapping

    from ..job.setup import Setup


def take_seat(setup: Setup, environ: MutableMapping[str, str]) -> str | None:
    """Pin this process and set its memory preference. Return the first thing that went wrong."""
    if not setup.machine.can_pin:
        return None
    seat = seat_of(setup, setup.plan.rank)
    if trouble := pin_self(seat.training) or move_memory(inherited_node(setup), seat.node):
        kmp.replace(environ)
    return trouble


def move_memory(earlier_node: int | None, node: int | None) -> str | None:
    if node == earlier_node:
        return None
    from ..system.memory import prefer_node

    return prefer_node(node, may_replace=earlier_node is not None)


def settle(setup: Setup, environ: MutableMapping[str, str], families: set[str]) -> None:
    """Make this process, in which no runtime has started, the plan's trainer."""
    change(environ, job_changes(setup, families))
    if trouble := take_seat(setup, environ):
        warn(trouble)


def set_variables(changes: Mapping[str, str | None]) -> dict[str, str | None]:
    if "numba" in sys.modules:  # it raises at its next compile if one of its variables changes
        changes = {name: value for name, value in changes.items() if not name.startswith("NUMBA_")}
    return change(os.environ, changes)
