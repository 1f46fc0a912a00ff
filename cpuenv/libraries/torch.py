"""torch: ranks that it starts, DataLoader workers, and the workers of torch.compile."""

from __future__ import annotations

import os
import sys

from .patching import LOADER, RANK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Role


def loader_role(process: Any, budget: int) -> Role:
    names = process._target.__code__.co_varnames
    workers = dict(zip(names, process._args))["num_workers"]
    return LOADER, max(1, budget // (workers + 1))


def rank_role(process: Any, budget: int) -> Role | None:
    """Only `start_processes` knows the number. A job may have imported it before apply()."""
    function, rank = process._args[:2]
    for frame in sys._getframe(), *sys._current_frames().values():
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
