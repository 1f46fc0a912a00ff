"""Move this process to its seat in a plan."""

from __future__ import annotations

from ..job.environment import inherited_node, seat_of
from ..policy import kmp
from ..system.masks import pin_self

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableMapping

    from ..job.setup import Setup


def take_seat(setup: Setup, environ: MutableMapping[str, str]) -> str | None:
    """Pin this process and set its memory preference. Return what went wrong, if anything."""
    if not setup.machine.can_pin:
        return None
    seat = seat_of(setup, setup.plan.rank)
    if trouble := pin_self(seat.training):
        kmp.replace(environ)
    else:
        move_memory(inherited_node(setup), seat.node)
    return trouble


def move_memory(earlier_node: int | None, node: int | None) -> None:
    if node != earlier_node:
        from ..system.memory import prefer_node

        prefer_node(node, may_replace=earlier_node is not None)
