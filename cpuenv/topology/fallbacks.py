"""The CPU layout where /sys does not give it: /proc/cpuinfo, lscpu and psutil."""

from __future__ import annotations

import os
import sys

from ..cpulist import check_limit
from ..text import whole_number
from .machine import Layout, group_by
from .root import Root


def cpuinfo_entries(root: Root) -> dict[int, dict[str, int]]:
    """Return the numeric fields of each processor in /proc/cpuinfo."""
    entries: dict[int, dict[str, int]] = {}
    current: dict[str, int] = {}
    for line in (root.text("proc/cpuinfo") or "").splitlines():
        key, _, value = (part.strip() for part in line.partition(":"))
        if key.startswith("processor "):  # s390: "processor 3: version = ..."
            key, value = key.split(None, 1)
        elif key.startswith("CPU") and value == "online":  # SPARC: "CPU3: online"
            key, value = "processor", key[3:]
        number = whole_number(value)
        if number is not None and key in ("processor", "cpu number"):
            check_limit(number)
            current = entries.setdefault(number, {})
        elif number is not None:
            current[key] = number
    return entries


def from_cpuinfo(root: Root) -> Layout:
    entries = cpuinfo_entries(root)
    online = sorted(entries)
    layout = Layout(source="/proc/cpuinfo", online=online)
    if not online or not all("core id" in entry for entry in entries.values()):
        return layout

    def socket(cpu: int) -> int | None:
        return entries[cpu].get("physical id")

    cores = []
    for core in group_by(online, lambda cpu: (socket(cpu), entries[cpu]["core id"])):
        # Sandboxes and multi-die packages repeat core ids without having siblings.
        entry = entries[core[0]]
        has_no_siblings = "siblings" in entry and entry["siblings"] == entry.get("cpu cores")
        cores += [[cpu] for cpu in core] if has_no_siblings else [core]
    return layout._replace(cores=cores, sockets=group_by(online, socket))


def from_lscpu(root: Root) -> Layout:
    """Read `lscpu --parse`, whose last comment line names the columns in any locale."""
    columns = ["cpu", "core", "socket", "node"]
    rows: dict[int, dict[str, int | None]] = {}
    for line in (root.lscpu() or "").splitlines():
        cells = line.lstrip("# ").lower().replace(":", ",").split(",")
        if line.startswith("#"):
            columns = cells if "cpu" in cells else columns
            continue
        row = dict(zip(columns, map(whole_number, cells)))
        if (cpu := row.get("cpu")) is not None:
            check_limit(cpu)
            rows[cpu] = row
    # An offline CPU has no core.
    online = sorted(cpu for cpu, row in rows.items() if row.get("core") is not None)
    if not online:
        return Layout(source="lscpu", online=sorted(rows))
    nodes: dict[int, list[int]] = {}
    for cpu in online:
        nodes.setdefault(rows[cpu].get("node") or 0, []).append(cpu)
    return Layout(
        source="lscpu",
        online=online,
        cores=group_by(online, lambda cpu: (rows[cpu].get("socket"), rows[cpu]["core"])),
        sockets=group_by(online, lambda cpu: rows[cpu].get("socket")),
        l3_groups=group_by(online, lambda cpu: (rows[cpu].get("socket"), rows[cpu].get("l3"))),
        nodes=nodes,
    )


def from_psutil() -> Layout:
    """psutil gives two counts. Which CPUs are siblings is a guess from the system's habit."""
    try:
        import psutil

        logical, physical = psutil.cpu_count(), psutil.cpu_count(logical=False)
    except Exception:  # without /proc, psutil fails in many ways, even at import
        logical = physical = None
    logical = logical or os.cpu_count() or 1
    physical = min(physical or logical, logical)
    online = list(range(logical))
    if sys.platform == "linux":
        cores = group_by(online, lambda cpu: cpu % physical)
    else:
        width = -(-logical // physical)
        wide_cpus = (logical - physical * (width - 1)) * width
        cores = group_by(
            online,
            lambda cpu: cpu // width if cpu < wide_cpus else -1 - (cpu - wide_cpus) // (width - 1),
        )
    fast = apple_fast_cpus() if sys.platform == "darwin" else 0
    # Apple numbers its efficiency cores first.
    return Layout(
        source="psutil", online=online, cores=cores, fast=online[-fast:] if fast else None
    )


def apple_fast_cpus() -> int:
    import subprocess

    try:
        done = subprocess.run(
            ["sysctl", "-n", "hw.perflevel0.logicalcpu"],
            env={"PATH": f"{os.environ.get('PATH', '')}:/usr/sbin"},
            capture_output=True,
            text=True,
            timeout=5,
        )
    except (OSError, subprocess.SubprocessError):
        return 0
    return whole_number(done.stdout.strip()) or 0
