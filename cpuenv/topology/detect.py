"""Put the sources together into one Machine."""

from __future__ import annotations

import os

from ..cpulist import parse_list
from ..errors import BadUsage
from . import cgroups, sysfs
from .hybrid import fast_cpus
from .machine import Layout, Machine, group_by, index_of
from .root import FolderRoot, LiveRoot, Root


def read_machine(root: Root, process: str = "self") -> Machine:
    """Read the machine, with the mask and quota of `process` (a pid, or "self")."""
    mask = read_mask(root, process)
    listed = sysfs.online_cpus(root)
    if not root.live:
        mask = without_empty_slots(root, mask, listed)
    # The mask wins over files: LXC, for one, renumbers the CPUs that it lists.
    layout = read_layout(root, sorted({*listed, *mask}) if listed else [])
    online = sorted({*(listed or layout.online), *mask})
    if not online:
        raise BadUsage("the sysroot describes no CPU: it needs the proc/ or sys/ of a machine")

    cpuset = None if mask else cgroups.read_cpuset(root, process, online)
    core_of, socket_of = index_of(layout.cores or []), index_of(layout.sockets or [])
    l3_of = index_of(layout.l3_groups or [])
    cores = group_by(online, lambda cpu: core_of.get(cpu, -1 - cpu))
    all_nodes = sysfs.read_nodes(root) or layout.nodes or {}
    nodes = nodes_with_cpus(all_nodes, online)
    gpus = []
    if len(all_nodes) > 1:  # elsewhere it would change nothing, and asking can wake a GPU
        from .gpus import read_gpus

        gpus = read_gpus(root, all_nodes, online)
    isolated = root.cpus(f"{sysfs.CPU_FOLDER}/isolated") or []
    return Machine(
        online=online,
        cores=cores,
        sockets=group_by(online, socket_of.get),
        numa_nodes=list(nodes.values()),
        node_ids=list(nodes),
        l3_groups=group_by(online, lambda cpu: l3_of.get(cpu, -1 - socket_of.get(cpu, 0))),
        allowed=mask or sorted(set(online).intersection(cpuset or ())) or online,
        fast_cpus=layout.fast or fast_cpus(root, cores),
        isolated=sorted(set(online).intersection(isolated)),
        hyperthreading=len(cores) < len(online),
        quota=cgroups.read_quota(root, process),
        gpus=gpus,
        can_pin=hasattr(os, "sched_setaffinity") or not root.live,
        source=layout.source,
    )


def read_layout(root: Root, online: list[int]) -> Layout:
    """Return the first account that knows the cores, else the first that knows any CPU."""
    best = sysfs.read_layout(root, online)
    if best.cores:
        return best
    from . import fallbacks

    for source in fallbacks.from_cpuinfo, fallbacks.from_lscpu:
        layout = source(root)
        if layout.cores:
            return layout
        best = best if best.online else layout
    return fallbacks.from_psutil() if root.live and not best.online else best


def nodes_with_cpus(all_nodes: dict[int, list[int]], online: list[int]) -> dict[int, list[int]]:
    unplaced, nodes = set(online), {}
    for node, cpus in sorted(all_nodes.items()):
        if members := sorted(unplaced.intersection(cpus)):
            nodes[node] = members
            unplaced.difference_update(members)
    return nodes or {0: online}


def read_mask(root: Root, process: str) -> list[int]:
    if root.live and hasattr(os, "sched_getaffinity"):
        try:
            return sorted(os.sched_getaffinity(0 if process == "self" else int(process)))
        except OSError:
            pass
    for line in (root.text(f"proc/{process}/status") or "").split("\n"):
        if line.startswith("Cpus_allowed_list:"):
            try:
                return parse_list(line.partition(":")[2])
            except BadUsage:
                raise
            except ValueError:
                break
    return []


def without_empty_slots(root: Root, mask: list[int], online: list[int]) -> list[int]:
    """Unlike the system call, the status file also lists offline CPUs and hot-plug slots."""
    extra = set(mask).difference(online)
    if not extra or not online:
        return mask
    absent = set(root.cpus(f"{sysfs.CPU_FOLDER}/offline") or ())
    if set(mask).issuperset(online):
        absent.update(root.cpus(f"{sysfs.CPU_FOLDER}/possible") or ())
    absent.update(cpu for cpu in extra - absent if sysfs.is_switched_off(root, cpu))
    return sorted(set(mask) - (extra & absent)) or mask


def open_root(sysroot: str | os.PathLike[str] | None) -> Root:
    if sysroot is None:
        return LiveRoot()
    path = os.fspath(sysroot)
    if os.path.isdir(path):
        return FolderRoot(path)
    if not os.path.isfile(path):
        raise BadUsage(f"sysroot {path!r} is not a folder or a file")
    from .archive import read_archive

    return read_archive(path)
