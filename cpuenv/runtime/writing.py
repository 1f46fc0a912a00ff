"""Write `Settings` to this process's variables, mask and pools, and undo that."""

from __future__ import annotations

import os

from ..hints import Callable, Changes
from ..libraries.library import SHARED, Pool
from ..libraries.pools import find_pools, known_pools, resize
from ..policy import kmp
from ..policy.process import EVERY, OPENMP_POOLS, UNSHARED, Settings
from ..policy.state import ProcessState
from ..system import masks, procfs
from .overrides import Overrides


def variables_for(settings: Settings, state: ProcessState, overrides: Overrides) -> Changes:
    changes = dict(settings.variables)
    if settings.follows:
        changes.update(overrides.changes_for(os.environ, settings.children, settings.more_counts))
    if settings.unbinds and state.plan and kmp.binds_for_us(os.environ, state.plan.binding):
        changes[kmp.VARIABLE] = kmp.OFF
    return changes


class Writing:
    """One event's writes, and what was there before them. `tell` gets what could not be done."""

    def __init__(
        self, settings: Settings, overrides: Overrides, tell: Callable[[str], None]
    ) -> None:
        self.settings, self.overrides, self.tell = settings, overrides, tell
        self.chosen = dict(overrides.chosen)
        self.pools: list[Pool] = []
        self.variables: Changes = {}
        self.masks: dict[int, list[int]] = {}
        self.sizes: list[tuple[Pool, int]] = []

    def find_pools(self, free_pools: Callable[[], list[Pool]]) -> None:
        """Call this before the state changes: the job's own sizes show against the old budget."""
        reach = self.settings.reach
        if reach == EVERY:
            self.overrides.chosen = {}
            self.pools = find_pools(self.tell)
            return
        self.pools = free_pools()
        if reach == OPENMP_POOLS:
            self.pools = [pool for pool in known_pools() if pool.uses_openmp]
        elif reach == UNSHARED:
            self.pools = [pool for pool in self.pools if pool.scope != SHARED]

    def write(self, state: ProcessState) -> None:
        settings, overrides = self.settings, self.overrides
        self.variables = overrides.write(variables_for(settings, state, overrides))
        if settings.cpus and hasattr(os, "sched_setaffinity"):
            self.masks = {thread: procfs.mask_of(thread) for thread in procfs.thread_ids()}
            if trouble := masks.pin_self(list(settings.cpus)):
                self.tell(trouble)
                overrides.write({kmp.VARIABLE: kmp.OFF})  # or it would bind outside the plan
        may_grow = settings.reach != EVERY or not procfs.is_fork()

        def size_of(pool: Pool, size: int) -> int:
            if pool.uses_openmp and state.team_would_hang:
                return 1
            return settings.threads if may_grow else min(settings.threads, size)

        self.sizes = resize(self.pools, size_of, self.tell)
        overrides.note_our_sizes(pool for pool, _ in self.sizes)

    def undo(self, only_this_thread: bool) -> None:
        """OpenMP's count belongs to the thread that set it, so that part may come first."""
        if not only_this_thread:
            self.overrides.write(self.variables)
            self.overrides.chosen = self.chosen
            masks.restore_own_masks(self.masks)
        for pool, size in self.sizes:
            if pool.uses_openmp or not only_this_thread:
                pool.write(size)
        self.overrides.note_our_sizes(pool for pool, _ in self.sizes)
