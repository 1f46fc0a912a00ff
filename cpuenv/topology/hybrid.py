"""Which cores of a hybrid chip are the fast ones. When unsure, all are."""

from __future__ import annotations

from .machine import group_by
from .root import Root
from .sysfs import CPU_FOLDER

PMU_FOLDERS = ("sys/bus/event_source/devices", "sys/devices")
SPEED_FILES = ("cpu_capacity", "cpufreq/cpuinfo_max_freq")
# Cores of one kind differ too, but by steps of a few percent between neighbours.
KIND_GAP = 1.17
MIDR_DESIGN_BITS = 0xFF00FFF0  # implementer and part number, without variant and revision


def fast_cpus(root: Root, cores: list[list[int]]) -> list[int]:
    online = sorted(cpu for core in cores for cpu in core)
    for folder in PMU_FOLDERS:
        if listed := root.cpus(f"{folder}/cpu_core/cpus"):
            return sorted(set(listed).intersection(online)) or online
    leaders = [core[0] for core in cores]
    for name in SPEED_FILES:
        speeds = read_speeds(root, leaders, name)
        if len(set(speeds.values())) > 1:
            fast = fast_by_design(root, speeds) or fast_by_gap(speeds)
            if fast:
                return sorted(cpu for core in cores if core[0] in fast for cpu in core)
    return online


def read_speeds(root: Root, cpus: list[int], name: str) -> dict[int, float]:
    """Return a speed for every CPU, or for none."""
    speeds: dict[int, float] = {}
    for cpu in cpus:
        speed = root.number(f"{CPU_FOLDER}/cpu{cpu}/{name}")
        if not speed:
            return {}
        speeds[cpu] = speed
    return speeds


def fast_by_design(root: Root, speeds: dict[int, float]) -> set[int]:
    """Arm cores name their design. Cores of one design are one kind, whatever their speeds."""

    def design(cpu: int) -> int | None:
        midr = root.text(f"{CPU_FOLDER}/cpu{cpu}/regs/identification/midr_el1")
        try:
            return int(midr or "", 16) & MIDR_DESIGN_BITS
        except ValueError:
            return None

    if design(next(iter(speeds))) is None:
        return set()
    kinds = group_by(speeds, design)
    best = {
        cpu: top for kind in kinds for top in [max(map(speeds.__getitem__, kind))] for cpu in kind
    }
    slowest = min(best.values())
    return fast_by_gap(best) or {cpu for cpu in best if best[cpu] > slowest} or set(speeds)


def fast_by_gap(speeds: dict[int, float]) -> set[int]:
    """Split at the highest gap, but do not leave a lone prime core as the only fast one."""
    steps = sorted(set(speeds.values()), reverse=True)
    fast: set[int] = set()
    for faster, slower in zip(steps, steps[1:]):  # noqa: RUF007 (pairwise needs Python 3.10)
        if faster / slower >= KIND_GAP and len(fast) < 2:
            fast = {cpu for cpu in speeds if speeds[cpu] >= faster}
    return fast
