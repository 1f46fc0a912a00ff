"""Threads that share a budget, as those of joblib and Optuna do.

OpenMP's count belongs to each thread. OpenBLAS's count and the variables belong to the process:
the latest task sets those, and they return when the last team ends.
"""

from __future__ import annotations

import _thread
import os

from ..errors import warn_once
from ..libraries import pools
from ..libraries.meter import UNFINISHED, Meter
from ..policy.handoff import Handoff, read_handoff
from . import choices, sizing
from .state import STATE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Sharing:
    """What this process's teams have in common."""

    def __init__(self) -> None:
        self.lock, self.thread = _thread.RLock(), _thread._local()
        self.teams = STATE.team_budget = 0
        self.before: Handoff | None = None


SHARING = Sharing()
if hasattr(os, "register_at_fork"):  # no team's threads exist in the child
    os.register_at_fork(after_in_child=lambda: Sharing.__init__(SHARING))


def start_team(size: int) -> Team | None:
    with SHARING.lock:  # without it, the plan that is read may be a share of a team that just ended
        before = SHARING.before or read_handoff(os.environ)
        if before is None:
            return None
        budget = getattr(SHARING.thread, "share", 0) or before.threads
        if budget == 1:
            return None
        if not SHARING.teams:
            sizing.pools_of_the_plan(before)
        SHARING.teams, SHARING.before = SHARING.teams + 1, before
        STATE.team_budget = before.threads
    return Team(budget, size)


def our_pools() -> list[pools.Pool]:
    return [pool for pool in pools.known_pools() if sizing.key(pool) not in STATE.own_sizes]


def use(threads: int, share: int, with_shared: bool = False) -> None:
    sizing.set_sizes((pool for pool in our_pools() if with_shared or not pool.is_shared), threads)
    choices.set_budget(threads, share, for_threads=True)


class Team:
    def __init__(self, budget: int, size: int) -> None:
        self.budget, self.size, self.meter = budget, size, Meter()
        self.has_ended, self.pid = False, os.getpid()
        self.makers_share = getattr(SHARING.thread, "share", 0)

    def expect(self, tasks: int) -> None:
        with self.meter.lock:
            self.meter.submit(self.budget, self.size, self.meter.slots[UNFINISHED] + tasks)

    def sharing(self, task: Callable[..., Any]) -> Callable[..., Any]:
        def shared(*arguments: Any) -> Any:
            try:
                self.join()
            except Exception as error:
                warn_once("cannot size a worker thread's pools", error)
            return task(*arguments)

        return shared

    def join(self) -> None:
        share, thread = self.meter.share(), SHARING.thread
        if (self, share) != getattr(thread, "joined", None):
            with SHARING.lock:
                if not self.has_ended:
                    thread.joined, thread.share = (self, share), share
                    use(share, share)

    def end(self) -> None:
        with SHARING.lock:
            if self.has_ended or self.pid != os.getpid():
                return
            self.has_ended, before = True, SHARING.before
            SHARING.teams, SHARING.thread.share = SHARING.teams - 1, self.makers_share
            SHARING.before = before if SHARING.teams else None
            if before and read_handoff(os.environ):
                if not SHARING.teams:  # a shared pool may have loaded meanwhile, and read a share
                    use(before.threads, before.share, with_shared=True)
                    STATE.team_budget = 0
                elif self.makers_share:
                    use(self.budget, self.budget)
                elif self in getattr(SHARING.thread, "joined", ()):
                    # A share left in this thread would later pass for the job's own choice.
                    sizing.set_sizes((p for p in our_pools() if p.is_per_thread), self.budget)
