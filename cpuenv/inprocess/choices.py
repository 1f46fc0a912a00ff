"""Carry out policy.choices in this process, as the job changes its variables or its mask."""

from __future__ import annotations

import os

from ..libraries.variables import COUNT_VARIABLES, READERS
from ..policy import choices, kmp
from ..policy.allocator import OLD_VARIABLES, TORCH_HUGE_PAGES, TUNABLES, refuses_huge_pages
from ..policy.handoff import read_handoff
from ..system import mallopt
from .state import STATE, set_variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def changes_for(environ: Mapping[str, str], is_assigned: bool = False) -> dict[str, str | None]:
    handoff = read_handoff(environ)
    if handoff is None:
        return {}
    counts = choices.follow_counts(environ, handoff, READERS, STATE.chosen, is_assigned)
    return {**counts, **choices.follow_allocator(environ)}


def follow(assigned: str = "") -> None:
    """Bring our settings in line with the job's. It has just `assigned` a variable, if given."""
    if STATE.is_writing:
        return
    if assigned in COUNT_VARIABLES:
        STATE.chosen.add(assigned)
    overruled = choices.overruled_tunables(os.environ)
    changes = changes_for(os.environ, assigned == choices.OPENMP)
    if not assigned and any(OLD_VARIABLES[name] in os.environ for name in OLD_VARIABLES):
        mallopt.obey_variables(overruled)  # glibc read both at the start, and ours came first
    if refuses_huge_pages(os.environ) and changes.keys() & {TUNABLES, TORCH_HUGE_PAGES}:
        mallopt.refuse_huge_pages()
    set_variables(changes)


def budget_changes(threads: int, share: int, is_final: bool = False) -> dict[str, str | None]:
    handoff = read_handoff(os.environ)
    if handoff is None:
        return {}
    fields = {"share": share or "", **({"final": os.getpid()} if is_final else {})}
    changes = choices.with_budget(threads, os.environ, handoff.changed(**fields), READERS)
    own = STATE.chosen.difference([choices.OPENMP])
    return {name: value for name, value in changes.items() if name not in own}


def set_budget(threads: int, share: int, for_threads: bool = False) -> None:
    """A thread's share must not size a pool that serves the whole process for good."""
    changes = budget_changes(threads, share)
    lasting = READERS.by_mask if for_threads else ()
    set_variables({name: value for name, value in changes.items() if name not in lasting})


def fit_mask() -> None:
    """Libraries that load now would have counted the narrower mask that the job has set."""
    handoff, cpus = read_handoff(os.environ), len(os.sched_getaffinity(0))
    if handoff and cpus < handoff.threads and "threads" not in handoff.options:
        kmp.stop_ours(os.environ, handoff.binding)
        set_budget(cpus, cpus)
