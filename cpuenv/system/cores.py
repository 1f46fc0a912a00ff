from __future__ import annotations

from functools import lru_cache


@lru_cache(None)
def count_cores(cpus: frozenset[int]) -> int:
    """How many physical cores these CPUs lie on. Without any, the whole machine's."""
    from ..topology.detect import read_machine
    from ..topology.root import LiveRoot

    cores = read_machine(LiveRoot()).cores
    return sum(not cpus.isdisjoint(core) for core in cores) or len(cores)
