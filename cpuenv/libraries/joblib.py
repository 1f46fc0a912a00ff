"""joblib divides the threads among its workers only while the variables are unset."""

import os
from typing import Any

from ..text import whole_number
from .patching import Job, wrap
from .variables import COUNT_VARIABLES


def divide_among_workers(module: Any, job: Job) -> None:
    @wrap(getattr(module, "ParallelBackendBase", None), "_prepare_worker_env")
    def prepare_worker_env(original: Any, self: Any, n_jobs: int) -> Any:
        env, budget = original(self, n_jobs), job.budget()
        if budget and getattr(self, "inner_max_num_threads", None) is None:
            share = max(1, budget // n_jobs)
            for name in COUNT_VARIABLES:
                if count := whole_number(env.get(name) or os.environ.get(name)):
                    env[name] = str(min(count, share))
            env["CPUENV_THREADS"] = str(share)  # for a worker that calls apply()
        return env
