"""NVIDIA's and AMD's GPUs and the CPUs beside each, without loading a GPU library."""

from __future__ import annotations

from ..text import whole_number
from .machine import AMD, NVIDIA, Gpu, Machine
from .root import Root

PCI_FOLDER = "sys/bus/pci/devices"
DRIVER_FOLDER = "proc/driver/nvidia/gpus"
KFD_FOLDER = "sys/class/kfd/kfd/topology/nodes"
KFD_KEYS = ("simd_count", "domain", "location_id", "drm_render_minor")
# Not their bridges, switches or audio functions.
GPU_CLASSES = {NVIDIA: ("0x0300", "0x0302"), AMD: ("0x0300", "0x0302", "0x0380", "0x1200")}
DEVICE_FILES = {NVIDIA: ("dev", "nvidia"), AMD: ("dev/dri", "renderD")}


def in_pci_order(addresses: list[str]) -> list[str]:
    return sorted(addresses, key=lambda address: (len(address), address))  # domains vary in length


def on_the_bus(root: Root, vendor: str) -> list[str]:
    return [
        address
        for address in root.names(PCI_FOLDER)
        if root.text(f"{PCI_FOLDER}/{address}/vendor") == vendor
        and (root.text(f"{PCI_FOLDER}/{address}/class") or "").startswith(GPU_CLASSES[vendor])
    ]


def nvidia_gpus(root: Root) -> list[Gpu]:
    """The driver's list comes first: in a container, PCI also shows other people's GPUs."""
    gpus = []
    for address in in_pci_order(root.names(DRIVER_FOLDER) or on_the_bus(root, NVIDIA)):
        lines = (root.text(f"{DRIVER_FOLDER}/{address}/information") or "").splitlines()
        facts = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
        model, uuid = facts.get("Model", ""), facts.get("GPU UUID", "")
        minor = whole_number(facts.get("Device Minor"))
        gpus.append(Gpu(address=address, vendor=NVIDIA, model=model, uuid=uuid, minor=minor))
    return gpus


def kfd_properties(root: Root, node: int) -> dict[str, int]:
    lines = (root.text(f"{KFD_FOLDER}/{node}/properties") or "").splitlines()
    pairs = (line.partition(" ") for line in lines)
    return {key: int(value) for key, _, value in pairs if value.isdecimal() and len(value) <= 20}


def amd_gpus(root: Root) -> list[Gpu]:
    """ROCm counts in its driver's order, which often is not PCI's."""
    gpus = []
    for node in root.numbered(KFD_FOLDER, ""):
        facts = kfd_properties(root, node)  # unreadable where a cgroup denies the device
        if facts.get("simd_count"):
            bus, slot = divmod(facts.get("location_id", 0), 256)
            gpus.append(
                Gpu(
                    address=f"{facts.get('domain', 0):04x}:{bus:02x}:{slot >> 3:02x}.0",
                    vendor=AMD,
                    uuid=f"GPU-{facts['unique_id']:016x}" if facts.get("unique_id") else "",
                    minor=facts.get("drm_render_minor"),
                    is_in_order=True,
                )
            )
    return gpus or [Gpu(address=each, vendor=AMD) for each in in_pci_order(on_the_bus(root, AMD))]


def open_devices(root: Root, vendor: str) -> dict[int, str]:
    """The device files that this process may use, by their numbers."""
    folder, prefix = DEVICE_FILES[vendor]
    paths = {number: f"{folder}/{prefix}{number}" for number in root.numbered(folder, prefix)}
    return {number: path for number, path in paths.items() if root.may_open(path)}


def read_gpus(root: Root, nodes: dict[int, list[int]], online: list[int]) -> list[Gpu]:
    found = nvidia_gpus(root) or amd_gpus(root)
    devices, usable = open_devices(root, found[0].vendor) if found else {}, set(online)
    gpus = []
    for gpu in found:
        device = f"{PCI_FOLDER}/{gpu.address}"
        node = root.number(f"{device}/numa_node")
        local = root.cpus(f"{device}/local_cpulist", f"{device}/local_cpus")
        if node in nodes and not (local and nodes[node]):
            local = nodes[node]
        # The driver makes its device files at their first use, so none at all says nothing.
        is_open = gpu.minor in devices if gpu.minor is not None else None
        gpus.append(
            gpu._replace(
                cpus=online if local is None else sorted(usable.intersection(local)),
                model=root.text(f"{device}/device") or gpu.model,
                is_open=is_open if 0 < len(devices) < len(found) else True,
            )
        )
    return gpus


def with_all_gpus(machine: Machine, root: Root) -> Machine:
    """A machine of one node is read without its GPUs, since they do not change a plan."""
    nodes = dict(zip(machine.node_ids, machine.numa_nodes))
    return machine._replace(gpus=machine.gpus or read_gpus(root, nodes, machine.online))
