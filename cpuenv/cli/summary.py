"""The few lines that `run`, `export` and `pin` write to stderr."""

from __future__ import annotations

from collections.abc import Mapping

from ..cpulist import name_cpus
from ..errors import say, warn
from ..launcher.job import seat_of
from ..launcher.resolve import Setup
from ..policy.allocator import PRELOAD, TUNABLES
from ..text import counted

# Notes that explain a surprise. `cpuenv show` has the rest.
WORTH_SAYING = (
    "quota of",
    "CPU0 is kept",
    "is removed",
    "does not pin",
    "launcher bound",
    "is remote",
    "allocator:",
    "idle threads",
)


def headline(setup: Setup, pins: bool) -> str:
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
    seat = seat_of(setup, plan.rank)
    loading = f", data loading on {name_cpus(seat.loading)}" if seat.loading else ""
    return f"{text} on {name_cpus(seat.training)}{loading}"


def write_summary(setup: Setup, environ: Mapping[str, str], *, pins: bool = True) -> None:
    plan = setup.plan
    say(headline(setup, pins))
    for note in plan.notes:
        if note not in plan.warnings and any(words in note for words in WORTH_SAYING):
            say(note)
    stale = [
        f"{name}={environ[name][:60]}"
        for name, value in plan.env.items()
        if name not in (TUNABLES, PRELOAD) and name[0] != "_"  # these lists only grow
        if environ.get(name, value) not in (value, f"reset,{value}")
    ]
    if stale:
        say(f"replaced {', '.join(stale)}")
    for warning in plan.warnings:
        warn(warning)
