"""Optuna runs the trials of `n_jobs` in threads."""

from __future__ import annotations

import os

from .patching import around

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Steps


def share_among_trials(module: Any, job: Job) -> None:
    @around(module.Study, "optimize")
    def optimize(
        self: Any, func: Any, n_trials: Any = None, timeout: Any = None, n_jobs: int = 1,
        *rest: Any, **more: Any,
    ) -> Steps:  # fmt: skip
        threads = os.cpu_count() or 1 if n_jobs == -1 else n_jobs
        if team := job.thread_team(threads):
            team.expect(threads if n_trials is None else n_trials)
            try:
                yield (self, team.sharing(func), n_trials, timeout, n_jobs, *rest), more
            finally:
                team.end()
