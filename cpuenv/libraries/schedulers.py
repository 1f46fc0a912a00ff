"""Libraries that run a job's tasks in workers of their own."""

from __future__ import annotations

import os

from ..hints import Any, Patch
from ..policy.process import GotShare, Worker
from ..system import heap, procfs
from ..text import whole_number
from .catalog import COUNT_VARIABLES
from .library import Library, patches
from .patching import around
from .tasks import ROLE, ThreadGroup

GONE = ("closing", "closing_gracefully", "closed", "failed")


def threads_of(servers: Any) -> int:
    living = (each for each in list(servers) if each.status.name not in GONE)
    return sum(vars(each).get("nthreads") or each.state.nthreads for each in living)


class Dask(Library):
    """It gives each worker one thread a pool, but only while the variables are unset."""

    name, oldest = "dask", (2023, 1)

    @patches("dask.system", needs="CPU_COUNT cpu_count")
    def count_the_whole_slice(self, module: Any) -> None:
        """Dask cuts 128 CPUs into 16 workers, but 127 into 127, and the memory likewise."""

        def widened(count: int) -> int:
            return max(count, self.runtime.usable_cpus if count == len(procfs.mask_of(0)) else 0)

        module.CPU_COUNT = widened(module.CPU_COUNT)

        @around(module, "cpu_count")
        def cpu_count() -> Patch:
            return widened((yield None))

    @patches(
        "distributed.nanny", needs="_get_env_variables AsyncProcess Nanny._instances dask.config"
    )
    def size_workers(self, module: Any) -> None:
        runtime, settings = self.runtime, module.dask.config

        @around(module, "_get_env_variables")
        def variables(key: str) -> Patch:
            """Leave our counts out, and Dask's own ones. The user's settings stay."""
            env, chosen = (yield None), runtime.overrides.settings()
            defaults = settings.get(key, {}, config=settings.merge(*settings.defaults))
            for name in (env.keys() & COUNT_VARIABLES) - chosen.keys() if runtime.budget else ():
                env[name] = str(settings.get(key)[name])
                if env[name] == str(defaults.get(name)):
                    del env[name]

        @around(module.AsyncProcess, "__init__")
        def make_process(process: Any, *_: Any, **__: Any) -> Patch:
            yield None
            if process._name.startswith("Dask Worker") and runtime.budget:
                threads = threads_of(module.Nanny._instances)
                vars(process._process)[ROLE] = Worker(threads=runtime.share(threads))._asdict()

    @patches("distributed.worker", needs="_run_task|apply_function Worker._instances .nanny")
    def share_among_threads(self, module: Any) -> None:
        @around(module, "_run_task" if hasattr(module, "_run_task") else "apply_function")
        def run_task(*_: Any, **__: Any) -> Patch:
            """Workers without a nanny run in the job's own process."""
            threads = threads_of(each for each in list(module.Worker._instances) if not each.nanny)
            if min(threads, self.runtime.budget) > 1:
                with ThreadGroup(self.runtime) as group:
                    group.join(self.runtime.share(threads))
                    yield None


class Ray(Library):
    """It gives a task as many threads as its `num_cpus`, but only while the variable is unset."""

    name, oldest = "ray", (2, 3)

    @patches(
        "ray._private.utils",
        needs="set_num_threads_env_vars_if_unset|set_omp_num_threads_if_unset ray .WORKER_MODE",
    )
    def size_tasks(self, module: Any) -> None:
        names = "set_num_threads_env_vars_if_unset", "set_omp_num_threads_if_unset"
        budget = self.runtime.budget

        @around(module, next(filter(vars(module).get, names), names[0]))
        def before_task() -> None:
            context = module.ray.get_runtime_context()
            if budget and context.worker.mode == module.ray.WORKER_MODE:
                cpus = int(context.get_assigned_resources().get("CPU", 1))
                threads = max(1, min(cpus, budget))
                self.runtime.handle(GotShare(threads=threads, why="its Ray task's CPUs"))
                if not self.runtime.is_monitored:
                    heap.keep_little()


class Optuna(Library):
    """It runs the trials of `n_jobs` in threads."""

    name, oldest = "optuna", (2, 9)

    @patches("optuna.study.study", needs="Study.optimize")
    def share_among_trials(self, module: Any) -> None:
        @around(module.Study, "optimize")
        def optimize(
            study: Any, func: Any, n_trials: Any = None, timeout: Any = None, n_jobs: int = 1,
            *rest: Any, **more: Any,
        ) -> Patch:  # fmt: skip
            threads = (os.cpu_count() or 1) if n_jobs == -1 else n_jobs
            if min(threads, self.runtime.budget) > 1:
                with ThreadGroup(self.runtime) as group:
                    trial = group.with_share(func, self.runtime.share(threads, n_trials))
                    yield (study, trial, n_trials, timeout, n_jobs, *rest), more


class Xdist(Library):
    """A worker of pytest-xdist sets its variables after it has started, and then configures."""

    name = "xdist"

    @patches("_pytest.config", needs="get_config")
    def size_workers(self, module: Any) -> None:
        has_share = False

        def take_share(*_: Any, **__: Any) -> None:
            nonlocal has_share
            workers = whole_number(os.environ.get("PYTEST_XDIST_WORKER_COUNT"))
            run = "PYTEST_XDIST_TESTRUNUID"  # a worker's children inherit both
            is_worker = os.environ.get(run) != procfs.environment_at_exec("self").get(run)
            if workers and is_worker and not has_share and self.runtime.budget:
                has_share = True
                threads = self.runtime.share(workers)
                self.runtime.handle(GotShare(threads=threads, why="a test worker's share"))

        around(module, "get_config")(take_share)
        take_share()  # for apply() in a conftest.py
