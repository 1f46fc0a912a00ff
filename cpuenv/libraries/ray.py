"""Ray gives a task as many threads as its `num_cpus`, but only while the variable is unset."""

from __future__ import annotations

from .patching import around

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Steps


def size_tasks(module: Any, job: Job) -> None:
    names = "set_num_threads_env_vars_if_unset", "set_omp_num_threads_if_unset"
    budget = job.budget()

    @around(module, next(filter(vars(module).get, names), names[0]))
    def before_task() -> Steps:
        context = module.ray.get_runtime_context()
        if budget and context.worker.mode == module.ray.WORKER_MODE:
            cpus = int(context.get_assigned_resources().get("CPU", 1))
            job.take_share(max(1, min(cpus, budget)), is_firm=True)
        yield None
