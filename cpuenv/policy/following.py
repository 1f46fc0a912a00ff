"""What a job sets after cpuenv wins. These rules make cpuenv's variables follow the job's.

They need only the variables themselves, since the plan among them says which values are ours.
"""

from __future__ import annotations

from ..hints import Mapping
from . import kmp
from .allocator import ADDED, OLD_VARIABLES, TORCH_HUGE_PAGES, TUNABLES, entries, refuses_huge_pages
from .handoff import OPENMP, VARIABLE, Handoff
from .variables import BINDING_VARIABLES, NUMEXPR_CEILING, Variables

REMOVED = "-"


def capped(name: str, count: str, environ: Mapping[str, str]) -> str:
    if name != "NUMEXPR_NUM_THREADS" or not count.isdecimal():
        return count
    ceiling = environ.get("NUMEXPR_MAX_THREADS", "")
    return str(min(int(count), int(ceiling) if ceiling.isdecimal() else NUMEXPR_CEILING))


def own_settings(
    environ: Mapping[str, str], plan: Handoff, known: Variables, chosen: Mapping[str, object]
) -> dict[str, str]:
    """Return the job's own thread settings: those that `plan` did not write, and those `chosen`."""

    def is_ours(name: str, value: str) -> bool:
        if name == OPENMP:
            is_the_plans_count = value == str(plan.threads)
            return is_the_plans_count and value != plan.own_count
        others = plan.earlier_counts if name in known.by_mask else [plan.own_count]
        return value in (capped(name, n, environ) for n in (str(plan.threads), *others) if n)

    counts = {name: environ[name] for name in known.counts if name in environ}
    names = [n for n, value in counts.items() if chosen.get(n) == value or not is_ours(n, value)]
    names += [*BINDING_VARIABLES, *known.overriding]
    if environ.get(kmp.VARIABLE) not in (plan.binding, kmp.OFF):
        names.append(kmp.VARIABLE)
    return {name: environ[name] for name in names if name in environ}


def count_changes(
    environ: Mapping[str, str],
    plan: Handoff,
    known: Variables,
    own: Mapping[str, str],
    also: Mapping[str, int],
) -> dict[str, str | None]:
    """Give our counts the value of `plan`, or that of the job's own OMP_NUM_THREADS.

    Counts of libraries that ignore that variable change only if they are in `also`.
    """
    own_count = "" if OPENMP in environ else REMOVED
    if OPENMP in own:
        first = own[OPENMP].partition(",")[0].strip()
        own_count = first if first.isdecimal() and int(first) else REMOVED
    counts = {name: str(count) for name, count in also.items()}
    for name in filter(environ.__contains__, known.always + known.outranking):
        counts[name] = capped(name, own_count or str(plan.threads), environ)
    counts.update({n: str(plan.threads) for n in known.by_host + known.unpinned if n in environ})
    counts = {name: count for name, count in counts.items() if name not in own}
    earlier = {counts.get(name) or environ.get(name) for name in known.by_mask if name not in own}
    plan = plan.changed(own=own_count, earlier=",".join(sorted(filter(None, earlier))))
    return {**{n: None if v == REMOVED else v for n, v in counts.items()}, VARIABLE: plan.encode()}


def overruled_tunables(environ: Mapping[str, str]) -> list[str]:
    """Return those of our allocator settings that the job has since chosen against."""
    ours = [entry for entry in entries(environ, ADDED) if entry in entries(environ, TUNABLES)]
    settings = {entry.partition("=")[0].rpartition(".")[2]: entry for entry in ours}
    # One threshold without the other would still keep what the job wants returned.
    if any(name in settings and OLD_VARIABLES[name] in environ for name in OLD_VARIABLES):
        return ours
    return [settings["hugetlb"]] if "hugetlb" in settings and refuses_huge_pages(environ) else []


def allocator_changes(environ: Mapping[str, str]) -> dict[str, str | None]:
    changes: dict[str, str | None] = {}
    if overruled := overruled_tunables(environ):
        kept = (entry for entry in entries(environ, TUNABLES) if entry not in overruled)
        changes[TUNABLES] = ":".join(kept) or None
    is_ours = TORCH_HUGE_PAGES in entries(environ, ADDED) and environ.get(TORCH_HUGE_PAGES) == "1"
    if is_ours and refuses_huge_pages(environ):
        changes[TORCH_HUGE_PAGES] = None
    return changes
