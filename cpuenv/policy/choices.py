"""What a job chooses after cpuenv wins. These rules take cpuenv's own settings out of its way."""

from __future__ import annotations

from . import kmp
from .allocator import ADDED, OLD_VARIABLES, TORCH_HUGE_PAGES, TUNABLES, entries, refuses_huge_pages
from .handoff import VARIABLE, Handoff
from .variables import BINDING_VARIABLES, NUMEXPR_CEILING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Mapping

    from .variables import Readers

OPENMP = "OMP_NUM_THREADS"


def is_our_count(name: str, environ: Mapping[str, str], handoff: Handoff) -> bool:
    if name == OPENMP:
        return environ.get(name) == str(handoff.threads) and not handoff.is_led
    counts = {str(handoff.threads), handoff.led}
    if name == "NUMEXPR_NUM_THREADS":
        counts |= {str(NUMEXPR_CEILING), environ.get("NUMEXPR_MAX_THREADS", "")}
    return environ.get(name) in counts


def jobs_own(environ: Mapping[str, str], handoff: Handoff, readers: Readers) -> dict[str, str]:
    """The plan rewrote or removed all of these, so what differs now is the job's choice."""
    names = [name for name in readers.counts if not is_our_count(name, environ, handoff)]
    names += [*BINDING_VARIABLES, *readers.overriding]
    if environ.get(kmp.VARIABLE) not in (handoff.binding, kmp.OFF):
        names.append(kmp.VARIABLE)
    return {name: environ[name] for name in names if name in environ}


def follow_counts(
    environ: Mapping[str, str],
    handoff: Handoff,
    readers: Readers,
    chosen: Collection[str] = (),
    is_assigned: bool = False,
) -> dict[str, str | None]:
    """Make our counts that outrank OMP_NUM_THREADS follow it. `chosen` are the job's.

    A trainer that assigns the plan's own count has mostly copied or restored it, so that is no
    choice. In a worker it is one, or the worker might grow.
    """
    if environ.get(OPENMP) == handoff.led and not (is_assigned and handoff.share):
        return {}
    count = environ.get(OPENMP, "").partition(",")[0].strip()
    count = count if count.isdecimal() and count.strip("0") else ""
    changes: dict[str, str | None] = {
        name: count or None
        for name in readers.always + readers.outranking
        if name not in (OPENMP, *chosen) and is_our_count(name, environ, handoff)
    }
    is_restored = count == str(handoff.threads) and not handoff.share
    return {**changes, VARIABLE: handoff.changed(led="" if is_restored else count or "-").encode()}


def overruled_tunables(environ: Mapping[str, str]) -> list[str]:
    """Return those of our allocator settings that the job has since chosen against."""
    ours = [entry for entry in entries(environ, ADDED) if entry in entries(environ, TUNABLES)]
    settings = {entry.partition("=")[0].rpartition(".")[2]: entry for entry in ours}
    # One threshold without the other would still keep what the job wants returned.
    if any(name in settings and OLD_VARIABLES[name] in environ for name in OLD_VARIABLES):
        return ours
    return [settings["hugetlb"]] if "hugetlb" in settings and refuses_huge_pages(environ) else []


def follow_allocator(environ: Mapping[str, str]) -> dict[str, str | None]:
    changes: dict[str, str | None] = {}
    if overruled := overruled_tunables(environ):
        kept = (entry for entry in entries(environ, TUNABLES) if entry not in overruled)
        changes[TUNABLES] = ":".join(kept) or None
    is_ours = TORCH_HUGE_PAGES in entries(environ, ADDED) and environ.get(TORCH_HUGE_PAGES) == "1"
    if is_ours and refuses_huge_pages(environ):
        changes[TORCH_HUGE_PAGES] = None
    return changes


def with_budget(
    threads: int, environ: Mapping[str, str], handoff: Handoff, readers: Readers
) -> dict[str, str | None]:
    """Give a process another count than its plan's. The job's own counts stay."""
    is_led = handoff.is_led or environ.get(OPENMP) != str(handoff.threads)
    led = readers.always + readers.outranking
    changes: dict[str, str | None] = {
        name: str(min(threads, NUMEXPR_CEILING) if name == "NUMEXPR_NUM_THREADS" else threads)
        for name in readers.counts
        if not (is_led and name in led)
        and (
            is_our_count(name, environ, handoff)
            or (name not in environ and name in readers.by_mask + readers.by_host)
        )
    }
    shared = handoff.changed(threads=threads, led=handoff.led if is_led else "")
    return {**changes, VARIABLE: shared.encode()}
