"""Turn a machine and a request into a plan. Pure, so that ranks agree without talking."""

from __future__ import annotations

from ..errors import BadUsage
from ..hints import Mapping
from ..text import counted
from ..topology.machine import Machine
from . import counts, kmp, variables
from .allocator import Software, allocator_variables
from .notes import SURPRISE, WARNING, Notes
from .plan import Plan
from .request import Request
from .waiting import wait_variables


def make_plan(
    machine: Machine,
    request: Request,
    environ: Mapping[str, str],
    known: variables.Variables,
    software: Software,
    notes: Notes,
    *,
    pins: bool = True,
    outer_gpus: str | None = None,
) -> Plan:
    """Plan for a job that inherits `environ`. Without `pins`, only variables will be set.

    `outer_gpus` is for policy.gpus.holding.
    """
    if request.rank is not None and request.rank >= request.trainers:
        raise BadUsage(
            f"rank {request.rank} is out of range: with {counted(request.trainers, 'trainer')}"
            f" the highest is {request.trainers - 1}"
        )
    if not machine.can_pin:
        notes.add("cpuenv does not pin on this system: it only sets thread counts", SURPRISE)
    pins = pins and machine.can_pin
    pool = counts.candidate_cpus(machine, request, notes)
    cpus, slices, threads = place_trainers(machine, request, pool, environ, outer_gpus, notes, pins)
    counts.hint_at_better_counts(machine, request, cpus, threads, notes)
    loader_cpus = plan_loaders(machine, request, cpus, slices, notes)
    room = min(len(whole) - len(loading) for whole, loading in zip(slices, loader_cpus))

    if request.adapts:
        from .places import starting_count

        training = {tuple(sorted(set(a).difference(b))) for a, b in zip(slices, loader_cpus)}
        threads = min(starting_count(machine, list(cpus), threads) for cpus in training)
        notes.add(
            f"--threads auto starts with {threads}, and tunes that once it sees steps", SURPRISE
        )
    threads = min(threads, request.share or threads)
    mask_size = len(cpus if pins else machine.allowed)
    env = variables.count_variables(known, machine, threads, mask_size, pins, environ)
    crowding = find_crowding(machine, request, cpus, room, threads, notes)
    unbound = crowding or reason_not_to_bind(machine, request)
    env[kmp.VARIABLE] = kmp.OFF if unbound else kmp.planned(machine.hyperthreading)
    if unbound:
        notes.add(f"no thread is bound to a single CPU: {unbound}")
    unset = variables.harmful_variables(known, threads, environ, notes)
    for more, fewer in (
        wait_variables(request.wait, crowding, environ, notes),
        allocator_variables(request.malloc, software, environ, notes),
    ):
        env.update(more)
        unset += fewer
    return Plan(
        trainers=request.trainers,
        rank=request.rank,
        threads=threads,
        cpus=cpus,
        slices=slices,
        loader_cpus=loader_cpus,
        env=env,
        unset=unset,
        notes=notes.texts(),
        warnings=notes.of(WARNING),
    )


def place_trainers(
    machine: Machine,
    request: Request,
    pool: list[int],
    environ: Mapping[str, str],
    outer_gpus: str | None,
    notes: Notes,
    pins: bool,
) -> tuple[list[int], list[list[int]], int]:
    """Return the CPUs in use, each trainer's slice of them, and its threads."""
    has_gpus = machine.gpus and pins and request.trainers <= len(pool) and not request.sharers
    if has_gpus:
        from . import gpus, locality

        held = gpus.holding(machine, request, environ, outer_gpus, notes)
        if held.is_near and (near := locality.plan_near(machine, request, held, pool, notes)):
            slices, room = near
            unaffected = counts.apply_cpu0_rule(machine, request, pool, Notes())
            otherwise = counts.count_threads(machine, request, unaffected, Notes())
            threads = request.threads or max(1, room - request.loaders)
            reason = "as asked" if request.threads else "as the smallest slice and any quota allow"
            notes.add(f"{counted(threads, 'thread')} a trainer, {reason}")
            locality.tell_cost(threads, otherwise, notes)
            return sorted(cpu for each in slices for cpu in each), slices, threads
    cpus = counts.apply_cpu0_rule(machine, request, pool, notes) if pins else pool
    threads = counts.count_threads(machine, request, cpus, notes)
    slices = plan_slices(machine, request, pool, cpus, threads + request.loaders)
    if has_gpus and held.own is None and request.trainers <= len(cpus):
        slices = locality.order_slices(machine, request, held, slices, notes)
    return cpus, slices, threads


def plan_slices(
    machine: Machine, request: Request, pool: list[int], cpus: list[int], threads: int
) -> list[list[int]]:
    trainers = request.trainers
    if trainers == 1 or trainers > len(cpus) or request.sharers:
        return [cpus] * trainers
    from .slices import cut_slices

    by_core = request.cores != "logical" and (
        threads * trainers <= counts.countable(machine, request, cpus)
    )
    need = min(threads, len(cpus) // trainers)
    return cut_slices(machine, pool, cpus, trainers, need, by_core)


def plan_loaders(
    machine: Machine, request: Request, cpus: list[int], slices: list[list[int]], notes: Notes
) -> list[list[int]]:
    """Leave the last cores of each slice to data loading, but never the whole slice."""
    if not request.loaders:
        return [[]] * len(slices)
    smallest = min(map(len, slices)) if request.trainers <= len(cpus) or request.sharers else 1
    count = min(request.loaders, smallest - 1)
    if count < request.loaders:
        notes.add(
            f"data loading gets {counted(count, 'CPU')} of its own, not {request.loaders}:"
            f" a trainer has only {counted(smallest, 'CPU')}",
            WARNING,
        )
    if not count:
        return [[]] * len(slices)
    from .slices import places

    place = places(machine, cpus)
    return [sorted(sorted(whole, key=place.__getitem__)[-count:]) for whole in slices]


def find_crowding(
    machine: Machine, request: Request, cpus: list[int], room: int, threads: int, notes: Notes
) -> str | None:
    """Say why threads will not each have a CPU to themselves, if they will not."""
    trainers = request.sharers or request.trainers
    if trainers > len(cpus):
        notes.add(
            f"{trainers} trainers are more than the {counted(len(cpus), 'CPU')}, so all share all",
            WARNING,
        )
        return "trainers share CPUs"
    if threads > room:
        notes.add(
            f"{threads} threads are more than a trainer's {counted(room, 'CPU')},"
            " so they will take turns",
            WARNING,
        )
        return "threads share CPUs"
    if machine.quota and machine.quota < len(machine.allowed):
        return "a quota is smaller than the mask"
    if (request.sharers or 1) > 1:
        return "ranks share CPUs"
    return None


def reason_not_to_bind(machine: Machine, request: Request) -> str | None:
    if request.bind == "off":
        return "--bind is off"
    if request.adapts:
        return "--threads auto moves them"
    if request.grant:
        return "other jobs of the scheduler share these CPUs"
    if request.share:
        return "workers share these CPUs"
    return "the trainers are not pinned" if request.trainers > 1 and not machine.can_pin else None
