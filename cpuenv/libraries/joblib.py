from __future__ import annotations

import os

from ..hints import Any, Patch
from ..system import procfs
from ..system.cores import count_cores
from .catalog import COUNT_VARIABLES
from .futures import EXECUTOR, give_tasks_shares
from .library import Library, patches
from .patching import around
from .tasks import CALL, SHARE, ThreadGroup, submitting

GROUP = "_cpuenv_group"


def explicit_count(backend: Any) -> int:
    return getattr(backend, "inner_max_num_threads", None) or 0


class Joblib(Library):
    """It divides the threads among its workers, but only while the variables are unset."""

    name, oldest = "joblib", (0, 14)

    @patches(
        "joblib.parallel",
        needs="Parallel._dispatch .n_dispatched_batches ._cached_effective_n_jobs ._ready_batches",
    )
    def give_a_call_its_share(self, module: Any) -> None:
        @around(module.Parallel, "_dispatch")
        def dispatch(call: Any, batch: Any) -> Patch:
            if not call.n_dispatched_batches:  # it has taken a batch for each worker, if any
                workers, batches = call._cached_effective_n_jobs, 1 + call._ready_batches.qsize()
                threads = self.runtime.budget and self.runtime.share(workers, batches)
                vars(call)[SHARE] = explicit_count(call._backend) or threads
            yield from submitting(vars(call).get(SHARE, 0))

    @patches("joblib.externals.loky.process_executor", needs=EXECUTOR)
    def patch_executors(self, module: Any) -> None:
        give_tasks_shares(self.runtime, module.ProcessPoolExecutor)

    @patches(
        "joblib._parallel_backends",
        needs="ParallelBackendBase._prepare_worker_env ThreadingBackend.start_call"
        " ThreadingBackend.stop_call ThreadingBackend.submit|ThreadingBackend.apply_async",
    )
    def divide_among_workers(self, module: Any) -> None:
        runtime, threading = self.runtime, module.ThreadingBackend

        @around(module.ParallelBackendBase, "_prepare_worker_env")
        def prepare_worker_env(backend: Any, n_jobs: int) -> Patch:
            """loky's workers start small, as without cpuenv, and grow for a call of few tasks."""
            env, explicit = (yield None), explicit_count(backend)
            if runtime.budget:
                threads = explicit or runtime.share(n_jobs)
                unset = env.keys() - os.environ.keys()
                env.update(dict.fromkeys(unset.intersection(COUNT_VARIABLES), str(threads)))
                ours = runtime.variables_for_worker(threads)
                ours = {name: value for name, value in ours.items() if value is not None}
                env.update({**ours, **env} if explicit else ours)

        @around(threading, "start_call")
        def start_call(backend: Any) -> None:
            stop_call(backend)  # calls may overlap on one back end
            if runtime.budget > 1:
                vars(backend)[GROUP] = ThreadGroup(runtime)

        @around(threading, "submit" if hasattr(threading, "submit") else "apply_async")
        def submit(backend: Any, func: Any, *rest: Any, **more: Any) -> Patch:
            if (group := vars(backend).get(GROUP)) and getattr(CALL, "share", 0):
                yield (backend, group.with_share(func, CALL.share), *rest), more

        around(threading, "stop_call")(stop_call)

    @patches(
        "joblib.externals.loky.backend.context", needs="_cpu_count_user cpu_count", since=(1, 0)
    )
    def count_granted_cpus(self, module: Any) -> None:
        """loky misses a quota on a nested cgroup, and a scheduler's grant."""

        @around(module, "_cpu_count_user")
        def cpu_count(*_: Any, **__: Any) -> Patch:
            if (plan := self.runtime.plan) and plan.limit:
                return min(plan.limit, (yield None))

        @around(module, "cpu_count")
        def count_cores_too(only_physical_cores: bool = False) -> Patch:
            """In any narrowed mask, loky answers with the logical CPUs."""
            if only_physical_cores and self.runtime.usable_cpus:
                return min((yield None), count_cores(frozenset(procfs.mask_of(0))))


def stop_call(backend: Any) -> None:
    if group := vars(backend).pop(GROUP, None):
        group.end()
