"""What a process inherits, on 32 generated CPUs. Each row is a chain of commands."""

import pytest
from machines import machine_of, server

from cpuenv.cpulist import format_list, parse_list
from cpuenv.job.environment import handoff_for
from cpuenv.job.setup import Setup
from cpuenv.libraries.catalog import VARIABLES
from cpuenv.policy.allocator import Software
from cpuenv.policy.handoff import APPLY, EXPORT, RUN, Handoff, Launch, option_fields
from cpuenv.policy.inheritance import inherit
from cpuenv.policy.notes import Notes
from cpuenv.policy.planner import make_plan
from cpuenv.policy.request import Request, as_text

MACHINE = machine_of(server(2, 16, 1))


def step(maker=RUN, launch=None, mask=None, offered=0, **asked):
    return maker, launch and Launch("LOCAL_RANK", *launch), mask, offered, asked


def follow(steps, quota=None):
    """Return the trainers, rank, threads and mask that the last step is left with."""
    machine, handoff, launch = MACHINE._replace(quota=quota), None, None
    for maker, new_launch, mask, offered, asked in steps:
        launch, notes = new_launch or launch, Notes()
        machine = machine._replace(allowed=parse_list(mask) if mask else machine.allowed)
        retry = bool(handoff and maker == handoff.maker == APPLY)
        basis = inherit(machine, asked, launch, handoff, notes, is_retry=retry, offered=offered)
        base, options = machine._replace(allowed=basis.cpus), basis.options
        facts = VARIABLES, Software(), notes
        plan = make_plan(base, Request(**options), {}, *facts, pins=maker != EXPORT)
        if maker == EXPORT:
            handoff = Handoff({**option_fields(as_text(options)), "maker": EXPORT})
            continue
        setup = Setup(
            machine=base,
            options=options,
            software=Software(),
            plan=plan,
            maker=maker,
            launch=launch.mark if launch else "",
            inherited=handoff,
            continues=basis.continues,
        )
        handoff = handoff_for(setup, binding="")
        machine = machine._replace(allowed=handoff.slice.training)
    return plan.trainers, plan.rank, plan.threads, format_list(machine.allowed)


THIRD = step(trainers=4, rank=2)
SECOND_HALF = step(launch=(1, 2))
CHAINS = {
    "the same run twice": ([THIRD, THIRD], (4, 2, 7, "16-23")),
    "a bare run inside a run": ([THIRD, step(), step()], (4, 2, 7, "16-23")),
    "CPU0 is dropped once": ([step(), step(), step()], (1, None, 31, "1-31")),
    "another size inside a slice": ([THIRD, step(trainers=2, rank=1)], (2, 1, 4, "20-23")),
    "a count is not kept for another size": ([step(threads=20), THIRD], (4, 2, 7, "16-23")),
    "taskset inside a run": ([step(), step(mask="4-7")], (1, None, 4, "4-7")),
    "taskset inside a slice": ([THIRD, step(mask="16-17")], (1, None, 2, "16-17")),
    "export, then run": ([step(EXPORT, trainers=4), step(rank=3)], (4, 3, 7, "24-31")),
    "export, then a launcher": ([step(EXPORT, trainers=4), SECOND_HALF], (2, 1, 15, "16-31")),
    "export's CPUs are gone": (
        [step(EXPORT, cpus=[2, 3]), step(mask="8-15")],
        (1, None, 8, "8-15"),
    ),
    "apply twice": ([step(APPLY, trainers=4, rank=2), step(APPLY)], (4, 2, 7, "16-23")),
    "apply again, wider": (
        [step(APPLY, trainers=4, rank=2), step(APPLY, trainers=1)],
        (1, None, 31, "1-31"),
    ),
    "apply cannot leave run's slice": ([THIRD, step(APPLY, trainers=1)], (1, None, 8, "16-23")),
    "a rank under run": ([step(trainers=4), step(launch=(1, 4))], (4, 1, 7, "8-15")),
    "a rank's child": ([SECOND_HALF, step(), step(APPLY)], (2, 1, 15, "16-31")),
    "a rank inside a rank": ([SECOND_HALF, step(launch=(3, 4))], (4, 3, 4, "28-31")),
    "the same size inside a rank": ([SECOND_HALF, step(launch=(0, 2))], (2, 0, 8, "16-23")),
    "a rank out of range": ([step(launch=(3, 4), trainers=2)], (2, None, 15, "1-31")),
    "a bound rank": ([step(launch=(1, 4), mask="8-15", offered=32)], (4, 1, 8, "8-15")),
    "ranks bound to one socket": (
        [step(launch=(1, 4), mask="16-31", offered=32)],
        (4, 1, 8, "16-31"),
    ),
    "a rank with its launcher's mask": (
        [step(launch=(1, 4), mask="16-31", offered=16)],
        (4, 1, 4, "20-23"),
    ),
}


@pytest.mark.parametrize(("steps", "expected"), CHAINS.values(), ids=CHAINS)
def test_chain(steps, expected):
    assert follow(steps) == expected


@pytest.mark.parametrize(
    ("steps", "threads"),
    [
        ([step(), step()], 8),
        ([SECOND_HALF, step()], 4),
        ([SECOND_HALF, step(launch=(3, 4))], 1),
        ([SECOND_HALF, step(mask="16-27")], 4),
    ],
)
def test_a_quota_of_8_is_spent_once(steps, threads):
    assert follow(steps, quota=8.0)[2] == threads
