"""A planned command, ready to be started as one process or as one for each trainer."""

from __future__ import annotations

import os

from ..hints import Callable, Changes, Sequence
from ..job.program import Program
from ..job.setup import Setup
from ..record import Record
from .execute import become


class Job(Record):
    setup: Setup | None = None
    """None leaves the command's settings alone."""
    program: Program
    command: Sequence[str]
    copies: int = 0
    """Under --spawn, how many."""

    def starts(
        self, extra: Changes | None = None, stdout: int | None = None
    ) -> list[Callable[[], object]]:
        """Each of these makes the calling process one of the job's, with `extra` variables."""
        starts: list[Callable[[], object]]
        changes = extra or {}
        if self.copies:
            from .spawn import rank_starts

            starts = rank_starts(self.setup, self.copies, self.program, self.command, changes)
        else:
            starts = [lambda: become(self.setup, self.program, self.command, changes)]
        return starts if stdout is None else [writing_to(stdout, start) for start in starts]


def writing_to(stdout: int, start: Callable[[], object]) -> Callable[[], None]:
    def redirect_and_start() -> None:
        os.dup2(stdout, 1)
        start()

    return redirect_and_start
