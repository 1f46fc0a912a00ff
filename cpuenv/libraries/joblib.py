"""joblib divides the threads among its workers only while the variables are unset."""

from __future__ import annotations

import os

from ..text import whole_number
from .patching import around
from .variables import COUNT_VARIABLES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Steps


def divide_among_workers(module: Any, job: Job) -> None:
    @around(module.ParallelBackendBase, "_prepare_worker_env")
    def prepare_worker_env(self: Any, n_jobs: int) -> Steps:
        env, budget = (yield None), job.budget()
        if budget and getattr(self, "inner_max_num_threads", None) is None:
            share = max(1, budget // n_jobs)
            for name in COUNT_VARIABLES:
                if count := whole_number(env.get(name) or os.environ.get(name)):
                    env[name] = str(min(count, share))
            env["CPUENV_THREADS"] = str(share)  # for a worker that calls apply()
