"""What a job is given: its seat, and the changes to its environment."""

from __future__ import annotations

import os

from ..cpulist import format_list
from ..policy.request import OPTIONS, variable_for
from ..policy.variables import NO_BINDING
from . import handoff, openmp
from .handoff import Handoff, Seat
from .resolve import Setup, encode_options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, MutableMapping

    Changes = dict[str, str | None]
    """New values of variables. None removes one."""


def seat_of(setup: Setup, rank: int | None) -> Seat:
    """Return a trainer's seat or, without a rank, the one that all trainers share."""
    plan = setup.plan
    return Seat(cpus=plan.cpus if rank is None else plan.slices[rank], loading=[], node=None)


def plan_changes(setup: Setup) -> Changes:
    return {**setup.plan.env, **dict.fromkeys(setup.plan.unset)}


def job_changes(setup: Setup, maker: str, families: set[str]) -> Changes:
    """Return the changes for this process to be the trainer. `families` are OpenMP's in reach."""
    plan, inherited = setup.plan, setup.inherited
    binding = openmp.safe_binding(plan.env["KMP_AFFINITY"], families)
    is_alone = plan.rank is not None or plan.trainers == 1
    passed_on = Handoff(
        options=encode_options(setup.options),
        maker=inherited.maker if inherited and setup.continues and maker == "apply" else maker,
        owner=os.getpid(),
        threads=plan.threads,
        base=format_list(setup.machine.allowed),
        seat=seat_of(setup, plan.rank).encode(),
        launch=setup.launch,
        binding=binding,
    )
    return {
        # The options now travel in the handoff, which these variables would outrank.
        **dict.fromkeys(map(variable_for, OPTIONS)),
        **plan_changes(setup),
        # Processes that share a mask would all bind their threads to its first CPUs.
        "KMP_AFFINITY": binding if is_alone else NO_BINDING,
        handoff.VARIABLE: passed_on.encode(),
    }


def change(environ: MutableMapping[str, str], changes: Mapping[str, str | None]) -> Changes:
    """Make the changes, and return the ones that undo them."""
    undo = {name: environ.get(name) for name in changes if environ.get(name) != changes[name]}
    for name in undo:
        value = changes[name]
        if value is None:
            del environ[name]
        else:
            environ[name] = value
    return undo
