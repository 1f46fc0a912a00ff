"""Put each rank beside its GPU: cut the slices from the GPUs' sockets, or only order them."""

from __future__ import annotations

from ..text import counted
from ..topology.machine import Gpu, Machine, group_by, index_of
from . import counts
from .gpus import Holding
from .notes import PLACE, SURPRISE, Notes
from .request import Request
from .slices import places

NODE, SOCKET, REMOTE = "same node", "same socket", "other socket"


class Geography:
    """Sockets, of which those that one GPU's node spans count as one."""

    def __init__(self, machine: Machine, gpus: list[Gpu]) -> None:
        self.machine, self.socket_of = machine, index_of(machine.sockets)
        self.beside = {
            gpu.address: set(gpu.cpus) for gpu in gpus if 0 < len(gpu.cpus) < len(machine.online)
        }
        for cpus in self.beside.values():
            if len(spanned := {self.socket_of[cpu] for cpu in cpus}) > 1:
                joined = (cpu for cpu, socket in self.socket_of.items() if socket in spanned)
                self.socket_of.update(dict.fromkeys(joined, min(spanned)))

    def node(self, gpu: Gpu) -> set[int]:
        return self.beside.get(gpu.address, set())

    def socket(self, gpu: Gpu) -> int | None:
        return self.socket_of[gpu.cpus[0]] if gpu.address in self.beside else None

    def nearness(self, gpu: Gpu, cpus: list[int]) -> tuple[bool, float, float]:
        socket = self.socket(gpu)
        on_socket = sum(self.socket_of[cpu] == socket for cpu in cpus) / len(cpus)
        return on_socket >= 0.5, len(self.node(gpu).intersection(cpus)) / len(cpus), on_socket

    def distance(self, gpu: Gpu, cpus: list[int]) -> str:
        _, on_node, on_socket = self.nearness(gpu, cpus)
        if self.socket(gpu) is None:
            return "distance unknown" if gpu.cpus else REMOTE
        if 0 < on_socket < 1:
            return f"partly on an{REMOTE}"
        return (
            NODE
            if on_node == 1
            else f"{NODE}, in part"
            if on_node
            else SOCKET
            if on_socket
            else REMOTE
        )


