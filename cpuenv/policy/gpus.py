"""Which GPUs are this job's, and which of them is each rank's."""

from __future__ import annotations

from ..cpulist import parse_list
from ..hints import Mapping
from ..record import Record
from ..text import whole_number
from ..topology.machine import AMD, Gpu, Machine
from .handoff import GPU_VARIABLES, gpus_mark
from .notes import PLACE, SURPRISE, Notes
from .request import Request

CUDA, ROCR, HIP = GPU_VARIABLES
SLURM_LISTS = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS")


class UnknownOrder(Exception):
    pass


class Holding(Record):
    gpus: list[Gpu]
    """One for each slice to cut, if `is_near`. There may be more of them than ranks."""
    is_near: bool = False
    own: int | None = None
    """Which of them this rank sees, if it sees no other."""


def slurm_gpus(machine: Machine, listed: str) -> list[Gpu]:
    try:
        return [machine.gpus[index] for index in parse_list(listed)]
    except (ValueError, IndexError):
        return []


def counted_from(machine: Machine, environ: Mapping[str, str], listed: str | None) -> list[Gpu]:
    """Return the GPUs that the runtime numbers from 0, to which the indices `listed` refer."""
    gpus = machine.gpus
    if any(gpu.is_open is None for gpu in gpus):
        raise UnknownOrder("only some device files are here, and nothing says whose they are")
    granted = slurm_gpus(machine, next(filter(None, map(environ.get, SLURM_LISTS)), ""))
    if not all(gpu.is_open for gpu in gpus) or not granted:
        return [gpu for gpu in gpus if gpu.is_open]
    # Slurm renumbers a job's GPUs only where it hides the others.
    indices = [n for n in map(whole_number, (listed or "").split(",")) if n is not None]
    if any(index >= len(granted) for index in indices):
        return gpus
    if (
        indices
        and all(gpus[n] in granted for n in indices)
        and any(gpus[n] != granted[n] for n in indices)
    ):
        raise UnknownOrder("Slurm may or may not have renumbered the GPUs")
    return granted


def picked(gpus: list[Gpu], listed: str | None) -> list[Gpu]:
    chosen: list[Gpu] = []
    for name in map(str.strip, listed.split(",")) if listed else ():
        if (index := whole_number(name)) is not None:
            matches = gpus[index : index + 1]
        elif name.startswith("MIG-") or (name.startswith("GPU-") and not any(g.uuid for g in gpus)):
            raise UnknownOrder("no file says which GPU has that UUID")
        else:
            matches = [g for g in gpus if g.uuid.lower().startswith(name.lower()) and name[4:]]
        if len(matches) != 1:  # as in CUDA, a bad entry ends the list
            break
        if matches[0] in chosen:
            return []
        chosen += matches
    return gpus if listed is None else chosen


def gpu_lists(machine: Machine, environ: Mapping[str, str]) -> list[str | None]:
    """The lists that narrow the GPUs, in turn: HIP picks from what ROCr has left."""
    if machine.gpus and machine.gpus[0].vendor == AMD:
        return [environ.get(ROCR), environ.get(HIP) or environ.get(CUDA)]
    return [environ.get(CUDA)]


def ordered_gpus(machine: Machine, environ: Mapping[str, str], notes: Notes) -> list[Gpu]:
    """Return the GPUs in the runtime's order, or raise UnknownOrder."""
    lists = gpu_lists(machine, environ)
    first = next((listed for listed in lists if listed is not None), None)
    gpus = pool = counted_from(machine, environ, first)
    for listed in lists:
        gpus = picked(gpus, listed)
    by_index = first is None or any(map(str.isdecimal, map(str.strip, first.split(","))))
    is_certain = environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len(pool) == 1
    if gpus and by_index and not (is_certain or gpus[0].is_in_order):
        if len({gpu.model for gpu in pool}) > 1:
            raise UnknownOrder("the GPUs differ, so their order needs CUDA_DEVICE_ORDER=PCI_BUS_ID")
        notes.add("GPUs of one model are taken to be numbered in PCI order", PLACE)
    return gpus


def visible_gpus(machine: Machine, environ: Mapping[str, str], notes: Notes) -> list[Gpu]:
    """Return the GPUs in the runtime's order, or none if that order is unknown."""
    try:
        return ordered_gpus(machine, environ, notes)
    except UnknownOrder as why:
        notes.add(f"GPU locality is skipped: {why}", PLACE | SURPRISE)
        return []


def marked_variables(mark: str) -> dict[str, str]:
    try:
        values = bytes.fromhex(mark).decode(errors="replace").split(";")
    except ValueError:
        return {}
    return {name: value for name, value in zip(GPU_VARIABLES, values) if mark and value != "all"}


def holding(
    machine: Machine, request: Request, environ: Mapping[str, str], outer: str | None, notes: Notes
) -> Holding:
    """`outer` marks the GPUs that all ranks were given. None: the ones that this process sees."""
    trainers, is_asked = request.trainers, request.gpus == "near"
    gpus = visible_gpus(machine, environ, notes) if request.gpus != "off" else []
    if not gpus:
        return Holding(gpus=[])
    if len(gpus) > 1 or trainers == 1 or outer in (None, gpus_mark(environ)):
        if trainers == 1:
            return Holding(gpus=gpus, is_near=is_asked)
        is_near = is_asked or len(gpus) == trainers
        return Holding(gpus=[gpus[rank % len(gpus)] for rank in range(trainers)], is_near=is_near)

    # Each rank may see another GPU. All of them cut the same shares, one for each GPU of the job.
    given = marked_variables(outer or "")
    slurms = {
        name: environ[name] for name in (*SLURM_LISTS, "CUDA_DEVICE_ORDER") if name in environ
    }
    guesses = [
        visible_gpus(machine, {**slurms, **given}, Notes()) if given else [],
        *(slurm_gpus(machine, environ.get(name, "")) for name in SLURM_LISTS),
        [gpu for gpu in machine.gpus if gpu.is_open],
        machine.gpus,
    ]
    may_be_more = is_asked and request.rank is not None
    are_enough = (whole_number(environ.get("SLURM_GPUS_ON_NODE")) or trainers) >= trainers
    for jobs in guesses if are_enough else ():
        if gpus[0] in jobs and (len(jobs) == trainers or (may_be_more and len(jobs) > trainers)):
            if request.rank is not None and not given:
                notes.add(
                    "this rank sees one GPU, so cpuenv assumes one GPU a rank;"
                    " if ranks share it, add --gpus off",
                    PLACE | SURPRISE,
                )
            return Holding(gpus=jobs, is_near=True, own=jobs.index(gpus[0]))
    if request.rank is not None:
        notes.add(
            "GPU locality is skipped: this rank sees one GPU, and cannot tell the other ranks'",
            PLACE | SURPRISE * is_asked,
        )
    return Holding(gpus=[])
