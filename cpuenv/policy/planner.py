"""Turn a machine and a request into a plan. Pure, so that ranks agree without talking."""

from __future__ import annotations

from ..errors import BadUsage
from ..text import counted
from ..topology.machine import Machine
from . import counts, variables
from .plan import Notes, Plan
from .request import Request
from .slices import cut_slices

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def make_plan(
    machine: Machine, request: Request, environ: Mapping[str, str], *, pins: bool = True
) -> Plan:
    """Plan for a job that inherits `environ`. Without `pins`, only variables will be set."""
    if request.rank is not None and request.rank >= request.trainers:
        raise BadUsage(
            f"rank {request.rank} is out of range: with {counted(request.trainers, 'trainer')}"
            f" the highest is {request.trainers - 1}"
        )
    notes = Notes()
    if not machine.can_pin:
        notes.reasons.append("cpuenv does not pin on this system: it only sets thread counts")
    pins = pins and machine.can_pin
    pool = counts.candidate_cpus(machine, request, notes)
    cpus = counts.apply_cpu0_rule(machine, request, pool, notes) if pins else pool
    threads = counts.count_threads(machine, request, cpus, notes)
    slices = plan_slices(machine, request, pool, cpus, threads)

    mask_size = len(cpus if pins else machine.allowed)
    env = variables.count_variables(machine, threads, mask_size, pins, environ)
    unbound = reason_not_to_bind(machine, request, cpus, slices, threads, notes)
    env["KMP_AFFINITY"] = variables.NO_BINDING if unbound else variables.kmp_affinity(machine)
    if unbound:
        notes.reasons.append(f"no thread is bound to a single CPU: {unbound}")
    unset = variables.harmful_variables(threads, environ, notes)
    return Plan(
        trainers=request.trainers,
        rank=request.rank,
        threads=threads,
        cpus=cpus,
        slices=slices,
        env=env,
        unset=unset,
        notes=notes.reasons + notes.warnings,
        warnings=notes.warnings,
    )


def plan_slices(
    machine: Machine, request: Request, pool: list[int], cpus: list[int], threads: int
) -> list[list[int]]:
    trainers = request.trainers
    if trainers == 1 or trainers > len(cpus) or request.sharers:
        return [cpus] * trainers
    by_core = request.cores != "logical" and (
        threads * trainers <= counts.countable(machine, request, cpus)
    )
    need = min(threads, len(cpus) // trainers)
    return cut_slices(machine, pool, cpus, trainers, need, by_core)


def reason_not_to_bind(
    machine: Machine,
    request: Request,
    cpus: list[int],
    slices: list[list[int]],
    threads: int,
    notes: Notes,
) -> str | None:
    trainers, smallest = request.sharers or request.trainers, min(map(len, slices))
    if trainers > len(cpus):
        notes.warnings.append(
            f"{trainers} trainers are more than the {counted(len(cpus), 'CPU')}, so all share all"
        )
        return "trainers share CPUs"
    if threads > smallest:
        notes.warnings.append(
            f"{threads} threads are more than a trainer's {counted(smallest, 'CPU')},"
            " so they will take turns"
        )
        return "threads share CPUs"
    if request.bind == "off":
        return "--bind is off"
    if machine.quota and machine.quota < len(machine.allowed):
        return "under a quota, neighbours would pick the same CPUs"
    if (request.sharers or 1) > 1:
        return "ranks share CPUs"
    return None
