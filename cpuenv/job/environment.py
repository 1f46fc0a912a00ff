"""What a job is given: its slice, and the changes to its environment."""

from __future__ import annotations

import os

from ..cpulist import format_list
from ..hints import Changes, Mapping
from ..policy import handoff, kmp
from ..policy.counts import fair_share
from ..policy.handoff import APPLY, Handoff, Slice, may_observe
from ..policy.request import OPTIONS, as_text
from .setup import Setup

MAX_READY_SLICES = 256
PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
HOOK_FOLDER = os.path.join(PACKAGE, "runtime", "hook")


def slice_of(setup: Setup, rank: int | None) -> Slice:
    """Return a trainer's slice or, without a rank, the one that all trainers share."""
    plan, machine = setup.plan, setup.machine
    cpus = plan.cpus if rank is None else plan.slices[rank]
    loading = plan.loader_cpus if rank is None else [plan.loader_cpus[rank]]
    nodes = zip(machine.node_ids, machine.numa_nodes) if len(machine.node_ids) > 1 else ()
    home = (node for node, members in nodes if cpus[0] in members and set(cpus) <= set(members))
    return Slice(f"{format_list(cpus)}:{format_list(set().union(*loading))}:{next(home, '')}")


def ready_slices(setup: Setup) -> str:
    plan = setup.plan
    if plan.rank is not None or plan.trainers > MAX_READY_SLICES or not setup.machine.can_pin:
        return ""
    return "+".join(slice_of(setup, rank).text for rank in range(plan.trainers))


def inherited_node(setup: Setup) -> int | None:
    return setup.inherited.slice.node if setup.inherited else None


def path_with_hook(environ: Mapping[str, str]) -> str | None:
    path = environ.get("PYTHONPATH")
    if not may_observe(environ) or os.pathsep in HOOK_FOLDER:
        return path
    others = [entry for entry in path.split(os.pathsep) if entry != HOOK_FOLDER] if path else []
    return os.pathsep.join([HOOK_FOLDER, *others])


def plan_changes(setup: Setup) -> dict[str, str | None]:
    return {**setup.plan.env, **dict.fromkeys(setup.plan.unset)}


def most_threads(setup: Setup) -> int:
    """The count that the formula would give, whatever was asked for."""
    plan, request = setup.plan, setup.request
    room = min(len(whole) - len(loading) for whole, loading in zip(plan.slices, plan.loader_cpus))
    return max(1, min(room, fair_share(setup.machine, request, plan.cpus) - request.loaders))


def limit_of(setup: Setup) -> int | str:
    """Rounded up, as joblib does: workers that wait for their turn cost little."""
    request = setup.request
    limits = [cpus for cpus in (setup.machine.quota, request.grant) if cpus]
    if not limits:
        return ""
    return int(-(-min(*limits, request.ceiling or limits[0]) // request.trainers))


def handoff_for(setup: Setup, binding: str) -> Handoff:
    inherited = setup.inherited
    options = {name: value for name, value in setup.options.items() if name != "share"}
    is_same = inherited and setup.continues and setup.maker == APPLY
    return Handoff(
        {
            **handoff.option_fields(as_text(options)),
            "maker": inherited.maker if inherited and is_same else setup.maker,
            "owner": os.getpid(),
            "job": (inherited and inherited.job) or setup.job,
            "quiet": "1"
            * bool(setup.is_quiet or (inherited and inherited.job and inherited.is_quiet)),
            "claimer": setup.claimer or "",
            "threads": setup.plan.threads,
            "share": setup.options.get("share", ""),
            "most": most_threads(setup),
            "limit": limit_of(setup),
            "place": setup.place,
            "base": format_list(setup.machine.allowed),
            "slice": slice_of(setup, setup.plan.rank).text,
            "slices": ready_slices(setup),
            "gpus": setup.outer_gpus,
            "launch": setup.launch,
            "binding": binding,
        }
    )


def job_changes(setup: Setup, families: set[str]) -> Changes:
    """Return the changes for this process to be the trainer. `families` are OpenMP's in reach."""
    binding = kmp.for_trainer(setup.plan.env[kmp.VARIABLE], families)
    is_alone = setup.plan.rank is not None or setup.plan.trainers == 1
    return {
        # The options now travel in the handoff, which these variables would outrank.
        **dict.fromkeys(option.variable for option in OPTIONS.values()),
        **plan_changes(setup),
        kmp.VARIABLE: binding if is_alone else kmp.OFF,
        "PYTHONPATH": path_with_hook(os.environ),
        handoff.VARIABLE: handoff_for(setup, binding).encode(),
    }
