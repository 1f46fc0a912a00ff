"""A plan in a few lines, for `run` and for the result of apply()."""

from __future__ import annotations

from ..cpulist import name_cpus
from ..policy.notes import SURPRISE
from ..text import counted
from .environment import slice_of
from .setup import Setup


def headline(setup: Setup, pins: bool, has_hook: bool = True) -> str:
    plan = setup.plan
    threads = counted(plan.threads, "thread")
    if plan.trainers == 1:
        text = threads
    elif plan.rank is None:
        text = f"{plan.trainers} trainers with {threads} each"
    else:
        text = f"rank {plan.rank} of {plan.trainers}, {threads}"
    if not (pins and setup.machine.can_pin):
        return f"{text}, not pinned"
    own = slice_of(setup, plan.rank)
    loading = f", data loading on {name_cpus(own.loading)}" if own.loading and has_hook else ""
    return f"{text} on {name_cpus(own.training)}{loading}"


def summary_lines(setup: Setup, pins: bool = True, has_hook: bool = True) -> list[str]:
    return [headline(setup, pins, has_hook), *setup.notes.of(SURPRISE)]
