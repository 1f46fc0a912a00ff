"""Make a new plan where the inherited one does not fit: another rank, machine or mask."""

from __future__ import annotations

import os

from ..errors import warn
from ..job.environment import job_changes
from ..job.setup import resolve
from ..libraries.openmp import families_here
from ..libraries.variables import READERS
from ..policy.allocator import ADDED, PRELOAD, TORCH_HUGE_PAGES, TUNABLES
from ..policy.choices import jobs_own
from ..policy.handoff import read_handoff
from .seat import take_seat
from .state import set_variables


def plan_anew() -> None:
    """Plan in a process that no runtime has started in, and keep what the job has chosen."""
    setup, earlier = resolve({}), read_handoff(os.environ)
    own = jobs_own(os.environ, earlier, READERS) if earlier else {}
    for warning in setup.plan.warnings if setup.plan.rank in (None, 0) else ():
        warn(warning)
    changes = job_changes(setup, families_here())
    # The allocator has started, and the job may have chosen against it since.
    kept = (*own, ADDED, TUNABLES, PRELOAD, TORCH_HUGE_PAGES)
    set_variables({name: value for name, value in changes.items() if name not in kept})
    if trouble := take_seat(setup, os.environ):
        warn(trouble)
