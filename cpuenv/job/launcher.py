"""Find out which CPUs and GPUs a launcher had, which tells what it has done for each rank."""

from __future__ import annotations

import os
from collections.abc import Mapping

from ..policy.handoff import LOCAL_SIZE, Handoff, Launch, gpus_mark
from ..system import procfs
from ..text import whole_number
from ..topology.cgroups import read_cpuset
from ..topology.root import LiveRoot


def launcher_pid(launch: Launch, start: int) -> int:
    """Walk up past wrappers, to the first ancestor that was not started as this rank.

    One that shows no environment, as Apptainer's starter, is taken for a wrapper too.
    """
    pid = start
    while not (environ := procfs.environment_at_exec(pid)) or (
        whole_number(environ.get(launch.variable)) == launch.rank
    ):
        stat = procfs.stat(pid)
        if stat is None or stat.parent <= 0:
            break
        pid = stat.parent
    return pid


def launchers_cpus(launch: Launch, environ: Mapping[str, str]) -> int:
    offered = set(procfs.mask_of(launcher_pid(launch, os.getppid())))
    count = len(offered.intersection(read_cpuset(LiveRoot()) or offered))
    if launch.variable == "SLURM_LOCALID":
        # Without a cpuset, slurmstepd runs on the whole node, of which the job has only a part.
        count = min(count, whole_number(environ.get("SLURM_CPUS_ON_NODE")) or count)
    return count


def gpus_of_all_ranks(
    launch: Launch | None, inherited: Handoff | None, continues: bool, environ: Mapping[str, str]
) -> str:
    """Return the mark of the GPUs that the ranks were given together, or "" if nothing tells."""
    own, planned = gpus_mark(environ), inherited.gpus if inherited else ""
    if inherited and continues and inherited.rank is not None:
        return planned
    if planned == own or LOCAL_SIZE in environ:  # Lightning hands its own view down
        return own
    launchers = procfs.environment_at_exec(launcher_pid(launch, os.getppid())) if launch else {}
    return gpus_mark(launchers) if launchers else planned
