"""Divide the machine into one slot for each command that runs at once."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..job.claim import options_within
from ..job.program import Program
from ..job.setup import Setup, resolve_group
from ..policy.counts import candidate_cpus, fair_share
from ..policy.gpus import Holding
from ..policy.locality import Geography, plan_near
from ..policy.notes import SURPRISE, WARNING, Notes
from ..policy.request import gather_options
from ..policy.slices import places
from ..policy.variables import change
from ..text import counted
from ..topology.gpus import open_devices, with_all_gpus
from ..topology.root import LiveRoot
from .devices import Device, find_devices, variables_for


class Slot(NamedTuple):
    cpus: list[int]
    devices: tuple[Device, ...]
    near: frozenset[int]
    """The CPUs that may stand in for its own, if other jobs hold those."""


class Layout(NamedTuple):
    setup: Setup
    """Its plan's slices are the slots' CPUs."""
    slots: list[Slot]
    threads: int | str
    notes: Notes

    def setup_on(self, cpus: list[int], devices: tuple[Device, ...]) -> Setup:
        """The plan of one command, whose count is the same on any CPUs."""
        setup, options = self.setup, options_within(self.setup)
        if isinstance(self.threads, int):
            # A ceiling, unlike a count that was asked for, is divided among a command's own ranks.
            options["ceiling"] = self.threads + setup.request.loaders
        undo = change(os.environ, variables_for(devices, setup.machine, os.environ))
        own = setup.within(cpus, options)
        if self.threads not in ("auto", own.plan.threads):
            own = setup.within(cpus, {**options, "threads": self.threads})
        change(os.environ, undo)
        return own._replace(is_quiet=True)


def groups_of(devices: list[Device], trainers: int) -> list[tuple[Device, ...]]:
    each = len(devices) // trainers
    if each > 1:  # those of one socket go together
        devices = sorted(devices, key=lambda device: device.gpu.cpus[:1] if device.gpu else [])
        return [tuple(devices[n * each : (n + 1) * each]) for n in range(trainers)]
    return [(devices[n % len(devices)],) if devices else () for n in range(trainers)]


def lay_out(
    given: Mapping[str, object], commands: int, earlier: Mapping[str, Any], shell: Program
) -> Layout:
    """`earlier` has the trainers and the threads of an earlier run, which stay unless given."""
    asked, notes = gather_options(given, os.environ), Notes()

    def plan(**changes: object) -> Setup:
        return resolve_group({**asked, "gpus": "off", **changes}, "sweep", shell)

    whole = plan(trainers=1, cpu0="avoid" if asked.get("cpu0") == "avoid" else "use")
    machine, devices = whole.machine, []
    if asked.get("gpus") != "off" and (machine := with_all_gpus(machine, LiveRoot())).gpus:
        files = len(open_devices(LiveRoot(), machine.gpus[0].vendor))
        devices = find_devices(machine, os.environ, files, notes)
    usable = fair_share(machine, whole.request, whole.plan.cpus) // whole_or_one(
        asked.get("threads")
    )
    usual = len(devices) or max(1, min(commands, usable))
    wanted = asked.get("trainers") or earlier.get("trainers") or usual
    trainers = min(wanted, len(whole.plan.cpus))
    if trainers < wanted:
        notes.add(f"each command needs a CPU of its own, so {wanted} cannot run at once", SURPRISE)
    setup, groups = plan(trainers=trainers), groups_of(devices, trainers)
    slices, count = setup.plan.slices, setup.plan.threads
    gpus = [device.gpu for device in devices if device.gpu]
    if gpus:
        leaders = gpus if trainers == 1 else [group[0].gpu for group in groups if group[0].gpu]
        pool = candidate_cpus(machine, setup.request, Notes())
        held = Holding(gpus=leaders, is_near=True)
        if near := plan_near(machine, setup.request, held, pool, notes):
            slices, count = near[0], max(1, near[1] - setup.request.loaders)
    threads = asked.get("threads") or earlier.get("threads") or count
    if earlier and threads != earlier["threads"]:
        notes.add(f"the earlier runs had --threads {earlier['threads']}", WARNING)
    elif threads != count and "threads" not in asked:
        notes.add(f"the earlier runs' count is kept; --threads {count} changes it", SURPRISE)
    slots = cut_slots(setup, slices, groups)
    in_use = sorted(cpu for each in slices for cpu in each)
    shaped = setup.plan._replace(cpus=in_use, slices=[slot.cpus for slot in slots])
    options = {**setup.options, **({"threads": "auto"} if threads == "auto" else {})}
    setup = setup._replace(machine=machine, plan=shaped, options=options)
    return Layout(setup, slots, threads, notes)


def whole_or_one(threads: object) -> int:
    return threads if isinstance(threads, int) else 1


def cut_slots(
    setup: Setup, slices: list[list[int]], groups: list[tuple[Device, ...]]
) -> list[Slot]:
    """All get as many CPUs: a job that counts them must get the same result in any slot."""
    cpus, size = [cpu for each in slices for cpu in each], min(map(len, slices))
    place = places(setup.machine, sorted(cpus))
    gpus = [device.gpu for group in groups for device in group if device.gpu]
    socket_of, slots = Geography(setup.machine, gpus).socket_of, []
    for whole, group in zip(slices, groups):
        own = sorted(sorted(whole, key=lambda cpu: (place[cpu], cpu))[-size:])
        sockets = {socket_of[cpu] for cpu in own}
        near = frozenset(cpu for cpu in cpus if not gpus or socket_of[cpu] in sockets)
        slots.append(Slot(own, group, near))
    return slots


def describe(layout: Layout) -> str:
    slots, threads = layout.slots, layout.threads
    parts = [counted(threads, "thread") if isinstance(threads, int) else "--threads auto"]
    parts.append(f"on {counted(len(slots[0].cpus), 'CPU')}")
    if devices := slots[0].devices:
        sharers = sum(slot.devices == devices for slot in slots)
        shared = f", which up to {sharers} share" * (sharers > 1)
        parts.append(f"and {counted(len(devices), 'GPU')}{shared}")
    return f"{len(slots)} at once, each with {' '.join(parts)}"
