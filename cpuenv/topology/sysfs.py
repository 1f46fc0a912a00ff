"""The CPU layout according to /sys."""

from __future__ import annotations

from ..cpulist import check_limit
from ..hints import Callable
from .machine import Layout, group_by
from .root import Root

CPU_FOLDER = "sys/devices/system/cpu"
NODE_FOLDER = "sys/devices/system/node"
CORE_FILES = ("thread_siblings_list", "core_cpus_list", "thread_siblings")
SOCKET_FILES = ("core_siblings_list", "package_cpus_list", "core_siblings")


def online_cpus(root: Root) -> list[int]:
    listed = root.cpus(f"{CPU_FOLDER}/online")
    if listed:
        return listed
    present = root.numbered(CPU_FOLDER, "cpu")
    check_limit(max(present, default=0))
    return [cpu for cpu in present if not is_switched_off(root, cpu)]


def is_switched_off(root: Root, cpu: int) -> bool:
    return root.text(f"{CPU_FOLDER}/cpu{cpu}/online") == "0"


def read_layout(root: Root, online: list[int]) -> Layout:
    def topology(cpu: int, names: tuple[str, ...]) -> list[int] | None:
        return root.cpus(*(f"{CPU_FOLDER}/cpu{cpu}/topology/{name}" for name in names))

    # Sibling lists identify a core; (package id, core id) pairs repeat on some machines.
    cores = shared_groups(online, lambda cpu: topology(cpu, CORE_FILES))
    if not cores:
        return Layout(source="sysfs", online=online)
    sockets = shared_groups(online, lambda cpu: topology(cpu, SOCKET_FILES)) or group_by(
        online, lambda cpu: root.number(f"{CPU_FOLDER}/cpu{cpu}/topology/physical_package_id")
    )
    l3_groups = shared_groups(online, lambda cpu: l3_sharers(root, cpu))
    return Layout(source="sysfs", online=online, cores=cores, sockets=sockets, l3_groups=l3_groups)


def shared_groups(online: list[int], sharers: Callable[[int], list[int] | None]) -> list[list[int]]:
    """Ask only one CPU of each group who its sharers are: that keeps the reading linear."""
    waiting, groups = set(online), []
    for cpu in online:
        if cpu in waiting and (members := sharers(cpu)):
            groups.append(sorted(waiting.intersection(members) | {cpu}))
            waiting.difference_update(groups[-1])
    return groups


def l3_sharers(root: Root, cpu: int) -> list[int] | None:
    caches = f"{CPU_FOLDER}/cpu{cpu}/cache"
    for index in reversed(root.numbered(caches, "index")):
        cache = f"{caches}/index{index}"
        level = root.number(f"{cache}/level") or 0
        if level == 3:
            return root.cpus(f"{cache}/shared_cpu_list", f"{cache}/shared_cpu_map")
        if level < 3:
            break
    return None


def read_nodes(root: Root) -> dict[int, list[int]]:
    return {
        node: root.cpus(f"{NODE_FOLDER}/node{node}/cpulist", f"{NODE_FOLDER}/node{node}/cpumap")
        or []
        for node in root.numbered(NODE_FOLDER, "node")
    }
