"""Tell whether a launcher has already divided the CPUs among its ranks."""

from __future__ import annotations

import os
from collections.abc import Mapping

from ..text import whole_number
from ..topology.cgroups import read_cpuset
from ..topology.root import LiveRoot
from . import procfs
from .ranks import Launch


def launcher_pid(launch: Launch, start: int) -> int:
    """Walk up past wrapper scripts, to the first ancestor that was not started as this rank."""
    pid = start
    while whole_number(procfs.environment_at_exec(pid).get(launch.variable)) == launch.rank:
        parent = procfs.parent_of(pid)
        if parent <= 0:
            break
        pid = parent
    return pid


def ranks_sharing(
    mask: list[int], launch: Launch, size: int, environ: Mapping[str, str]
) -> int | None:
    """Return how many ranks share `mask`, or None if it is still the launcher's own."""
    offered = set(procfs.mask_of(launcher_pid(launch, os.getppid())))
    if len(offered) <= len(mask):
        return None
    supply = len(offered.intersection(read_cpuset(LiveRoot()) or offered))
    if launch.variable == "SLURM_LOCALID":
        # Without a cpuset, slurmstepd runs on the whole node, of which the job has only a part.
        supply = min(supply, whole_number(environ.get("SLURM_CPUS_ON_NODE")) or supply)
    return -(-size * len(mask) // supply) if supply > len(mask) else None
