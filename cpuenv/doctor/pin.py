"""Apply a plan's CPUs to a job that is already running."""

import os
from collections.abc import Mapping

from ..cpulist import format_list, name_cpus
from ..errors import Failure
from ..job.environment import slice_of
from ..job.ranks import find_launch
from ..job.setup import Setup
from ..libraries.catalog import VARIABLES
from ..policy.allocator import Software
from ..policy.notes import WARNING, Notes
from ..policy.planner import make_plan
from ..policy.request import OPTIONS, Request, gather_options
from ..system import procfs
from ..system.masks import move_threads, restore_masks
from ..system.tree import ProcessTree, require_process
from ..text import counted
from ..topology.cgroups import read_cpuset
from ..topology.detect import read_machine
from ..topology.root import LiveRoot
from .processes import known_environment
from .sampler import Sampler

LOOK_SECONDS = 0.5
Masks = dict[int, dict[int, list[int]]]
"""By process, then by thread."""


def plan_for_job(pid: int, given: Mapping[str, object]) -> Setup:
    """Plan from the CPUs that the job or this shell may use: its own mask may be the fault."""
    asked = gather_options(given, os.environ)
    require_process(pid, status=1)
    members = ProcessTree(pid).refresh()
    machine = read_machine(LiveRoot(), str(pid))
    masks = (procfs.mask_of(tid) for member in members for tid in procfs.thread_ids(member))
    reach = set(procfs.mask_of(0)).union(*masks)
    machine = machine._replace(
        allowed=sorted(reach.intersection(read_cpuset(LiveRoot(), str(pid)) or reach))
    )
    launches = filter(None, (find_launch(procfs.environment_at_exec(member)) for member in members))
    trainers = max((launch.size or launch.rank + 1 for launch in launches), default=1)
    options = {"trainers": trainers, **{n: v for n, v in asked.items() if OPTIONS[n].movable}}
    notes = Notes()
    for name in asked.keys() - options.keys():
        notes.add(f"{OPTIONS[name].flag} cannot change in a running job", WARNING)
    if unknown := [member for member in members if known_environment(member) is None]:
        notes.add(
            f"the ranks of {counted(len(unknown), 'process')} are unknown, since their variables"
            " cannot be read: pin each by its pid, with --trainers and --rank",
            WARNING,
        )
    environ = procfs.environment_at_exec(pid)
    about_gpus = {
        name: value for name, value in environ.items() if "GPUS" in name or "DEVICE" in name
    }
    plan = make_plan(machine, Request(**options), about_gpus, VARIABLES, Software(), notes)
    return Setup(machine=machine, options=options, software=Software(), plan=plan, notes=notes)


def cpus_for(pid: int, setup: Setup) -> list[int]:
    rank, launch = setup.plan.rank, find_launch(procfs.environment_at_exec(pid))
    if rank is None and launch and launch.rank < setup.plan.trainers:
        rank = launch.rank
    own = slice_of(setup, rank)
    return own.loading if own.loading and procfs.name_of(pid) == "pt_data_worker" else own.training


def refuse_a_squeeze(pid: int, setup: Setup) -> None:
    sampler = Sampler()
    sampler.follow(ProcessTree(pid), LOOK_SECONDS)
    crowds: dict[tuple[int, ...], list[tuple[int, ...]]] = {}
    for thread in sampler.window().busy:
        crowds.setdefault(tuple(cpus_for(thread.pid, setup)), []).append(thread.mask)
    for cpus, masks in crowds.items():
        held = set().union(*masks)
        if len(cpus) < min(len(masks), len(held)):
            hint = ", keep CPU0 with --cpu0 use" if held - set(cpus) == {0} else ""
            raise Failure(
                f"that would squeeze {counted(len(masks), 'busy thread')} onto {name_cpus(cpus)};"
                " pools cannot be resized from outside, and spinning threads that share a CPU can"
                f" be many times slower. Restart the job under `cpuenv run`{hint}, or add --force"
            )


def pin_job(pid: int, setup: Setup) -> Masks:
    """Move the whole tree, or nothing. Return the masks that it had."""
    tree, before = ProcessTree(pid), Masks()
    for _ in range(10):  # children that start meanwhile may have inherited the old mask
        fresh = [member for member in tree.refresh() if member not in before]
        for member in fresh:
            before[member] = {tid: procfs.mask_of(tid) for tid in procfs.thread_ids(member)}
            try:
                move_threads(cpus_for(member, setup), member)
            except OSError as error:
                for masks in before.values():
                    restore_masks(masks)
                raise Failure(
                    f"cannot pin process {member}: {error.strerror}; nothing was changed"
                ) from None
        if not fresh:
            break
    return before


def undo_commands(before: Masks) -> list[str]:
    commands = []
    for pid, masks in before.items():
        if main := masks.get(pid):
            commands.append(f"taskset -a -c -p {format_list(main)} {pid}")
            odd = {tid: mask for tid, mask in masks.items() if mask and mask != main}
            commands += (f"taskset -c -p {format_list(mask)} {tid}" for tid, mask in odd.items())
    return commands
