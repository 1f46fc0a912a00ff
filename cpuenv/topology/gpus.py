"""NVIDIA GPUs and the CPUs beside each, without loading CUDA."""

from __future__ import annotations

from .machine import Gpu
from .root import Root

PCI_FOLDER = "sys/bus/pci/devices"
DRIVER_FOLDER = "proc/driver/nvidia/gpus"
NVIDIA = "0x10de"
GPU_CLASSES = ("0x0300", "0x0302")  # not its bridges, switches or audio functions


def addresses(root: Root) -> list[str]:
    """The driver's list comes first: in a container, PCI also shows other people's GPUs."""
    found = root.names(DRIVER_FOLDER) or [
        address
        for address in root.names(PCI_FOLDER)
        if root.text(f"{PCI_FOLDER}/{address}/vendor") == NVIDIA
        and (root.text(f"{PCI_FOLDER}/{address}/class") or "").startswith(GPU_CLASSES)
    ]
    return sorted(found, key=lambda address: (len(address), address))  # domains vary in length


def read_gpus(root: Root, nodes: dict[int, list[int]], online: list[int]) -> list[Gpu]:
    gpus = []
    for address in addresses(root):
        device = f"{PCI_FOLDER}/{address}"
        node = root.number(f"{device}/numa_node")
        local = root.cpus(f"{device}/local_cpulist", f"{device}/local_cpus")
        if node in nodes and not (local and nodes[node]):
            local = nodes[node]
        lines = (root.text(f"{DRIVER_FOLDER}/{address}/information") or "").splitlines()
        facts = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
        gpus.append(
            Gpu(
                address=address,
                cpus=online if local is None else sorted(set(online).intersection(local)),
                model=root.text(f"{device}/device") or facts.get("Model", ""),
                uuid=facts.get("GPU UUID", ""),
            )
        )
    return gpus
