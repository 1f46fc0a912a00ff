"""The GPUs that a sweep may hand out, and the variables that show a command only its own. Pure."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from ..policy.gpus import CUDA, HIP, UnknownOrder, gpu_lists, ordered_gpus
from ..policy.notes import SURPRISE, Notes
from ..text import whole_number
from ..topology.machine import AMD, Gpu, Machine


class Device(NamedTuple):
    name: str
    """As the runtime's variable has it."""
    identity: str
    """A PCI address or a UUID, by which it is claimed."""
    gpu: Gpu | None
    """None where the order of the GPUs is unknown."""


def entries(listed: str) -> list[str]:
    """As in CUDA, a bad entry ends the list."""
    names = map(str.strip, listed.split(","))
    good = takewhile(lambda name: name.isdecimal() or name.startswith(("GPU-", "MIG-")), names)
    return list(dict.fromkeys(good))


def find_devices(
    machine: Machine, environ: Mapping[str, str], device_files: int, notes: Notes
) -> list[Device]:
    """`device_files`: how many this process may open, for where nothing says whose they are."""
    *outer, inner = lists = gpu_lists(machine, environ)
    usable = [gpu for gpu in machine.gpus if gpu.is_open]
    count = (
        len(entries(outer[0])) if outer and outer[0] is not None else len(usable) or device_files
    )
    names = list(map(str, range(count))) if inner is None else entries(inner)
    try:
        gpus = ordered_gpus(machine, environ, Notes())
    except UnknownOrder as why:
        notes.add(f"a command's CPUs may not lie beside its GPU: {why}", SURPRISE)
        return [Device(name, stand_in(name, usable or machine.gpus), None) for name in names]
    if lists == [None] * len(lists):  # a scheduler may have granted only some
        names = [str(usable.index(gpu)) for gpu in gpus]
    return [Device(name, gpu.address, gpu) for name, gpu in zip(names, gpus)]


def stand_in(name: str, gpus: list[Gpu]) -> str:
    """An index stands for the GPU at that place in PCI order, so that sweeps agree on it."""
    index = whole_number(name)
    return gpus[index].address if index is not None and index < len(gpus) else name


def variables_for(
    devices: Sequence[Device], machine: Machine, environ: Mapping[str, str]
) -> dict[str, str]:
    if not devices:
        return {}
    is_amd = machine.gpus[0].vendor == AMD
    variables = [HIP, *[CUDA] * (CUDA in environ)] if is_amd else [CUDA]
    return dict.fromkeys(variables, ",".join(device.name for device in devices))
