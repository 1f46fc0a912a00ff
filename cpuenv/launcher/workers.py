"""Size the workers that joblib and torch's DataLoader start."""

from __future__ import annotations

import functools
import os
from types import ModuleType
from typing import Any

from ..errors import warn
from ..policy.variables import ALWAYS, COUNT_VARIABLES, NO_BINDING, ONNX_RUNTIME, SIZED_BY_MASK
from ..text import whole_number
from .handoff import read_handoff


def loader_cpus() -> list[int]:
    handoff = read_handoff(os.environ)
    return handoff.seat.loading if handoff else []


def become_loader() -> None:
    from . import affinity, inprocess, pools

    troubles: list[str] = []
    names = [*ALWAYS, *SIZED_BY_MASK, ONNX_RUNTIME, *filter(os.environ.get, COUNT_VARIABLES)]
    inprocess.set_variables({**dict.fromkeys(names, "1"), "KMP_AFFINITY": NO_BINDING})
    cpus = loader_cpus()
    if cpus and hasattr(os, "sched_setaffinity"):
        troubles += filter(None, [affinity.pin_self(cpus)])
    pools.resize(lambda pool, size: 1, troubles)
    for trouble in troubles:
        warn(trouble)


def move_loaders(module: ModuleType) -> None:
    """Make `--loaders` work for a DataLoader that was given no `worker_init_fn`."""
    original = getattr(module, "_worker_loop", None)
    if original is None:
        return

    @functools.wraps(original)
    def worker_loop(*arguments: Any, **keywords: Any) -> Any:
        if loader_cpus():
            become_loader()
        return original(*arguments, **keywords)

    vars(module)["_worker_loop"] = worker_loop


def divide_among_joblib(module: ModuleType) -> None:
    """joblib divides the threads among its workers only while the variables are unset."""
    backend: Any = getattr(module, "ParallelBackendBase", None)
    original = getattr(backend, "_prepare_worker_env", None)
    if original is None:
        return

    @functools.wraps(original)
    def prepare_worker_env(self: Any, n_jobs: int) -> dict[str, str]:
        env: dict[str, str] = original(self, n_jobs)
        handoff = read_handoff(os.environ)
        if handoff and getattr(self, "inner_max_num_threads", None) is None:
            share = max(1, handoff.threads // n_jobs)
            for name in COUNT_VARIABLES:
                if count := whole_number(env.get(name) or os.environ.get(name)):
                    env[name] = str(min(count, share))
            env["CPUENV_THREADS"] = str(share)  # for a worker that calls apply()
        return env

    backend._prepare_worker_env = prepare_worker_env
