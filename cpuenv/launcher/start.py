"""A planned command, ready to be started as one process or as one for each trainer."""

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

    def starts(self, extra: Mapping[str, str] = {}) -> list[Callable[[], object]]:
        """Each of these makes the calling process one of the job's, with `extra` variables."""
        if not self.copies:
            return [partial(become, self.setup, self.program, self.command, extra)]
        from .spawn import rank_starts

        return rank_starts(self.setup, self.copies, self.program, self.command, extra)
