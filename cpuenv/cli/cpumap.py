"""A map of nodes, cores and CPUs, with the trainer that each CPU goes to."""

import click

from ..cpulist import name_cpus
from ..policy.plan import Plan
from ..text import counted
from ..topology.machine import Gpu, Machine, index_of
from .layout import WIDTH, wrapped

COLOURS = ("cyan", "green", "yellow", "magenta", "blue", "red")
UNUSED, NOT_ALLOWED, SHARED = "-", "x", "*"
LEGEND = {
    UNUSED: "unused",
    NOT_ALLOWED: "not allowed",
    SHARED: "shared by trainers",
    "L": "data loading",
}
MARGIN = len("  trainer ")


def owners(machine: Machine, plan: Plan) -> dict[int, str]:
    marks = dict.fromkeys(machine.online, NOT_ALLOWED) | dict.fromkeys(machine.allowed, UNUSED)
    if plan.trainers > 1 and plan.slices[0] == plan.slices[1]:
        return marks | dict.fromkeys(plan.cpus, SHARED)
    marks |= {cpu: str(rank) for cpu, rank in index_of(plan.slices).items()}
    return marks | {cpu: f"{rank}L" for cpu, rank in index_of(plan.loader_cpus).items()}


def painted(mark: str, width: int) -> str:
    rank = mark.rstrip("L")
    if not rank.isdigit():
        return click.style(mark.rjust(width), dim=True)
    return click.style(mark.rjust(width), fg=COLOURS[int(rank) % len(COLOURS)])


def block(
    cores: list[list[int]], marks: dict[int, str], claimed: dict[int, str], width: int
) -> list[str]:
    """One column a core: its CPUs, and below them their trainers, once if siblings agree."""
    levels = range(max(map(len, cores)))
    lines = []
    for level in levels:
        cells = (str(core[level]) if level < len(core) else "" for core in cores)
        lines.append(
            ("" if level else "  CPU").ljust(MARGIN) + "".join(c.rjust(width) for c in cells)
        )
    for title, names in [("  trainer", marks), ("  claim", claimed)][: 1 + bool(claimed)]:
        columns = [[names.get(cpu, UNUSED) for cpu in core] for core in cores]
        agree = all(len(set(core)) == 1 for core in columns)
        for level in levels[: 1 if agree else None]:
            row = "".join(
                painted(core[level] if level < len(core) else "", width) for core in columns
            )
            lines.append(("" if level else title).ljust(MARGIN) + row)
    return [line.rstrip() for line in lines]


def draw_map(
    machine: Machine, plan: Plan, gpus: list[tuple[Gpu, str]], claimed: dict[int, str]
) -> list[str]:
    marks, node_of = owners(machine, plan), index_of(machine.numa_nodes)
    width = 1 + max(2, len(str(machine.online[-1])), *map(len, marks.values()))
    fit = (WIDTH - MARGIN) // width
    columns = 16 if fit >= 16 else 8
    by_node: dict[int, list[list[int]]] = {}
    for core in machine.cores:
        by_node.setdefault(node_of.get(core[0], len(machine.node_ids)), []).append(core)
    by_home: dict[int | None, list[str]] = {}
    for gpu, use in gpus:
        home = node_of.get(gpu.cpus[0]) if 0 < len(gpu.cpus) < len(machine.online) else None
        by_home.setdefault(home, []).append(wrapped(use, f"  GPU {gpu.address}: "))
    lines = []
    for position, cores in sorted(by_node.items()):
        known = position < len(machine.node_ids)
        title = f"node {machine.node_ids[position]}: " if known else "no node: "
        cpus = name_cpus(cpu for core in cores for cpu in core)
        lines.append(wrapped(f"{counted(len(cores), 'core')}, {cpus}", title, "  "))
        for start in range(0, len(cores), columns):
            lines += block(cores[start : start + columns], marks, claimed, width)
        lines += by_home.pop(position, [])
    if by_home:
        lines += ["beside no node's CPUs:", *(line for rest in by_home.values() for line in rest)]
    used = {mark[-1] for mark in marks.values()}
    legend = (f"{mark} {meaning}" for mark, meaning in LEGEND.items() if mark in used)
    return [*lines, wrapped(", ".join(["one column a core", *legend]), "key: ")]
