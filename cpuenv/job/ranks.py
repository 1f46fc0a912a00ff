"""Find a process's local rank, and the number of ranks beside it, in its launcher's variables.

Part of the start-up hook: see runtime/boot.py for why it imports so little.
"""

import os

from ..hints import Mapping
from ..policy.handoff import LOCAL_SIZE, Launch
from ..text import whole_number

# Name, rank variable, size variable. Innermost first: `srun torchrun` means torchrun's ranks.
LAUNCHERS = (
    ("torchrun", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("DeepSpeed", "LOCAL_RANK", "LOCAL_SIZE"),
    ("Lightning", "LOCAL_RANK", LOCAL_SIZE),
    ("Paddle", "PADDLE_LOCAL_RANK", "PADDLE_LOCAL_SIZE"),
    ("Paddle", "PADDLE_RANK_IN_NODE", "PADDLE_LOCAL_SIZE"),
    ("Horovod", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE"),
    ("Open MPI", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MVAPICH2", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("MPI", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("PALS", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
    ("jsrun", "JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE"),
    ("Flux", "FLUX_TASK_LOCAL_ID", "FLUX_JOB_SIZE"),
    ("srun", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
)
MAX_RANKS = 65_536
FIRST_SPECIAL_SLURM_STEP = 0xFFFFFFF0  # the batch script and the shell; some print as negative


def find_launch(environ: "Mapping[str, str]") -> "Launch | None":
    sizeless, is_elastic = None, "TORCHELASTIC_RUN_ID" in environ
    for name, variable, size_variable in LAUNCHERS:
        rank = whole_number(environ.get(variable))
        if rank is None:
            continue
        size = (
            SIZE_RULES[name](environ)
            if name in SIZE_RULES
            else whole_number(environ.get(size_variable))
        )
        if name == "Flux" and size and rank >= size:  # the split is uneven after all
            size = None
        if size and size <= MAX_RANKS:
            # Scripts copy their launcher's rank to LOCAL_RANK, but seldom the size.
            if sizeless is None or (rank == sizeless.rank and size > 1):
                return Launch(variable, rank, size, is_elastic)
        elif name != "srun" and sizeless is None:
            sizeless = Launch(variable, rank, None, is_elastic)
            sizeless.likely_size = likely_flux_size(environ, rank) if name == "Flux" else 0
    return sizeless


def slurm_size(environ: "Mapping[str, str]") -> "int | None":
    """Pick this node's entry from a list such as `2(x3),1`, which means 2, 2, 2, 1."""
    text = environ.get("SLURM_STEP_ID", "").strip()
    step = whole_number(text)
    is_special = text.startswith("-") or (step or 0) >= FIRST_SPECIAL_SLURM_STEP
    # `srun --pty` gives task 0 a shell. Later steps inherit its variable, but not its terminal.
    is_shell = "SLURM_PTY_PORT" in environ and environ.get("SLURM_LOCALID") == "0"
    if is_special or (is_shell and (step is None or any(map(os.isatty, range(3))))):
        return None
    nodes_before = whole_number(environ.get("SLURM_NODEID")) or 0
    for entry in environ.get("SLURM_STEP_TASKS_PER_NODE", "").split(","):
        tasks, _, repeats = entry.rstrip(") ").partition("(x")
        nodes_before -= whole_number(repeats) or 1
        if nodes_before < 0:
            return whole_number(tasks)
    return None


def flux_counts(environ: "Mapping[str, str]") -> "tuple[int, int]":
    tasks, nodes = (whole_number(environ.get(f"FLUX_JOB_{name}")) for name in ("SIZE", "NNODES"))
    return (tasks, nodes) if tasks and nodes else (0, 1)


def flux_size(environ: "Mapping[str, str]") -> "int | None":
    tasks, nodes = flux_counts(environ)
    return None if tasks % nodes else tasks // nodes


def likely_flux_size(environ: "Mapping[str, str]", rank: int) -> int:
    """That of a nearly even split. If the rank does not fit it, the most that a node can have."""
    tasks, nodes = flux_counts(environ)
    nearly_even, most = -(-tasks // nodes), max(0, tasks - nodes + 1)
    return min(nearly_even if rank < nearly_even else most, MAX_RANKS)


SIZE_RULES = {"srun": slurm_size, "Flux": flux_size}
