"""The Job that patches are given. Each function loads what it needs only when it is called."""

from __future__ import annotations

import os
import sys

from ..policy.handoff import VARIABLE, Handoff, hook_is_on, read_handoff
from .state import STATE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from ..libraries.patching import Counter, Role, Team

LAST_READ: tuple[str | None, Handoff | None] = None, None
LAST_SHARE = 0
CORES: dict[str, int] = {}


def plan() -> Handoff | None:
    """Pools ask for every task, so it is parsed only when it has changed."""
    global LAST_READ
    text, (earlier, handoff) = os.environ.get(VARIABLE), LAST_READ
    if text != earlier:
        handoff = read_handoff(os.environ) if hook_is_on(os.environ) else None
        handoff = handoff if handoff and handoff.base else None  # an export has no CPUs
        LAST_READ = text, handoff
    return handoff


def budget() -> int | None:
    """The threads that this process may use, or None if no plan is in force."""
    handoff = plan()
    return handoff.threads if handoff else None


def limit() -> int:
    """This trainer's CPUs by a quota or a grant, or 0 without either."""
    handoff = plan()
    return handoff.limit if handoff else 0


def cores() -> int:
    """The physical cores of this trainer's seat."""
    from ..topology.detect import read_machine
    from ..topology.root import LiveRoot

    handoff = plan()
    assert handoff
    if handoff.seat.text not in CORES:
        cpus = set(handoff.seat.training)
        found = sum(not cpus.isdisjoint(core) for core in read_machine(LiveRoot()).cores)
        CORES[handoff.seat.text] = max(1, found)
    return CORES[handoff.seat.text]


def largest_team() -> int:
    """The most OpenMP threads that would not hang."""
    return 1 if STATE.team_would_hang else sys.maxsize


def counter() -> Counter:
    from ..steps.counter import COUNTER

    return COUNTER


def tuned() -> int:
    """The count that the tuner has set, or 0."""
    return STATE.tuned


def note_own_count() -> None:
    """The job has given a count to a library that takes steps."""
    STATE.has_own_count = True


def report(**more: object) -> None:
    """Tell `check` or `doctor` what holds, if either is watching."""
    if STATE.report:
        STATE.report(**more)


def own_variables() -> dict[str, str]:
    """The counts that the job has set itself."""
    from ..libraries.variables import READERS
    from ..policy.choices import jobs_own

    handoff = plan()
    return jobs_own(os.environ, handoff, READERS) if handoff else {}


def changes_for(environ: Mapping[str, str]) -> dict[str, str | None]:
    """What a child needs, if the job has made its environment."""
    from . import choices

    return choices.changes_for(environ)


def variables_for(threads: int, is_final: bool) -> dict[str, str]:
    """What starts a worker with `threads`. If that `is_final`, the job has asked for it."""
    from . import choices

    changes = choices.budget_changes(threads, threads, is_final)
    return {name: value for name, value in changes.items() if value is not None}


def prepare_for_workers(role: Role) -> None:
    """Load once what each forked worker would load for itself."""
    from . import workers

    workers.prepare(role)


def take_role(role: Role) -> None:
    from . import workers

    if plan():
        workers.take_role(role)


def take_share(threads: int, is_firm: bool = False) -> None:
    """Size this worker for its next task. Unless that `is_firm`, it may stay smaller for a time."""
    global LAST_SHARE
    if threads != LAST_SHARE and (handoff := plan()):
        from . import workers

        if workers.take_share(handoff, threads, is_firm):
            LAST_SHARE = threads


def thread_team(size: int) -> Team | None:
    """Start sharing among `size` threads, if there is anything to share."""
    if size < 2 or not plan():
        return None
    from . import teams

    return teams.start_team(size)


def forget_share() -> None:
    global LAST_SHARE
    LAST_SHARE = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget_share)
