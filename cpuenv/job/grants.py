"""How many CPUs a batch scheduler or a workflow tool has granted this job on this machine."""

from __future__ import annotations

import os

from ..errors import tolerate
from ..hints import Mapping
from ..policy.handoff import OPENMP, Grant, Handoff, Launch
from ..policy.notes import WARNING, Notes
from ..text import whole_number
from .ranks import slurm_size

MPI_RANKS = ("OMPI_", "MV2_", "MPI_", "PALS_")
SNAKEMAKE_COUNTS = (
    *(f"{name}_NUM_THREADS" for name in ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR")),
    "VECLIB_MAXIMUM_THREADS",
)
SPARK_WORKER = ("SPARK_REUSE_WORKER", "SPARK_BUFFER_SIZE")  # not those that a user sets too
LSF_AFFINITY = ("LSB_BIND_CPU_LIST", "LSB_AFFINITY_HOSTFILE", "RM_CPUTASK1")
RAY_WORKER = ("RAY_RAYLET_PID", "RAY_JOB_ID")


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


def pbs(environ: Mapping[str, str], launch: Launch | None, cpus: int, notes: Notes) -> Grant | None:
    """NCPUS is one MPI rank's `ompthreads`, or without that the `ncpus` of all ranks in a chunk."""
    grant = first_of(environ, "NCPUS")
    if not (grant and launch and launch.size and launch.variable.startswith(MPI_RANKS)):
        return grant or first_of(environ, "PBS_NUM_PPN")
    if_by_rank = grant.cpus * launch.size
    if grant.cpus < launch.size or if_by_rank == cpus:
        return Grant("NCPUS", if_by_rank, is_by_rank=True)
    if grant.cpus < if_by_rank < cpus:
        notes.add(
            f"NCPUS={grant.cpus} may be for each rank or for all {launch.size}, so they share it"
            " (--threads overrides that)",
            WARNING,
        )
    return grant


def short_name(host: str) -> str:
    return host.partition(".")[0]


def this_host() -> str:
    return short_name(os.uname().nodename) if hasattr(os, "uname") else ""


def grid_engine(environ: Mapping[str, str], notes: Notes) -> Grant | None:
    """PE_HOSTFILE has a line `host slots queue range` for each queue of each host."""
    slots, hosts = whole_number(environ.get("NSLOTS")), whole_number(environ.get("NHOSTS")) or 1
    if slots and hosts > 1:
        with tolerate(OSError), open(environ.get("PE_HOSTFILE", ""), errors="replace") as file:
            rows = [row for row in map(str.split, file) if row[1:]]
            own = (whole_number(row[1]) or 0 for row in rows if short_name(row[0]) == this_host())
            if cpus := sum(own):
                return Grant("PE_HOSTFILE", cpus)
        notes.add(
            f"PE_HOSTFILE does not tell this host's part of the {slots} slots, so it is taken to be"
            " an even one (--threads overrides that)",
            WARNING,
        )
    return Grant("NSLOTS", max(1, slots // hosts)) if slots else None


def lsf(environ: Mapping[str, str]) -> Grant | None:
    """LSB_MCPU_HOSTS is `host count host count ...`, and starts with the script's own host."""
    if any(map(environ.get, LSF_AFFINITY)):  # a slot may then have any number of cores
        bound = environ.get("LSB_BIND_CPU_LIST", "").replace(",", " ").split()
        is_plain = bound and all(map(str.isdecimal, bound))
        return Grant("LSB_BIND_CPU_LIST", len(set(bound))) if is_plain else None
    words = environ.get("LSB_MCPU_HOSTS", "").split()
    counts = {short_name(host): whole_number(n) for host, n in zip(words[::2], words[1::2])}
    if cpus := counts.get(this_host()) or next(iter(counts.values()), None):
        return Grant("LSB_MCPU_HOSTS", cpus)
    return first_of(environ, "LSB_DJOB_NUMPROC")


def workflow(environ: Mapping[str, str], launch: Launch | None) -> str:
    """Name the tool, if any, that has set OMP_NUM_THREADS to this task's CPUs."""
    if len({environ.get(name) for name in SNAKEMAKE_COUNTS}) == 1:
        return "Snakemake"
    if any(name in environ for name in SPARK_WORKER):
        return "Spark"
    # A submitted job's driver is no task, and Ray Train's ranks are promised a slice each.
    is_task = "RAY_JOB_CONFIG_JSON_ENV_VAR" not in environ and not launch
    return "Ray" if is_task and any(name in environ for name in RAY_WORKER) else ""


def find_grant(
    environ: Mapping[str, str],
    launch: Launch | None,
    earlier: Handoff | None,
    cpus: int,
    notes: Notes,
) -> Grant | None:
    """`cpus` is the size of the job's mask."""
    count = whole_number(environ.get(OPENMP))
    is_ours = earlier and count == earlier.threads
    if count and not is_ours and (tool := workflow(environ, launch)):
        return Grant(OPENMP, count, workflow=tool)
    if "SLURM_JOB_ID" in environ:
        return slurm(environ, launch)
    if "PBS_JOBID" in environ:
        return pbs(environ, launch, cpus, notes)
    if "LSB_JOBID" in environ:
        return lsf(environ)
    if "_CONDOR_SLOT" in environ:
        return first_of(environ, "OMP_THREAD_LIMIT", *[OPENMP] * (not earlier))
    return grid_engine(environ, notes) if "JOB_ID" in environ else None
