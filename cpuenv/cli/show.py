"""cpuenv show"""

import json
import os
from collections.abc import Sized
from itertools import cycle
from string import ascii_uppercase
from typing import TYPE_CHECKING

import click

from ..cpulist import name_cpus
from ..errors import BadUsage
from ..job.program import usual_python
from ..job.setup import Setup, resolve, with_memory_note
from ..job.summary import headline
from ..policy.gpus import holding, visible_gpus
from ..policy.locality import Geography
from ..policy.notes import Notes
from ..text import counted
from ..topology.machine import Gpu, Machine
from .cpumap import draw_map
from .layout import heading, wrapped
from .options import json_option, plan_options, sysroot_option

if TYPE_CHECKING:
    from ..job.claimants import Claim  # needs fcntl

JSON_VERSION = 1
MOST_RANKS_NAMED = 8
MOST_LISTED = 2_000_000


@click.command(short_help="Show the machine, what `run` would do, and why.")
@plan_options
@sysroot_option
@json_option
@click.option("-v", "--verbose", is_flag=True, help="Add the CPU model, L3 groups and sockets.")
def show(sysroot: str | None, as_json: bool, verbose: bool, **given: object) -> None:
    """Draw the machine's CPUs, with the trainer that `cpuenv run` would give each to.

    \b
    Examples:
      cpuenv show --trainers 4
      cpuenv show --sysroot machine.tar.gz --json
    """
    setup = resolve(given, sysroot=sysroot, program=usual_python())
    setup = with_memory_note(setup) if sysroot is None else setup
    claims = claims_on(setup.machine) if sysroot is None and os.name == "posix" else []
    if as_json:
        if sum(map(len, setup.plan.slices)) > MOST_LISTED:
            raise BadUsage(
                f"the slices would list more than the limit of {MOST_LISTED:,} CPUs;"
                " leave out --json"
            )
        machine, plan = setup.machine._asdict(), setup.plan._asdict()
        machine["gpus"] = [{"address": g.address, "cpus": g.cpus} for g in setup.machine.gpus]
        report = {"machine": machine, "plan": plan, "claims": [each._asdict() for each in claims]}
        click.echo(json.dumps({"version": JSON_VERSION, **report}))
        return
    lines = [heading("Machine"), *describe_machine(setup.machine)]
    if verbose:
        lines += describe_details(setup.machine, is_live=sysroot is None)
    holders = [*zip(cycle(ascii_uppercase), (each for each in claims if not each.waiting))]
    claimed = {cpu: letter for letter, claim in holders for cpu in claim.cpus}
    marks = {gpu: f"; claimed by {letter}" for letter, claim in holders for gpu in claim.gpus}
    gpus = [(gpu, use + marks.get(gpu.address, "")) for gpu, use in describe_gpus(setup)]
    lines += [
        "",
        *draw_map(setup.machine, setup.plan, gpus, claimed),
        "",
        *describe_claims(claims),
        *describe_plan(setup),
    ]
    click.echo("\n".join(lines))


def claims_on(machine: Machine) -> "list[Claim]":
    from ..job.claimants import list_claims

    return list_claims(machine)


def describe_claims(claims: "list[Claim]") -> list[str]:
    if not claims:
        return []
    from ..job.claimants import describe_process

    lines = [heading("Claims")]
    for letter, claim in zip(cycle(ascii_uppercase), claims):
        things = [name_cpus(claim.cpus)] * bool(claim.cpus) + [f"GPU {gpu}" for gpu in claim.gpus]
        label, verb = ("-", "waits for a share of") if claim.waiting else (letter, "holds")
        text = f"{describe_process(claim.pid)} {verb} {', '.join(things)}"
        lines.append(wrapped(text, f"  {label} "))
    return [*lines, ""]


def describe_machine(machine: Machine) -> list[str]:
    counts: dict[str, Sized] = {
        "CPU": machine.online,
        "core": machine.cores,
        "socket": machine.sockets,
        "NUMA node": machine.numa_nodes,
    }
    facts = [counted(len(items), noun) for noun, items in counts.items()]
    facts.append(f"hyper-threading {'on' if machine.hyperthreading else 'off'}")
    quota = f"cgroup quota of {machine.quota:g} CPUs" if machine.quota else "no cgroup quota"
    lines = [", ".join(facts), f"allowed: {name_cpus(machine.allowed)}; {quota}"]
    if machine.fast_cpus != machine.online:
        lines.append(f"fast cores: {name_cpus(machine.fast_cpus)}")
    return [wrapped(line) for line in lines]


def describe_gpus(setup: Setup) -> list[tuple[Gpu, str]]:
    """Say of each GPU whose it is, and how far that rank's slice is from it."""
    machine, plan = setup.machine, setup.plan
    land, request = Geography(machine, machine.gpus), setup.request._replace(gpus="auto")
    visible = visible_gpus(machine, os.environ, Notes())
    held = holding(machine, request, os.environ, setup.outer_gpus, Notes())
    users = [(rank % plan.trainers, gpu) for rank, gpu in enumerate(held.gpus)]
    if held.own is not None or not users:
        users = [(plan.rank or 0, gpu) for gpu in visible]
    described = []
    for gpu in machine.gpus:
        ranks = [rank for rank, its in users if its is gpu][:MOST_RANKS_NAMED]
        places = (f"rank {rank}, {land.distance(gpu, plan.slices[rank])}" for rank in ranks)
        idle = "no rank" if gpu in visible else "not known to be this job's"
        described.append((gpu, "; ".join(places) or idle))
    return described


def describe_details(machine: Machine, is_live: bool) -> list[str]:
    lines = [f"read from {machine.source}"]
    if is_live:
        from ..topology.model import read_model

        name, instruction_sets = read_model()
        lines.append(f"model: {name}; instruction sets: {' '.join(instruction_sets) or 'unknown'}")
    for noun, groups in ("socket", machine.sockets), ("L3 group", machine.l3_groups):
        lines += (f"{noun} {n}: {name_cpus(group)}" for n, group in enumerate(groups))
    return [wrapped(line, rest="    ") for line in lines]


def describe_plan(setup: Setup) -> list[str]:
    plan = setup.plan
    lines = [heading("Plan"), wrapped(headline(setup, pins=True))]
    if plan.trainers > 1 and plan.slices[0] != plan.slices[1]:
        lines += (
            wrapped(name_cpus(cpus), f"  trainer {n}: ") for n, cpus in enumerate(plan.slices)
        )
    settings = " ".join(f"{name}={value}" for name, value in plan.env.items() if name[0] != "_")
    lines += ["", heading("Variables"), wrapped(settings), "", heading("Why")]
    for note in plan.notes:
        lines.append(wrapped(f"warning: {note}" if note in plan.warnings else note, "  - "))
    return lines