def deal(units: list[list[int]], nodes: list[set[int]]) -> list[list[int]]:
    """Give each rank as many units, first its part of its own node and then what is left."""
    ranks = sorted(range(len(nodes)), key=lambda rank: min(nodes[rank], default=-1))
    each, spare = divmod(len(units), len(ranks))
    is_short = len(units[0]) < len(units[-1])  # CPU0's core, without CPU0
    due = {rank: each + (n < spare) for n, rank in enumerate(ranks if is_short else ranks[::-1])}
    held: dict[int, list[list[int]]] = {rank: [] for rank in ranks}
    free = {unit[0]: unit for unit in units}
    order = {cpu: position for position, cpu in enumerate(free)}
    for neighbours in group_by(ranks, lambda rank: min(nodes[rank], default=-1)):
        home = sorted(free.keys() & nodes[neighbours[0]], key=order.__getitem__)
        for turn, rank in enumerate(neighbours):
            part = min(due[rank], -(-len(home) // (len(neighbours) - turn)))
            held[rank], home = [free.pop(cpu) for cpu in home[:part]], home[part:]
    rest = iter(free.values())
    for rank in ranks:
        held[rank] += (next(rest) for _ in range(due[rank] - len(held[rank])))
    return [sorted(cpu for unit in held[rank] for cpu in unit) for rank in range(len(nodes))]


def cut_near(
    land: Geography, request: Request, gpus: list[Gpu], cpus: list[int], need: int
) -> list[list[int]]:
    """Return a slice for each GPU. There are at least as many CPUs."""
    place = places(land.machine, cpus)
    ordered = sorted(cpus, key=lambda cpu: (place[cpu], cpu))
    sockets = {land.socket_of[each[0]]: each for each in group_by(ordered, land.socket_of.get)}
    seated: dict[int | None, list[int]] = {socket: [] for socket in sockets}
    homeless: list[int] = []
    for rank, socket in enumerate(map(land.socket, gpus)):
        has_room = socket is not None and len(seated.get(socket, ())) < len(sockets.get(socket, ()))
        (seated[socket] if has_room else homeless).append(rank)
    for rank in homeless:
        seated[max(sockets, key=lambda n: len(sockets[n]) / (len(seated[n]) + 1))].append(rank)
    slices: dict[int, list[int]] = {}
    for socket, members in sockets.items():
        if ranks := seated[socket]:
            nodes = [land.node(gpus[rank]) for rank in ranks]
            parts = deal(group_by(members, lambda cpu: place[cpu][-1]), nodes)
            least = min(need, len(members) // len(ranks)) if request.cores == "logical" else 1
            if min(map(len, parts)) < least:  # cores stay whole, unless that costs threads
                parts = deal([[cpu] for cpu in members], nodes)
            slices.update(zip(ranks, parts))
    return [slices[rank] for rank in range(len(gpus))]


def near_slices(
    land: Geography, request: Request, held: Holding, cpus: list[int]
) -> tuple[list[list[int]], int, int]:
    """Return the slices, the threads that the smallest allows, and how many ranks are remote."""
    share = counts.fair_share(land.machine, request, cpus)
    if request.trainers == 1:
        sockets = set(map(land.socket, held.gpus))
        slices = [
            [cpu for cpu in cpus if land.socket_of[cpu] in sockets or None in sockets] or cpus
        ]
    else:
        need = request.threads + request.loaders if request.threads else share
        slices = cut_near(land, request, held.gpus, cpus, need)
    core_of = index_of(land.machine.cores) if request.cores != "logical" else {}
    room = min(len({core_of.get(cpu, cpu) for cpu in each}) for each in slices)
    remote = sum(land.distance(gpu, each) == REMOTE for gpu, each in zip(held.gpus, slices))
    return slices, min(share, room), remote


def plan_near(
    machine: Machine, request: Request, held: Holding, pool: list[int], notes: Notes
) -> tuple[list[list[int]], int] | None:
    """Return each rank's slice and the threads that they allow, unless GPUs cannot guide that."""
    land = Geography(machine, held.gpus)
    has_cpu0 = pool[0] == 0 and request.cpu0 != "use" and len(pool) > 1
    cuts = request.trainers if request.trainers == 1 else len(held.gpus)
    if not land.beside or cuts > len(pool) - (has_cpu0 and request.cpu0 == "avoid"):
        return None
    slices, room, remote = near_slices(land, request, held, pool)
    if has_cpu0 and cuts < len(pool):
        others, fewer, farther = near_slices(land, request, held, pool[1:])
        wanted = request.threads and request.threads + request.loaders
        smallest = min(map(len, slices)), min(map(len, others))
        costs = smallest[1] < wanted <= smallest[0] if wanted else 4 * fewer < 3 * room
        if request.cpu0 == "avoid" or not (costs or farther > remote):
            slices, room = others, fewer
            notes.add(counts.CPU0_IS_LEFT, PLACE)
    if has_cpu0 and any(each[0] == 0 for each in slices):
        notes.add("CPU0 is kept: its socket needs it for the ranks on it", PLACE | SURPRISE)
    gpus = held.gpus
    if held.own is not None:
        rank, others = request.rank or 0, slices[: held.own] + slices[held.own + 1 :]
        slices = [*others[:rank], slices[held.own], *others[rank:]][: request.trainers]
        tell_distances(land, {rank: gpus[held.own]}, slices, pool, notes)
    else:
        tell_distances(land, dict(enumerate(gpus[: len(slices)])), slices, pool, notes)
    notes.add("each slice is cut from its GPU's socket, the GPU's own node first", PLACE)
    return slices, room


def tell_cost(threads: int, otherwise: int, notes: Notes) -> None:
    if threads < otherwise:
        notes.add(
            f"staying beside the GPUs lowers the count from {otherwise} to"
            f" {counted(threads, 'thread')} (--gpus off turns that off)",
            PLACE | SURPRISE,
        )


def tell_distances(
    land: Geography, gpus: dict[int, Gpu], slices: list[list[int]], pool: list[int], notes: Notes
) -> None:
    sockets = set(map(land.socket_of.get, pool))
    remote = [rank for rank, gpu in gpus.items() if land.distance(gpu, slices[rank]) == REMOTE]
    for rank in remote[:8]:
        lack = "no slice left" if land.socket(gpus[rank]) in sockets else "no allowed CPU"
        notes.add(
            f"rank {rank} is remote from its GPU {gpus[rank].address}, whose socket has {lack}",
            PLACE | SURPRISE,
        )


def order_slices(
    machine: Machine, request: Request, held: Holding, slices: list[list[int]], notes: Notes
) -> list[list[int]]:
    """This may be CPU work, so only the order of the slices changes."""
    land, pool = Geography(machine, held.gpus), sorted(cpu for each in slices for cpu in each)
    gpus = list({gpu.address: gpu for gpu in held.gpus}.values())[: len(slices)]
    # Ranks that are started by hand cannot tell whether a lone GPU is their own or everyone's.
    if len(gpus) > 1 and land.beside:
        offers = sorted(
            (land.nearness(gpu, cpus), -rank, -position)
            for rank, gpu in enumerate(gpus)
            for position, cpus in enumerate(slices)
        )
        free, chosen = dict(enumerate(slices)), {}
        for (_, _, on_socket), rank, position in reversed(offers):
            if on_socket and -rank not in chosen and -position in free:
                chosen[-rank] = free.pop(-position)
        rest = iter(free.values())
        slices = [chosen.get(rank) or next(rest) for rank in range(len(slices))]
        notes.add("the slices are ordered to be as close to the GPUs as they can", PLACE)
    tell_distances(land, dict(enumerate(gpus)), slices, pool, notes)
    if land.beside and request.gpus != "near":
        near = near_slices(land, request, held, pool)[0]
        pairs = zip(gpus, slices, near)
        if any(land.nearness(gpu, a)[2] < land.nearness(gpu, b)[2] for gpu, a, b in pairs) and (
            request.trainers > 1 or len(set(map(land.socket, held.gpus))) == 1
        ):
            notes.add("for GPU work, --gpus near keeps each trainer on its GPU's socket", SURPRISE)
    return slices
