"""What `cpuenv check` saw, as a table and as JSON."""

from typing import Any

from ..cpulist import format_list
from ..doctor.breaches import OTHER, RANK, Member
from ..policy.state import PLANNED
from ..runtime.status import VERSION
from ..text import counted
from .layout import heading, wrapped

COLUMNS = "{:15}{:>8}  {:13}{:>8}{:>6}  "
MOST_PROBLEMS = 20


def rates(member: Member) -> tuple[float | None, float | None]:
    seen = member.seen
    return (
        (seen.steps / seen.seconds, seen.waiting / seen.seconds) if seen.seconds else (None, None)
    )


def as_json(members: list[Member], problems: list[str], status: int) -> dict[str, Any]:
    processes = [
        {
            "version": VERSION,
            **{name: getattr(each.seen, name) for name in ("pid", "rank", "cpus", "pools")},
            **dict(zip(("steps_per_second", "data_wait"), rates(each))),
            "crowded": each.seen.crowded,
            "loaders": each.seen.loaders,
            "problems": each.seen.problems,
            "role": each.role,
        }
        for each in members
    ]
    return {"version": VERSION, "status": status, "processes": processes, "problems": problems}


def describe_pools(group: list[Member]) -> list[str]:
    """Name the pools of one size together."""
    by_size: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for each in group for name in each.seen.pools):
        sizes = sorted({each.seen.pools[name] for each in group if name in each.seen.pools})
        by_size.setdefault(f"{sizes[0]}-{sizes[-1]}" if sizes[1:] else str(sizes[0]), []).append(
            name
        )
    return [f"{size}: {' '.join(names)}" for size, names in by_size.items()] or ["-"]


def row(label: str, group: list[Member]) -> list[str]:
    cpus = format_list({cpu for each in group for cpu in each.seen.cpus})
    rate, wait = rates(group[0]) if len(group) == 1 else (None, None)
    cells = COLUMNS.format(
        label,
        group[0].seen.pid if len(group) == 1 else "",
        cpus if len(cpus) <= 13 else "see below",
        "-" if rate is None else f"{rate:.{0 if rate >= 100 else 1 if rate >= 1 else 3}f}",
        "-" if wait is None else f"{wait:.0%}",
    )
    first, *others = describe_pools(group)
    lines = [wrapped(first, cells), *(wrapped(text, " " * len(cells)) for text in others)]
    return lines + [wrapped(cpus, "    CPUs ")] * (len(cpus) > 13)


def draw_table(members: list[Member]) -> list[str]:
    tops = [each for each in members if each.head is None and each.role != OTHER]
    lines = [heading(COLUMNS.format("process", "pid", "CPUs", "steps/s", "wait") + "threads")]
    for top in sorted(tops, key=Member.by_rank):
        lines += row(f"rank {top.seen.rank}" if top.role == RANK else top.role, [top])
        below = [each for each in members if each.head is top and each.role != OTHER]
        for role in dict.fromkeys(each.role for each in below):
            group = [each for each in below if each.role == role]
            lines += row(f"  {counted(len(group), role)}".replace("childs", "children"), group)
    others = [each for each in members if each.role == OTHER]
    return lines + (row(counted(len(others), "program"), others) if others and not tops else [])


def draw_reasons(members: list[Member]) -> list[str]:
    """Say why each kind of process has its thread count, if that is not just the plan's."""
    roles: dict[str, dict[str, None]] = {}
    for member in members:
        if member.seen.why not in ("", PLANNED) and member.seen.pools:
            roles.setdefault(member.seen.why, {})[member.role] = None
    return [wrapped(f"{why} ({', '.join(names)})", "threads: ") for why, names in roles.items()]


def draw_problems(problems: list[str]) -> list[str]:
    more = len(problems) - MOST_PROBLEMS
    listed = [wrapped(text, "  - ") for text in problems[:MOST_PROBLEMS]]
    return [heading("The plan did not hold:"), *listed, *[f"  and {more:,} more"] * (more > 0)]
