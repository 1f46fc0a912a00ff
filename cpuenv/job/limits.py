"""Read this process's limits on processes, memory and open files."""

from __future__ import annotations

import os
import sys

from ..policy.limits import Limits
from ..system import procfs
from ..text import whole_number
from ..topology.cgroups import group_folders
from ..topology.root import LiveRoot, Root


def read_limits(root: Root) -> Limits:
    soft = {name: values[0] for name, values in procfs.limits("self").items()}
    tasks = {}
    if (most := soft.get("Max processes")) and os.getuid():  # it does not hold for root
        tasks["ulimit -u"] = most
    for folder in group_folders(root, "pids"):
        if most := whole_number(root.text(f"{folder}/pids.max")):
            room = most - (whole_number(root.text(f"{folder}/pids.current")) or 1) + 1
            tasks[f"the cgroup's pids.max of {most}"] = room
    return Limits(
        stack_bytes=soft.get("Max stack size"),
        address_bytes=soft.get("Max address space"),
        files=soft.get("Max open files"),
        tasks=tasks,
    )


def free_bytes() -> int:
    root, words = LiveRoot(), procfs.read(".", "meminfo").partition(b"MemAvailable:")[2].split()
    free = [int(words[0]) << 10 if words else sys.maxsize]
    for folder in group_folders(root, "memory"):
        limit = root.text(f"{folder}/memory.max") or root.text(f"{folder}/memory.limit_in_bytes")
        if most := whole_number(limit):
            rows = map(str.split, (root.text(f"{folder}/memory.stat") or "").splitlines())
            used = ("anon", "shmem", "total_rss")  # the page cache gives way
            free.append(most - sum(int(row[1]) for row in rows if row[0] in used))
    return min(free)
