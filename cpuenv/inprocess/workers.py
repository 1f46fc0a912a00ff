"""Size this process as a worker."""

from __future__ import annotations

import os

from ..errors import warn
from ..libraries import pools
from ..libraries.variables import COUNT_VARIABLES, READERS
from ..policy import kmp
from ..policy.handoff import is_switched_off, read_handoff
from ..system.masks import pin_self
from .state import set_variables


def loader_cpus() -> list[int]:
    handoff = read_handoff(os.environ)
    return handoff.seat.loading if handoff else []


def become_loader() -> None:
    if is_switched_off(os.environ):
        return
    troubles: list[str] = []
    names = READERS.always + READERS.by_mask + READERS.by_host
    set_variables(dict.fromkeys([*names, *filter(os.environ.get, COUNT_VARIABLES)], "1"))
    kmp.replace(os.environ)
    if (cpus := loader_cpus()) and hasattr(os, "sched_setaffinity"):
        troubles += filter(None, [pin_self(cpus)])
    pools.resize(lambda pool, size: 1, troubles)
    for trouble in troubles:
        warn(trouble)
