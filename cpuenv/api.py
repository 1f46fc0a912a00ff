"""The public functions. Each imports what it needs when it is called."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from os import PathLike
    from typing import Any, TypeVar

    from .policy.plan import Plan
    from .runtime.apply import AppliedPlan
    from .topology.machine import Machine

    Loader = TypeVar("Loader")


def sysroot_of(given: str | PathLike[str] | None) -> str | PathLike[str] | None:
    return os.environ.get("CPUENV_SYSROOT") or None if given is None else given


def detect(*, sysroot: str | PathLike[str] | None = None) -> Machine:
    """Read this machine, or the captured one in the folder or archive `sysroot`."""
    from .topology.detect import open_root, read_machine

    return read_machine(open_root(sysroot_of(sysroot)))


def plan(
    trainers: int | None = None,
    *,
    rank: int | None = None,
    threads: int | str | None = None,
    cores: str | None = None,
    cpu0: str | None = None,
    cpus: str | Iterable[int] | None = None,
    loaders: int | None = None,
    num_workers: int | str | None = None,
    gpus: str | None = None,
    bind: str | None = None,
    malloc: str | None = None,
    wait: str | None = None,
    sysroot: str | PathLike[str] | None = None,
) -> Plan:
    """Return what `apply` would do, and change nothing.

    The options are those of `cpuenv run`. Raises ValueError for a bad one.
    """
    given = dict(locals())
    from .job.setup import resolve
    from .policy.handoff import APPLY
    from .runtime.apply import plan_here

    if (sysroot := sysroot_of(sysroot)) is None:
        return plan_here(given, []).plan
    return resolve(given, APPLY, sysroot=sysroot).plan


def apply(
    trainers: int | None = None,
    *,
    rank: int | None = None,
    threads: int | str | None = None,
    cores: str | None = None,
    cpu0: str | None = None,
    cpus: str | Iterable[int] | None = None,
    loaders: int | None = None,
    num_workers: int | str | None = None,
    gpus: str | None = None,
    bind: str | None = None,
    malloc: str | None = None,
    wait: str | None = None,
    claim: bool | None = None,
) -> AppliedPlan:
    """Pin this process, set its variables and resize its loaded thread pools.

    Returns the Plan; `with cpuenv.apply():` undoes it on exit. The options are those of
    `cpuenv run`. A bad one raises ValueError and changes nothing. What cannot be read or set
    gives a RuntimeWarning. `claim=False` gives back the claim of an earlier call.
    """
    given = dict(locals())
    from .runtime.apply import apply_here

    applied, troubles = apply_here(given, given.pop("claim"))
    for trouble in troubles:
        import warnings

        warnings.warn(f"cpuenv: {trouble}", RuntimeWarning, stacklevel=2)
    return applied


def status() -> dict[str, Any]:
    """Return what really holds in this process: its CPUs, its pools, and what breaks the plan.

    The result suits `json.dumps`. The call changes nothing, and starts no pool.
    """
    from .runtime.status import status

    return status()


def worker_init(worker_id: int = 0) -> None:
    """A `worker_init_fn` for DataLoader: one thread a pool, on the plan's loader CPUs if any."""
    from .policy.handoff import is_switched_off
    from .policy.process import WorkerInit
    from .runtime.runtime import get_runtime

    if not is_switched_off(os.environ):
        get_runtime().handle(WorkerInit())


def watch(loader: Loader, *, tune: bool = False) -> Loader:
    """Wrap a loader, and report on stderr how each pass divides into waiting and computing.

    The result stands in for the loader. With `tune`, it also finds the best thread count.
    """
    if not (hasattr(loader, "__iter__") or hasattr(loader, "__getitem__")):
        raise TypeError(f"cpuenv.watch needs an iterable, not {type(loader).__name__}")
    from .libraries.patching import WATCHING
    from .policy.handoff import hook_is_on, is_switched_off
    from .runtime import boot
    from .runtime.runtime import get_counter, get_runtime
    from .steps.proxies import proxy_for
    from .steps.timing import Watch

    runtime, tune = get_runtime(), tune and not is_switched_off(os.environ)
    if tune:
        boot.tune(runtime, is_for_watch=True)
    if hook_is_on(os.environ):
        boot.add_hooks(runtime)
        runtime.imports.enable(WATCHING)
    caller = sys._getframe(1)
    site = f"{caller.f_code.co_filename}:{caller.f_lineno}"
    watched: Loader = proxy_for(loader, Watch(site, proxy_for, get_counter, tune))
    return watched
