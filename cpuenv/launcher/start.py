"""A planned command, ready to be started as one process or as one for each trainer."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ..job.program import Program
from ..job.setup import Setup
from .execute import become


class Job(NamedTuple):
    setup: Setup | None
    """None leaves the command's settings alone."""
    program: Program
    command: Sequence[str]
    copies: int = 0
    """Under --spawn, how many."""

    def starts(
        self, extra: Mapping[str, str | None] = {}, stdout: int | None = None
    ) -> list[Callable[[], object]]:
        """Each of these makes the calling process one of the job's, with `extra` variables."""
        starts: list[Callable[[], object]]
        if self.copies:
            from .spawn import rank_starts

            starts = rank_starts(self.setup, self.copies, self.program, self.command, extra)
        else:
            starts = [partial(become, self.setup, self.program, self.command, extra)]
        return starts if stdout is None else [partial(writing_to, stdout, s) for s in starts]


def writing_to(stdout: int, start: Callable[[], object]) -> None:
    os.dup2(stdout, 1)
    start()
