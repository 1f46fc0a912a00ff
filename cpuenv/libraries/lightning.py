"""Lightning's and Fabric's `ddp`: the script starts the other ranks, and goes on as rank 0."""

from __future__ import annotations

import os

from ..policy.handoff import LOCAL_SIZE
from .patching import RANK, around

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Steps


def place_ranks(module: Any, job: Job) -> None:
    @around(module._SubprocessScriptLauncher, "_call_children_scripts")
    def call_children(self: Any) -> Steps:
        if job.budget() and self.num_processes > 1:
            os.environ[LOCAL_SIZE] = str(self.num_processes)
            yield None
            job.take_role((RANK, 0, self.num_processes, False))
