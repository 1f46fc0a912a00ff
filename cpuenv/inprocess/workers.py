"""Size this process as a worker."""

from __future__ import annotations

import os

from ..errors import warn
from ..libraries import pools
from ..libraries.meter import Ration
from ..libraries.patching import LOADER, POOL, RANK
from ..libraries.variables import COUNT_VARIABLES, READERS
from ..policy import kmp
from ..policy.handoff import VARIABLE, Handoff, Launch, is_switched_off, read_handoff
from ..system.masks import pin_self
from . import choices, sizing
from .state import STATE, set_variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..libraries.patching import Role

GROWTH = Ration(20, 10)  # a change takes up to a millisecond


def prepare(role: Role) -> None:
    if role[0] == RANK:
        STATE.has_ranks = True
        from ..job.setup import resolve
        from . import replan  # noqa: F401

        resolve({}, late=Launch("LOCAL_RANK", *role[1:]))  # for the modules that it loads
    pools.known_pools()


def take_share(handoff: Handoff, threads: int, is_firm: bool) -> bool:
    """Return whether this process is now as large as it will get for `threads`."""
    if threads == handoff.threads or handoff.final_under == os.getppid():
        return True
    if threads > handoff.threads and not (is_firm or GROWTH.take()):
        return False
    sizing.set_sizes(sizing.pools_of_the_plan(handoff), threads)
    choices.set_budget(threads, threads)
    return True


def take_role(role: Role) -> None:
    """A spawned child is told twice: before it imports the main module, and as it starts."""
    handoff = read_handoff(os.environ)
    if handoff is None or STATE.role == (os.getpid(), role):
        return
    STATE.role = os.getpid(), role
    if role[0] == RANK:
        from .replan import become_rank

        become_rank(handoff, Launch("LOCAL_RANK", *role[1:]))
    elif role[0] == LOADER and handoff.seat.loading:
        become_loader()
    elif role[0] != POOL:
        take_share(handoff, role[1], is_firm=True)


def become_loader() -> None:
    if is_switched_off(os.environ):
        return
    troubles: list[str] = []
    names = READERS.always + READERS.by_mask + READERS.by_host
    set_variables(dict.fromkeys([*names, *filter(os.environ.get, COUNT_VARIABLES)], "1"))
    kmp.replace(os.environ)
    handoff = read_handoff(os.environ)
    if handoff:
        alone = handoff.changed(threads=1, share=1, led="", final=os.getppid())
        set_variables({VARIABLE: alone.encode()})
    if handoff and handoff.seat.loading and hasattr(os, "sched_setaffinity"):
        troubles += filter(None, [pin_self(handoff.seat.loading)])
    pools.resize(lambda pool, size: 1, troubles)
    for trouble in troubles:
        warn(trouble)
