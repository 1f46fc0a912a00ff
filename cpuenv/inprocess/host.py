"""The Job that patches are given. Each function loads what it needs only when it is called."""

from __future__ import annotations

import os

from ..policy.handoff import read_handoff

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def budget() -> int | None:
    handoff = read_handoff(os.environ)
    return handoff.threads if handoff else None


def changes_for(environ: Mapping[str, str]) -> dict[str, str | None]:
    from . import choices

    return choices.changes_for(environ)


def start_loader() -> None:
    from . import workers

    if workers.loader_cpus():
        workers.become_loader()
