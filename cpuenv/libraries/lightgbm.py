"""LightGBM's scikit-learn classes ask joblib for the cores, and ignore OMP_NUM_THREADS."""

from __future__ import annotations

from .patching import around

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Steps


def default_to_the_plan(module: Any, job: Job) -> None:
    @around(module.LGBMModel, "_process_n_jobs")
    def process_n_jobs(self: Any, n_jobs: int | None) -> Steps:
        if n_jobs is None and (threads := job.budget()):
            yield (self, min(threads, job.cores(), job.largest_team())), {}
