"""Make a new plan where the inherited one does not fit: another rank, machine or mask."""

from __future__ import annotations

import os

from ..errors import warn
from ..job.environment import job_changes, seat_of
from ..job.setup import Setup, resolve
from ..libraries import openmp
from ..libraries.variables import READERS
from ..policy import kmp
from ..policy.allocator import ADDED, PRELOAD, TORCH_HUGE_PAGES, TUNABLES
from ..policy.choices import jobs_own
from ..policy.handoff import Handoff, Launch, read_handoff
from ..system import procfs
from .seat import herd_workers, take_seat
from .state import set_variables


def plan_anew(late: Launch | None = None) -> Setup:
    """Set the variables and the mask, and keep what the job has chosen."""
    setup, earlier = resolve({}, late=late), read_handoff(os.environ)
    own = jobs_own(os.environ, earlier, READERS) if earlier else {}
    for warning in setup.plan.warnings if setup.plan.rank in (None, 0) else ():
        warn(warning)
    changes = job_changes(setup, openmp.families_here())
    # The allocator has started, and the job may have chosen against it since.
    kept = (*own, ADDED, TUNABLES, PRELOAD, TORCH_HUGE_PAGES)
    set_variables({name: value for name, value in changes.items() if name not in kept})
    if trouble := take_seat(setup, os.environ):
        warn(trouble)
    return setup


def become_rank(earlier: Handoff, launch: Launch) -> None:
    """Take a rank's slice in a process whose libraries may have loaded."""
    from . import choices, sizing

    ours, mask = sizing.pools_of_the_plan(earlier), procfs.mask_of(0)
    setup = plan_anew(launch)
    choices.follow()
    cpus = seat_of(setup, setup.plan.rank).training
    if (binding := openmp.binding_runtimes()) and cpus != mask and openmp.has_started():
        kmp.replace(os.environ)
        herd_workers(binding, setup.plan.threads, cpus)
    sizing.set_sizes(ours, setup.plan.threads)
