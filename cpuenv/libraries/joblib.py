"""joblib divides the threads among its workers only while the variables are unset."""

from __future__ import annotations

import os

from .meter import meter_of
from .patching import around
from .variables import COUNT_VARIABLES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Steps


def divide_among_workers(module: Any, job: Job) -> None:
    @around(module.ParallelBackendBase, "_prepare_worker_env")
    def prepare_worker_env(self: Any, n_jobs: int) -> Steps:
        """loky's workers start small, as without cpuenv, and grow while the pool is not full."""
        env, budget = (yield None), job.budget()
        is_explicit = getattr(self, "inner_max_num_threads", None) is not None
        if budget:
            for name in () if is_explicit else COUNT_VARIABLES:
                if name in env and name not in os.environ:
                    env[name] = str(max(1, budget // n_jobs))
            share = self.inner_max_num_threads if is_explicit else max(1, budget // n_jobs)
            ours = job.variables_for(share, is_final=is_explicit)
            env.update({**ours, **env} if is_explicit else ours)

    backend = module.ThreadingBackend

    @around(backend, "start_call")
    def start_call(self: Any) -> Steps:
        end_team(self)  # calls may overlap on one back end
        self._cpuenv_team = job.thread_team(self._n_jobs)
        yield None

    @around(backend, "submit" if hasattr(backend, "submit") else "apply_async")
    def submit(self: Any, func: Any, *rest: Any, **more: Any) -> Steps:
        if team := vars(self).get("_cpuenv_team"):
            team.expect(1)
            yield (self, team.sharing(func), *rest), more

    @around(backend, "stop_call")
    def stop_call(self: Any) -> Steps:
        end_team(self)
        yield None


def end_team(backend: Any) -> None:
    if team := vars(backend).pop("_cpuenv_team", None):
        team.end()


def announce_batches(module: Any, job: Job) -> None:
    @around(module.Parallel, "_start")
    def start(self: Any, *_: Any, **__: Any) -> Steps:
        backend = vars(self._backend)
        queue = getattr(backend.get("_workers"), "_call_queue", None)
        team = backend.get("_cpuenv_team")
        if team or (queue is not None and job.budget()):
            with team.meter if team else meter_of(queue):
                yield None


def count_granted_cpus(module: Any, job: Job) -> None:
    """loky misses a quota on a nested cgroup, and a scheduler's grant."""

    @around(module, "_cpu_count_user")
    def cpu_count(*_: Any, **__: Any) -> Steps:
        if limit := job.limit():
            return min(limit, (yield None))
