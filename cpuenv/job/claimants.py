"""Say who holds claims, and who waits."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterable

from ..cpulist import MAX_CPUS, name_cpus
from ..errors import tolerate
from ..record import Record
from ..text import counted
from ..topology.gpus import with_all_gpus
from ..topology.machine import Machine, group_by
from ..topology.root import LiveRoot
from .locks import CPUS, GPUS, Locks, open_device

HOLDERS_NAMED = 4


class Claim(Record):
    pid: int | None
    user: str | None
    cpus: list[int]
    gpus: list[str]
    waiting: bool


def gpu_number(identity: str) -> int:
    """The byte that stands for the GPU with this PCI address or UUID."""
    return zlib.crc32(os.fsencode(identity.lower())) % MAX_CPUS


def user_and_name(pid: int | None) -> tuple[str, str] | None:
    import psutil

    with tolerate(psutil.Error):
        process = psutil.Process(pid) if pid else None
        return (process.username(), process.name()) if process else None
    return None


def describe_process(pid: int | None) -> str:
    return f"pid {pid or '?'} ({', '.join(user_and_name(pid) or ['hidden'])})"


def describe_obstacles(
    locks: Locks, wanted: set[int], name: Callable[[Iterable[int]], str] = name_cpus
) -> str:
    holders = {number: pid for number, pid in locks.holders().items() if number in wanted}
    groups = group_by(sorted(holders), holders.get)
    texts = [f"{describe_process(holders[g[0]])} on {name(g)}" for g in groups[:HOLDERS_NAMED]]
    if len(groups) > HOLDERS_NAMED:
        texts.append(counted(len(groups) - HOLDERS_NAMED, "more job"))
    ahead = {pid for _, pid, run in locks.waiters() if not wanted.isdisjoint(run)}
    parts = [f"held by {'; '.join(texts)}"] * bool(texts)
    return ", ".join(parts + [f"behind {counted(len(ahead), 'waiting job')}"] * bool(ahead))


def list_claims(machine: Machine) -> list[Claim]:
    """The holders, and then those that wait, in their order."""
    found: dict[tuple[bool, int], tuple[list[int], list[int]]] = {}
    with tolerate(OSError):
        descriptor = open_device()  # left open: this process may hold a claim
        for column, kind in enumerate((CPUS, GPUS)):
            locks = Locks(0, kind, descriptor)
            for number, pid in sorted(locks.holders().items()):
                found.setdefault((False, pid), ([], []))[column].append(number)
            for _, pid, run in sorted(locks.waiters(), key=lambda each: each[0]):
                found.setdefault((True, pid), ([], []))[column].extend(run)
    if any(gpus for _, gpus in found.values()):
        machine = with_all_gpus(machine, LiveRoot())
    addresses = {gpu_number(gpu.address): gpu.address for gpu in machine.gpus}
    claims = [
        Claim(
            pid=pid or None,
            user=(user_and_name(pid) or [None])[0],
            cpus=sorted(cpus),
            gpus=sorted(addresses.get(number, "unknown") for number in gpus),
            waiting=is_waiting,
        )
        for (is_waiting, pid), (cpus, gpus) in found.items()
    ]
    return sorted(claims, key=lambda claim: claim.waiting)
