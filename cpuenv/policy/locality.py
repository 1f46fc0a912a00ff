"""Give each rank the slice beside its GPU. That changes the slices' order, and nothing else."""

from __future__ import annotations

from ..text import whole_number
from ..topology.machine import Gpu, Machine
from .notes import PLACE, SURPRISE, Notes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def visible_gpus(machine: Machine, environ: Mapping[str, str], notes: Notes) -> list[Gpu]:
    """Return the GPUs in CUDA's order, or none if that order is unknown."""
    gpus, listed = machine.gpus, environ.get("CUDA_VISIBLE_DEVICES")
    names = list(map(str, range(len(gpus)))) if listed is None else listed.split(",")
    visible: list[Gpu] = []
    by_index = False
    for name in map(str.strip, names):
        if (index := whole_number(name)) is not None:
            matches, by_index = gpus[index : index + 1], True
        else:
            matches = [gpu for gpu in gpus if name.startswith("GPU-") and gpu.uuid.startswith(name)]
        if len(matches) != 1:  # as in CUDA, a bad entry ends the list
            break
        if matches[0] in visible:
            return []
        visible += matches
    if visible and by_index and environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        if len({gpu.model for gpu in gpus}) > 1:
            notes.add(
                "GPU locality is skipped: the GPUs differ, so their order is unknown"
                " without CUDA_DEVICE_ORDER=PCI_BUS_ID",
                PLACE,
            )
            return []
        notes.add("GPUs of one model are taken to be numbered in PCI order", PLACE)
    return visible


def beside_gpus(
    machine: Machine, slices: list[list[int]], environ: Mapping[str, str], notes: Notes
) -> list[list[int]]:
    gpus = visible_gpus(machine, environ, notes)
    if len(gpus) == 1 < len(machine.gpus) and len(slices) > 1:
        # Each rank may have been shown another GPU, and then they would order the slices apart.
        notes.add("GPU locality is skipped: only one of the GPUs is visible", PLACE)
        return slices
    wishes = {rank: set(gpu.cpus) for rank, gpu in enumerate(gpus[: len(slices)])}
    wishes = {rank: cpus for rank, cpus in wishes.items() if len(cpus) < len(machine.online)}
    free, chosen = list(slices), {}
    for least_overlap in 1.0, 0.5:
        for rank, near in wishes.items():
            fits = (s for s in free if len(near.intersection(s)) >= least_overlap * len(s))
            if rank not in chosen and (best := next(fits, None)):
                chosen[rank] = best
                free.remove(best)
    rest = iter(free)
    ordered = [chosen.get(rank) or next(rest) for rank in range(len(slices))]
    remote = [rank for rank, near in wishes.items() if near.isdisjoint(ordered[rank])]
    for rank in remote:
        has_cpus = any(not wishes[rank].isdisjoint(cpus) for cpus in slices)
        notes.add(
            f"rank {rank} is remote from its GPU {gpus[rank].address}, whose node has"
            f" {'no slice left' if has_cpus else 'no allowed CPU'}",
            PLACE | SURPRISE,
        )
    if len(slices) > 1 and len(remote) < len(wishes):
        notes.add("ranks get the slices beside their GPUs", PLACE)
    return ordered
