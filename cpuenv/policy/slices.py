"""Cut CPUs into one slice a trainer, keeping cores, then nodes, sockets and L3 groups whole.

The cut works on pieces, which are whole cores if the numbers allow and single CPUs otherwise.
At each level of the hardware it tries to give trainers whole groups, then to give each group its
own trainers, and only then lets the trainers that fit nowhere span groups.
"""

from __future__ import annotations

import heapq

from ..topology.machine import Machine, index_of


class Piece:
    """CPUs that go to one trainer together."""

    __slots__ = ("cpus", "place", "size", "worth")

    def __init__(self, cpus: list[int], size: int, worth: int, place: tuple[int, ...]) -> None:
        self.cpus = cpus
        self.size = size  # counts CPU0, so that dropping it does not shift every cut
        self.worth = worth  # the threads that it carries
        self.place = place  # its group at each level, outermost first


def merged(pieces: list[Piece]) -> Piece:
    cpus = [cpu for piece in pieces for cpu in piece.cpus]
    return Piece(cpus, sum(p.size for p in pieces), sum(p.worth for p in pieces), pieces[0].place)


def grouped(pieces: list[Piece], level: int) -> list[list[Piece]]:
    groups: dict[int, list[Piece]] = {}
    for piece in pieces:
        groups.setdefault(piece.place[level], []).append(piece)
    return list(groups.values())


def even_runs(pieces: list[Piece], trainers: int, need: int) -> list[Piece] | None:
    """Cut into neighbouring runs of about one size, if each then holds `need`."""
    total, passed = sum(piece.size for piece in pieces), 0
    runs: list[list[Piece]] = [[] for _ in range(trainers)]
    for piece in pieces:
        middle = 2 * passed + piece.size - 1
        runs[middle * trainers // (2 * total)].append(piece)
        passed += piece.size
    if all(sum(piece.worth for piece in run) >= need for run in runs):
        return [merged(run) for run in runs]
    return None


def pack(pieces: list[Piece], need: int) -> tuple[list[list[Piece]], list[Piece]]:
    """Fill as many bins with `need` as possible, wasting little. Also return what is left."""
    stock: dict[int, list[Piece]] = {}
    for piece in reversed(pieces):
        stock.setdefault(piece.worth, []).append(piece)
    spare = stock.pop(0, [])
    bins: list[list[Piece]] = []
    current: list[Piece] = []
    missing = need
    while stock:
        worth = max((worth for worth in stock if worth <= missing), default=min(stock))
        current.append(stock[worth].pop())
        if not stock[worth]:
            del stock[worth]
        missing -= worth
        if missing <= 0:
            bins.append(current)
            current, missing = [], need
    return bins, current + spare


def deal(pieces: list[Piece], trainers: int, need: int) -> list[Piece] | None:
    """Give every piece to a trainer, so that each gets at least `need`."""
    if runs := even_runs(pieces, trainers, need):
        return runs
    bins, rest = pack(pieces, need)
    if len(bins) < trainers:
        return None
    rest += (piece for extra in bins[trainers:] for piece in extra)
    smallest = sorted((sum(piece.worth for piece in bins[n]), n) for n in range(trainers))
    for piece in rest:
        worth, position = smallest[0]
        bins[position].append(piece)
        heapq.heapreplace(smallest, (worth + piece.worth, position))
    return [merged(bin_) for bin_ in bins[:trainers]]


def apportion(sizes: list[int], room: list[int], trainers: int) -> list[int]:
    """Slice each trainer in the group where its slice will be largest."""
    seated = [0] * len(sizes)
    offers = sorted((-float(size), n) for n, size in enumerate(sizes) if room[n])
    for _ in range(trainers):
        _, group = heapq.heappop(offers)
        seated[group] += 1
        if seated[group] < room[group]:
            heapq.heappush(offers, (-sizes[group] / (seated[group] + 1), group))
    return seated


def cut(pieces: list[Piece], trainers: int, need: int, level: int = 0) -> list[Piece] | None:
    if trainers == 1 or level == len(pieces[0].place):
        return deal(pieces, trainers, need)
    groups = grouped(pieces, level)
    if len(groups) == 1:
        return cut(pieces, trainers, need, level + 1)
    wholes = [merged(group) for group in groups]
    if trainers <= len(groups) and (slices := deal(wholes, trainers, need)):
        return slices
    packed = [pack(group, need) for group in groups]
    room = [len(bins) for bins, _ in packed]
    if sum(room) >= trainers:
        seated = apportion([whole.size for whole in wholes], room, trainers)
        parts = [cut(group, n, need, level + 1) for group, n in zip(groups, seated) if n]
        slices = [piece for part in parts for piece in part or ()]
        if level > 0:
            # A group too small for a trainer joins a neighbour, unless it is another node.
            for whole in (whole for whole, n in zip(wholes, seated) if not n):
                poorest = min(range(trainers), key=lambda n: slices[n].worth)
                slices[poorest] = merged([slices[poorest], whole])
        return slices
    leftovers = [piece for _, rest in packed for piece in rest]
    if leftovers and (spanning := cut(leftovers, trainers - sum(room), need, level + 1)):
        return [merged(bin_) for bins, _ in packed for bin_ in bins] + spanning
    return cut(pieces, trainers, need, level + 1)


def places(machine: Machine, cpus: list[int]) -> dict[int, tuple[int, ...]]:
    """Map each CPU to its node, socket, L3 group and core, numbered so that neighbours sort so."""
    socket_of = index_of(machine.sockets)
    nodes = sorted(machine.numa_nodes, key=lambda node: socket_of[node[0]])
    levels = [index_of(nodes), socket_of, index_of(machine.l3_groups), index_of(machine.cores)]
    return {cpu: tuple(level.get(cpu, -1) for level in levels) for cpu in cpus}


def cut_slices(
    machine: Machine, pool: list[int], usable: list[int], trainers: int, need: int, by_core: bool
) -> list[list[int]]:
    """Cut `pool` so that each slice holds `need` of `usable`: CPUs, or cores if `by_core`."""
    place, kept = places(machine, pool), set(usable)
    ordered = sorted(pool, key=lambda cpu: (place[cpu], cpu))
    singles = [Piece([cpu], 1, int(cpu in kept), place[cpu]) for cpu in ordered]
    cores = [merged(core) for core in grouped(singles, -1)]
    for core in cores:
        core.place = core.place[:-1]
        if by_core:
            core.size, core.worth = 1, min(core.worth, 1)
    slices = cut(cores, trainers, need) or cut(singles, trainers, need)
    assert slices is not None, "the caller asks for no more than there is"
    lists = (sorted(kept.intersection(piece.cpus)) for piece in slices)
    return sorted(lists, key=lambda cpus: min((place[cpu], cpu) for cpu in cpus))
