"""Dask gives each worker one thread a pool, but only while the variables are unset."""

from __future__ import annotations

from .patching import WORKER, around
from .variables import COUNT_VARIABLES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Steps


GONE = ("closing", "closing_gracefully", "closed", "failed")


def threads_of(servers: Any) -> int:
    living = (each for each in list(servers) if each.status.name not in GONE)
    return sum(vars(each).get("nthreads") or each.state.nthreads for each in living)


def size_workers(module: Any, job: Job) -> None:
    settings = module.dask.config

    @around(module, "_get_env_variables")
    def variables(key: str) -> Steps:
        """Leave our counts out, and Dask's own ones. The user's settings stay."""
        env, chosen = (yield None), job.own_variables()
        defaults = settings.get(key, {}, config=settings.merge(*settings.defaults))
        for name in (env.keys() & COUNT_VARIABLES) - chosen.keys() if job.budget() else ():
            env[name] = str(settings.get(key)[name])
            if env[name] == str(defaults.get(name)):
                del env[name]

    @around(module.AsyncProcess, "__init__")
    def make_process(self: Any, *_: Any, **__: Any) -> Steps:
        yield None
        if self._name.startswith("Dask Worker") and (budget := job.budget()):
            threads = max(1, threads_of(module.Nanny._instances))
            self._process._cpuenv_role = WORKER, max(1, budget // threads)


def share_among_threads(module: Any, job: Job) -> None:
    @around(module, "_run_task" if hasattr(module, "_run_task") else "apply_function")
    def run_task(*_: Any, **__: Any) -> Steps:
        """Workers without a nanny run in the job's own process."""
        workers = [each for each in list(module.Worker._instances) if not each.nanny]
        if team := job.thread_team(threads := threads_of(workers)):
            try:
                team.expect(threads)
                team.join()
                yield None
            finally:
                team.end()
