"""Which CPUs a plan uses, and how many threads each trainer runs on them."""

from __future__ import annotations

from ..cpulist import format_list, name_cpus
from ..errors import BadUsage
from ..text import counted
from ..topology.machine import Machine, index_of
from .notes import PLACE, SURPRISE, WARNING, Notes
from .request import Request

CPU0_IS_LEFT = "CPU0 is left to interrupts and the system (--cpu0 use takes it)"
OPENBLAS_CALLERS = 128  # the buffers of its wheels: twice their 64 threads


def candidate_cpus(machine: Machine, request: Request, notes: Notes) -> list[int]:
    cpus = machine.allowed
    if len(cpus) < len(machine.online):
        notes.add(f"the affinity mask allows {len(cpus)} of {len(machine.online)} CPUs")
    if request.cpus is not None:
        if outside := set(request.cpus).difference(cpus):
            raise BadUsage(
                f"cpus names {name_cpus(outside)}, outside the allowed CPUs {format_list(cpus)}"
            )
        cpus = request.cpus
    if request.cores == "fast":
        fast = sorted(set(cpus).intersection(machine.fast_cpus))
        if not fast:
            notes.add("no fast core is allowed, so the slow ones are used", WARNING)
        elif len(fast) < len(cpus):
            notes.add(f"slow cores are left out: {name_cpus(set(cpus) - set(fast))}")
        cpus = fast or cpus
    if len(cpus) > 1 and (isolated := set(cpus).intersection(machine.isolated)):
        notes.add(
            f"the kernel does not balance threads over isolated {name_cpus(isolated)};"
            " --cpus can leave them out",
            WARNING,
        )
    return cpus


def countable(machine: Machine, request: Request, cpus: list[int]) -> int:
    """How many threads `cpus` can carry: one a CPU, or one a core."""
    if request.cores == "logical":
        return len(cpus)
    core_of = index_of(machine.cores)
    return len({core_of[cpu] for cpu in cpus})


def fair_share(machine: Machine, request: Request, cpus: list[int]) -> int:
    """One trainer's part of `cpus`, within the quota."""
    shares = [countable(machine, request, cpus) // (request.sharers or request.trainers)]
    shares += (
        int(limit) // request.trainers
        for limit in (machine.quota, request.ceiling, request.grant)
        if limit
    )
    return max(1, min(shares))


def reason_to_keep_cpu0(machine: Machine, request: Request, cpus: list[int]) -> str | None:
    rest, trainers = cpus[1:], request.sharers or request.trainers
    if len(rest) < trainers:
        return f"without it, {counted(trainers, 'trainer')} would have {counted(len(rest), 'CPU')}"
    if request.threads is not None:
        wanted = (request.threads + request.loaders) * trainers
        if wanted <= len(rest):
            return None
        if wanted == len(cpus):
            return f"the threads asked for need all {wanted} CPUs"
    with_it, without = fair_share(machine, request, cpus), fair_share(machine, request, rest)
    if 4 * without < 3 * with_it:
        return f"without it, threads would fall from {with_it} to {without}"
    return None


def apply_cpu0_rule(machine: Machine, request: Request, cpus: list[int], notes: Notes) -> list[int]:
    if cpus[0] != 0 or request.cpu0 == "use":
        return cpus
    if request.cpu0 == "avoid" and len(cpus) == 1:
        raise BadUsage(
            "cpu0=avoid leaves no CPU to run on; the allowed CPUs are"
            f" {format_list(machine.allowed)}"
        )
    if request.cpu0 == "auto" and (reason := reason_to_keep_cpu0(machine, request, cpus)):
        notes.add(f"CPU0 is kept: {reason}", PLACE)
        return cpus
    notes.add(CPU0_IS_LEFT, PLACE)
    return cpus[1:]


def count_threads(machine: Machine, request: Request, cpus: list[int], notes: Notes) -> int:
    if request.threads is not None:
        notes.add(f"{counted(request.threads, 'thread')} a trainer, as asked")
        return request.threads
    threads, units = fair_share(machine, request, cpus), countable(machine, request, cpus)
    available = counted(units, "logical CPU" if request.cores == "logical" else "core")
    among = counted(request.sharers or request.trainers, "trainer")
    kind = 0
    if request.ceiling and request.ceiling < units:
        available = f"a share of {counted(request.ceiling, 'CPU')}"
    elif machine.quota and machine.quota < units:
        available, kind = f"a cgroup quota of {machine.quota:g} on {available}", SURPRISE
    elif request.grant and request.grant < units:
        available = f"a grant of {counted(request.grant, 'CPU')}"
    threads = max(1, threads - request.loaders)
    less = f", less {request.loaders} each for data loading" if request.loaders else ""
    notes.add(f"{counted(threads, 'thread')} a trainer: {available} for {among}{less}", kind)
    return threads


def hint_at_better_counts(
    machine: Machine, request: Request, cpus: list[int], threads: int, notes: Notes
) -> None:
    """The default is a formula. Say where another count is known to do better."""
    if request.threads is not None or request.share or request.adapts:
        return
    fast = set(machine.fast_cpus).intersection(cpus)
    cores = countable(machine, request._replace(cores="physical"), cpus)
    if 0 < len(fast) < len(cpus) and threads > 1 and threads * request.trainers > len(fast):
        notes.add("these threads span fast and slow cores: --cores fast is likely faster", SURPRISE)
    elif request.trainers == 1 and threads > cores:
        notes.add(
            f"torch and scikit-learn would run {cores}, one a core:"
            " --threads auto or --cores physical is likely faster",
            SURPRISE,
        )
    if threads > OPENBLAS_CALLERS:
        notes.add(
            f"more than {OPENBLAS_CALLERS} threads that call OpenBLAS at once, as in KMeans, can"
            " overflow its buffer table: --threads 64 avoids that",
            SURPRISE,
        )
