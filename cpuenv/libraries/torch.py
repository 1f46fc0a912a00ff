"""torch: ranks that it starts, the workers of DataLoader and torch.compile, and its steps."""

from __future__ import annotations

import os
import sys
import time

from .patching import LOADER, RANK, around

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Role, Steps

BATCHES_AHEAD = 2  # DataLoader's default prefetch_factor


def loader_role(process: Any, budget: int) -> Role:
    names = process._target.__code__.co_varnames
    workers = dict(zip(names, process._args))["num_workers"]
    return LOADER, max(1, budget // (workers + 1))


def rank_role(process: Any, budget: int) -> Role | None:
    """Only `start_processes` knows the number. A job may have imported it before apply()."""
    function, rank = process._args[:2]
    for frame in [sys._getframe(), *sys._current_frames().values()]:
        caller: Any = frame
        while caller and caller.f_code.co_name != "start_processes":
            caller = caller.f_back
        if caller and caller.f_locals.get("fn") is function:
            is_elastic = str(getattr(function, "__module__", "")).startswith("torch.distributed.el")
            ranks = caller.f_locals["nprocs"]
            return (RANK, rank, ranks, is_elastic) if ranks > 1 else None
    raise LookupError("start_processes was not found")


def limit_compile_workers(module: Any, job: Job) -> None:
    budget = job.budget()
    if budget and module.compile_threads and "TORCHINDUCTOR_COMPILE_THREADS" not in os.environ:
        # The default, since an assignment would hold only for this thread.
        module._config["compile_threads"].default = min(module.compile_threads, budget)


def see_optimizer_steps(module: Any, job: Job) -> None:
    counter = job.counter()

    def hook(optimizer: Any, *_: Any) -> None:
        is_compiling = getattr(sys.modules.get("torch.compiler"), "is_compiling", bool)
        if not is_compiling():
            counter.step("training", id(optimizer))

    module.register_optimizer_step_post_hook(hook)


def see_batches(module: Any, job: Job) -> None:
    counter = job.counter()

    @around(module._BaseDataLoaderIter, "__next__")
    def next_batch(self: Any) -> Steps:
        started = time.perf_counter()
        yield None
        counter.wait(time.perf_counter() - started, self._num_workers)
        counter.step("loader")


def see_own_count(module: Any, job: Job) -> None:
    @around(module, "set_num_threads")
    def set_num_threads(*_: Any, **__: Any) -> Steps:
        threading = sys.modules["threading"]
        if threading.current_thread() is threading.main_thread():  # not the pin-memory thread
            job.note_own_count()
        yield None


def see_waits_for_ranks(module: Any, job: Job) -> None:
    """DDP waits at the end of `backward`. The time that is not spent computing there is that."""
    counter = job.counter()
    for name in filter(vars(module).get, ("backward", "all_reduce", "barrier")):

        @around(module, name)
        def call(*_: Any, **__: Any) -> Steps:
            before = time.perf_counter() - time.thread_time()
            yield None
            counter.blocked += time.perf_counter() - time.thread_time() - before


def see_batch_size(module: Any, job: Job) -> None:
    """Measure in the worker: a batch that does not fit /dev/shm never arrives."""
    for fetcher in module._MapDatasetFetcher, module._IterableDatasetFetcher:

        @around(fetcher, "fetch")
        def fetch(self: Any, *_: Any) -> Steps:
            torch = sys.modules["torch"]
            if "_cpuenv_seen" not in vars(self) and (worker := torch.utils.data.get_worker_info()):
                self._cpuenv_seen = True
                leaves = torch.utils._pytree.tree_leaves((yield None))
                size = sum(leaf.nbytes for leaf in leaves if isinstance(leaf, torch.Tensor))
                job.report(shared_bytes=size * (BATCHES_AHEAD * worker.num_workers + 1))
