"""How many CPUs a batch scheduler has granted this job on this machine."""

from __future__ import annotations

import os

from ..hints import Mapping
from ..policy.handoff import Grant, Launch
from ..text import whole_number
from .ranks import slurm_size


def first_of(environ: Mapping[str, str], *names: str) -> Grant | None:
    return next((Grant(n, cpus) for n in names if (cpus := whole_number(environ.get(n)))), None)


def slurm(environ: Mapping[str, str], launch: Launch | None) -> Grant | None:
    on_node, task = (
        first_of(environ, "SLURM_CPUS_ON_NODE"),
        first_of(environ, "SLURM_CPUS_PER_TASK"),
    )
    tasks = slurm_size(environ)
    # mpirun's daemons are one task of a step, but its ranks share all of the node's CPUs.
    if not (task and tasks) or (launch and "MPI" in launch.variable):
        return on_node or task
    is_sruns = launch and (launch.rank, launch.size) == (
        whole_number(environ.get("SLURM_LOCALID")),
        tasks,
    )
    return Grant(task.variable, task.cpus * tasks) if is_sruns else task


def grid_engine(environ: Mapping[str, str]) -> Grant | None:
    slots, hosts = whole_number(environ.get("NSLOTS")), whole_number(environ.get("NHOSTS")) or 1
    return Grant("NSLOTS", max(1, slots // hosts)) if slots else None


def lsf(environ: Mapping[str, str]) -> Grant | None:
    """LSB_MCPU_HOSTS is `host count host count ...`, and starts with the script's own host."""
    words = environ.get("LSB_MCPU_HOSTS", "").split()
    counts = {host.partition(".")[0]: whole_number(n) for host, n in zip(words[::2], words[1::2])}
    here = os.uname().nodename.partition(".")[0] if hasattr(os, "uname") else ""
    if cpus := counts.get(here) or next(iter(counts.values()), None):
        return Grant("LSB_MCPU_HOSTS", cpus)
    return first_of(environ, "LSB_DJOB_NUMPROC")


def find_grant(environ: Mapping[str, str], launch: Launch | None, has_plan: bool) -> Grant | None:
    """With an earlier plan, OMP_NUM_THREADS is cpuenv's own and tells nothing."""
    if "SLURM_JOB_ID" in environ:
        return slurm(environ, launch)
    if "PBS_JOBID" in environ:
        return first_of(environ, "NCPUS", "PBS_NUM_PPN")
    if "LSB_JOBID" in environ:
        return lsf(environ)
    if "_CONDOR_SLOT" in environ:
        return first_of(environ, "OMP_THREAD_LIMIT", *["OMP_NUM_THREADS"] * (not has_plan))
    return grid_engine(environ) if "JOB_ID" in environ else None
