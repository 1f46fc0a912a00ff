"""What really holds in this process, read from the kernel and the libraries."""

from __future__ import annotations

import os

from ..cpulist import name_cpus
from ..hints import Any
from ..job.ranks import find_launch
from ..libraries import pools
from ..policy.handoff import Handoff
from ..system import procfs
from ..text import counted
from .crowd_notice import crowded_share
from .runtime import Runtime, get_runtime

VERSION = 1


def pool_sizes() -> dict[str, int]:
    """Of two copies of a library, the larger counts."""
    sizes: dict[str, int] = {}
    for pool in pools.known_pools():
        sizes[pool.name] = max(sizes.get(pool.name, 1), pool.read())
    return sizes


def share_of(runtime: Runtime) -> int:
    """The most threads that the plan allows a pool here, or 0 without a plan."""
    if not (plan := runtime.plan):
        return 0
    tuned = runtime.state.tuned
    is_tuned = tuned or (plan.adapts and not plan.share)
    return max(plan.threads, tuned, plan.most if is_tuned else 0)


def reason_of(runtime: Runtime) -> str:
    """Why this process has its thread count."""
    if not runtime.plan:
        return ""
    chosen = sorted({key.partition(":")[0] for key in list(runtime.overrides.chosen)})
    why = "the tuner's choice" if runtime.state.tuned else runtime.state.why
    return f"{why}, but the job has set {', '.join(chosen)}" if chosen else why


def mask_problems(plan: Handoff | None, cpus: list[int]) -> list[str]:
    if plan and plan.base and not set(cpus).issubset(plan.slice.cpus):
        return [f"runs on {name_cpus(cpus)}, beyond its {name_cpus(plan.slice.cpus)}"]
    return []


def pool_problems(share: int, cpus: list[int], sizes: dict[str, int]) -> list[str]:
    limit = f"its share of {share}" if share else f"its {counted(len(cpus), 'CPU')}"
    above = (name for name in sizes if sizes[name] > (share or len(cpus)))
    return [f"{name} runs {sizes[name]} threads, above {limit}" for name in above]


def status(with_pools: bool = True) -> dict[str, Any]:
    runtime = get_runtime()
    plan, counter, launch = runtime.plan, runtime.steps, find_launch(os.environ)
    cpus = procfs.cpus_of("self") or procfs.mask_of(0) or list(range(os.cpu_count() or 1))
    sizes = pool_sizes() if with_pools else {}
    seconds = counter.seconds if counter else 0
    monitor = runtime.monitor
    problems = mask_problems(plan, cpus) + pool_problems(share_of(runtime), cpus, sizes)
    return {
        "version": VERSION,
        "pid": os.getpid(),
        "rank": plan.rank if plan else launch and launch.rank,
        "cpus": cpus,
        "pools": sizes,
        "steps_per_second": counter.steps / seconds if counter and seconds else None,
        "data_wait": counter.waiting / seconds if counter and seconds else None,
        "crowded": crowded_share(monitor.crowding if monitor and not monitor.trouble else None),
        "loaders": [loader.status() for loader in runtime.loaders],
        "problems": problems + runtime.imports.problems(),
    }
