"""Write the files that describe a machine to an archive, without anything that identifies it."""

import io
import json
import os
import tarfile

from ..cpulist import format_list
from ..errors import Failure
from . import cgroups, gpus, hybrid, sysfs
from .archive import FORMAT_VERSION, MANIFEST
from .detect import read_machine
from .machine import NVIDIA, Machine, index_of
from .root import LSCPU_COPY, Root

CPU_FILES = (
    "online",
    "regs/identification/midr_el1",
    *hybrid.SPEED_FILES,
    *(
        f"topology/{name}"
        for name in (*sysfs.CORE_FILES, *sysfs.SOCKET_FILES, "core_id", "physical_package_id")
    ),
)
CACHE_FILES = ("level", "type", "size", "shared_cpu_list", "shared_cpu_map")
GPU_FILES = ("vendor", "device", "class", "numa_node", "local_cpulist", "local_cpus")
CPUINFO_KEYS = {
    *("processor", "cpu number", "vendor_id", "model name", "flags", "Features", "CPU part"),
    *("physical id", "core id", "siblings", "cpu cores", ""),
}
CGROUP_FILES = {
    "cpu": ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    "cpuset": cgroups.CPUSET_FILES,
}


def harmless_paths(root: Root) -> list[str]:
    paths = [f"{sysfs.CPU_FOLDER}/{name}" for name in ("online", "possible", "isolated")]
    for cpu in root.numbered(sysfs.CPU_FOLDER, "cpu"):
        folder = f"{sysfs.CPU_FOLDER}/cpu{cpu}"
        paths += (f"{folder}/{name}" for name in CPU_FILES)
        for index in root.numbered(f"{folder}/cache", "index"):
            paths += (f"{folder}/cache/index{index}/{name}" for name in CACHE_FILES)
    for node in root.numbered(sysfs.NODE_FOLDER, "node"):
        paths += (f"{sysfs.NODE_FOLDER}/node{node}/{name}" for name in ("cpulist", "cpumap"))
    return paths + [f"{folder}/cpu_core/cpus" for folder in hybrid.PMU_FOLDERS]


def gpu_files(root: Root) -> dict[str, str]:
    """Keep all that decides which GPU is whose, but no UUID, which is a serial number."""
    found = gpus.nvidia_gpus(root) or gpus.amd_gpus(root)
    files = dict.fromkeys(gpus.open_devices(root, found[0].vendor).values() if found else (), "")
    for gpu in found:
        paths = (f"{gpus.PCI_FOLDER}/{gpu.address}/{name}" for name in GPU_FILES)
        files.update({path: text for path in paths if (text := root.text(path))})
        if gpu.vendor == NVIDIA:
            minor = "" if gpu.minor is None else f"\nDevice Minor: {gpu.minor}"
            files[f"{gpus.DRIVER_FOLDER}/{gpu.address}/information"] = f"Model: {gpu.model}{minor}"
    for node in root.numbered(gpus.KFD_FOLDER, ""):
        facts = gpus.kfd_properties(root, node)
        lines = (f"{key} {facts[key]}" for key in gpus.KFD_KEYS if key in facts)
        files[f"{gpus.KFD_FOLDER}/{node}/properties"] = "\n".join(lines)
    return files


def cgroup_files(root: Root) -> dict[str, str]:
    """Copy the limits under made-up group names: real ones name containers, pods and users."""
    files = {"proc/self/cgroup": "", "proc/self/mountinfo": ""}
    for number, (controller, names) in enumerate(CGROUP_FILES.items(), 1):
        point, folders = (
            f"{cgroups.USUAL_MOUNT}/{controller}",
            cgroups.group_folders(root, controller),
        )
        group = ""
        for depth, folder in enumerate(reversed(folders)):
            group += "/group" if depth else ""
            for name in names:
                if text := root.text(f"{folder}/{name}"):
                    files[f"{point}{group}/{name}"] = text
        files["proc/self/cgroup"] += f"{number}:{controller}:{group or '/'}\n"
        files["proc/self/mountinfo"] += f"{number} 0 0:0 / /{point} rw - cgroup none {controller}\n"
    return files


def as_lscpu(machine: Machine) -> str:
    """Keep what a command or library told us, which no file would replay."""
    columns = [index_of(groups) for groups in (machine.cores, machine.sockets, machine.l3_groups)]
    columns.append({cpu: machine.node_ids[n] for cpu, n in index_of(machine.numa_nodes).items()})
    rows = (
        ",".join(map(str, [cpu, *(of.get(cpu, "") for of in columns)])) for cpu in machine.online
    )
    return "\n".join(["# CPU,Core,Socket,L3,Node", *rows])


def collect(root: Root) -> dict[str, str]:
    machine = read_machine(root)
    files = {path: text for path in harmless_paths(root) if (text := root.text(path))}
    cpuinfo = (root.text("proc/cpuinfo") or "").split("\n")
    files["proc/cpuinfo"] = "\n".join(
        line for line in cpuinfo if line.partition(":")[0].strip() in CPUINFO_KEYS
    )
    files["proc/self/status"] = f"Cpus_allowed_list:\t{format_list(machine.allowed)}"
    files.update(gpu_files(root))
    if machine.source != "sysfs":
        files[LSCPU_COPY] = as_lscpu(machine)
    return {MANIFEST: json.dumps({"version": FORMAT_VERSION}), **files, **cgroup_files(root)}


def write_capture(root: Root, path: str) -> None:
    packed = io.BytesIO()
    kind = {".tar": "", ".xz": "xz", ".bz2": "bz2"}.get(os.path.splitext(path)[1], "gz")
    with tarfile.open(fileobj=packed, mode=f"w:{kind}") as archive:  # type: ignore[call-overload]
        for name, text in collect(root).items():
            data = f"{text.rstrip()}\n".encode(errors="surrogateescape")
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    try:
        with open(path, "wb") as file:
            file.write(packed.getvalue())
    except OSError as error:
        raise Failure(f"cannot write {path!r}: {error.strerror}") from None
