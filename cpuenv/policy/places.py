"""The counts and places that are worth trying for one trainer, for `tune` and --threads auto."""

from __future__ import annotations

from ..cpulist import format_list
from ..hints import Mapping
from ..record import Record
from ..topology.machine import Machine

LARGEST_ODD_COUNT = 8  # above this, odd counts can fall off a cliff


class Placement(Record):
    threads: int
    cpus: tuple[int, ...]

    def __eq__(self, other: object) -> bool:  # a tuner asks at every step
        return self is other or (isinstance(other, Placement) and vars(self) == vars(other))

    def __hash__(self) -> int:
        return hash((self.threads, self.cpus[0], len(self.cpus)))


def evened(count: int) -> int:
    return max(1, count - count % 2 if count > LARGEST_ODD_COUNT else count)


def one_a_core(machine: Machine, cpus: set[int]) -> list[int]:
    members = ([cpu for cpu in core if cpu in cpus] for core in machine.cores)
    return sorted(core[0] for core in members if core)


def starting_count(machine: Machine, cpus: list[int], most: int) -> int:
    """One thread a physical core, and only fast ones."""
    fast = set(machine.fast_cpus).intersection(cpus)
    return evened(min(most, len(one_a_core(machine, fast or set(cpus)))))


class Places:
    """All within `cpus`, and none above `most` threads. `loads` are those of other jobs."""

    def __init__(
        self, machine: Machine, cpus: list[int], most: int, loads: Mapping[int, float] | None = None
    ) -> None:
        self.machine, self.most, self.cpus = machine, most, tuple(cpus)
        fast = set(machine.fast_cpus).intersection(cpus) or set(cpus)

        def roomiest(groups: list[list[int]], within: set[int]) -> set[int]:
            def free_cores(group: set[int]) -> int:
                busy = sum(loads.get(cpu, 0) for cpu in group) if loads else 0
                return round((len(one_a_core(machine, group)) - busy) / 2)  # ignore small gaps

            return max(filter(None, map(within.intersection, groups)), key=free_cores)

        socket = roomiest(machine.sockets, fast)
        self.fast, self.socket = tuple(sorted(fast)), tuple(sorted(socket))
        self.socket_cores = tuple(one_a_core(machine, socket))
        self.l3_cores = tuple(one_a_core(machine, roomiest(machine.l3_groups, socket)))
        self.cores = len(one_a_core(machine, fast))
        self.start = Placement(threads=starting_count(machine, cpus, most), cpus=self.cpus)

    def on(self, cpus: tuple[int, ...], threads: int = 0) -> Placement:
        return Placement(threads=evened(min(self.most, threads or len(cpus))), cpus=cpus)

    def of(self, threads: int) -> Placement:
        """That many threads, on one socket's cores if they fit there."""
        threads = max(1, min(threads, len(self.cpus)))
        if threads <= len(self.socket_cores) and self.socket != self.fast:
            return self.on(self.socket_cores, threads)
        return self.on(self.fast if threads <= len(self.fast) else self.cpus, threads)

    def named(self) -> list[Placement]:
        """The physical cores, one socket's, one socket, every CPU, the fast ones, an L3 group."""
        group = self.l3_cores if self.l3_cores != self.socket_cores else ()
        return [
            self.start,
            self.of(len(self.socket_cores)),
            self.on(self.socket),
            self.on(self.cpus),
            self.on(self.fast),
            self.on(group) if group else self.start,
        ]

    def rungs(self) -> list[Placement]:
        """From the start down to one thread, by halves."""
        rungs = [self.start, self.of(len(self.socket_cores))]
        while rungs[-1].threads > 1:
            rungs.append(self.of((rungs[-1].threads + 1) // 2))
        return list(dict.fromkeys(rungs))

    def near(self, placement: Placement, ratio: float) -> Placement:
        threads = placement.threads
        step = max(
            1 + (threads > LARGEST_ODD_COUNT or (threads == LARGEST_ODD_COUNT and ratio > 1)),
            round(abs(threads * (ratio - 1))),
        )
        wanted = threads + step if ratio > 1 else threads - step
        if threads < len(self.socket_cores) < wanted:  # another socket is another matter
            wanted = len(self.socket_cores)
        return self.of(wanted)

    def options(self, placement: Placement) -> dict[str, object]:
        """The options under which a lone trainer gets that placement."""
        narrower = {"cpus": list(placement.cpus)} if placement.cpus != self.cpus else {}
        return {"threads": placement.threads, **narrower}

    def flags(self, placement: Placement) -> str:
        narrower = f" --cpus {format_list(placement.cpus)}" if placement.cpus != self.cpus else ""
        return f"--threads {placement.threads}{narrower}"
