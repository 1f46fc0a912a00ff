"""What a job is given: its seat, and the changes to its environment."""

from __future__ import annotations

import os

from ..cpulist import format_list
from ..policy.request import OPTIONS, variable_for
from ..policy.variables import NO_BINDING
from . import handoff, openmp
from .handoff import Handoff, Seat
from .offspring import hook_is_on
from .resolve import Setup, encode_options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, MutableMapping

    Changes = dict[str, str | None]
    """New values of variables. None removes one."""


MAX_READY_SEATS = 256
HOOK_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "hook")


def seat_of(setup: Setup, rank: int | None) -> Seat:
    """Return a trainer's seat or, without a rank, the one that all trainers share."""
    plan, machine = setup.plan, setup.machine
    cpus = plan.cpus if rank is None else plan.slices[rank]
    loading = plan.loader_cpus if rank is None else [plan.loader_cpus[rank]]
    nodes = zip(machine.node_ids, machine.numa_nodes) if len(machine.node_ids) > 1 else ()
    home = (node for node, members in nodes if cpus[0] in members and set(cpus) <= set(members))
    return Seat(f"{format_list(cpus)}:{format_list(set().union(*loading))}:{next(home, '')}")


def ready_seats(setup: Setup) -> str:
    plan = setup.plan
    if plan.rank is not None or plan.trainers > MAX_READY_SEATS or not setup.machine.can_pin:
        return ""
    return "+".join(seat_of(setup, rank).text for rank in range(plan.trainers))


def inherited_node(setup: Setup) -> int | None:
    return setup.inherited.seat.node if setup.inherited else None


def path_with_hook(environ: Mapping[str, str]) -> str | None:
    path = environ.get("PYTHONPATH")
    if not hook_is_on() or os.pathsep in HOOK_FOLDER:
        return path
    others = [entry for entry in path.split(os.pathsep) if entry != HOOK_FOLDER] if path else []
    return os.pathsep.join([HOOK_FOLDER, *others])


def plan_changes(setup: Setup) -> Changes:
    return {**setup.plan.env, **dict.fromkeys(setup.plan.unset)}


def job_changes(setup: Setup, maker: str, families: set[str]) -> Changes:
    """Return the changes for this process to be the trainer. `families` are OpenMP's in reach."""
    plan, inherited = setup.plan, setup.inherited
    binding = openmp.safe_binding(plan.env["KMP_AFFINITY"], families)
    is_alone = plan.rank is not None or plan.trainers == 1
    if inherited and setup.continues and maker == "apply":
        maker = inherited.maker
    passed_on = Handoff(
        {
            **encode_options(setup.options),
            "maker": maker,
            "owner": os.getpid(),
            "claimer": setup.claimer or "",
            "threads": plan.threads,
            "base": format_list(setup.machine.allowed),
            "seat": seat_of(setup, plan.rank).text,
            "seats": ready_seats(setup),
            "gpus": handoff.gpus_mark(os.environ),
            "launch": setup.launch,
            "binding": binding,
        }
    )
    return {
        # The options now travel in the handoff, which these variables would outrank.
        **dict.fromkeys(map(variable_for, OPTIONS)),
        **plan_changes(setup),
        # Processes that share a mask would all bind their threads to its first CPUs.
        "KMP_AFFINITY": binding if is_alone else NO_BINDING,
        "PYTHONPATH": path_with_hook(os.environ),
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
