"""Find a process's local rank, and the number of ranks beside it, in its launcher's variables."""

from __future__ import annotations

from ..cpulist import MAX_CPUS
from ..record import Record
from ..text import whole_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

# Name, rank variable, size variable. Innermost first: `srun torchrun` means torchrun's ranks.
LAUNCHERS = (
    ("torchrun", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("DeepSpeed", "LOCAL_RANK", "LOCAL_SIZE"),
    ("Paddle", "PADDLE_LOCAL_RANK", "PADDLE_LOCAL_SIZE"),
    ("Paddle", "PADDLE_RANK_IN_NODE", "PADDLE_LOCAL_SIZE"),
    ("Horovod", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE"),
    ("Open MPI", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MVAPICH2", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("MPI", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("srun", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
)
FIRST_SPECIAL_SLURM_STEP = 0xFFFFFFF0  # the batch script and the interactive shell


class Launch(Record):
    variable: str
    """The variable that holds the rank."""
    rank: int
    size: int | None


def find_launch(environ: Mapping[str, str]) -> Launch | None:
    sizeless = None
    for name, variable, size_variable in LAUNCHERS:
        rank = whole_number(environ.get(variable))
        if rank is None:
            continue
        size = slurm_size(environ) if name == "srun" else whole_number(environ.get(size_variable))
        if size and size <= MAX_CPUS:
            # Scripts copy their launcher's rank to LOCAL_RANK, but seldom the size.
            if sizeless is None or (rank == sizeless.rank and size > 1):
                return Launch(variable=variable, rank=rank, size=size)
        elif name != "srun":
            sizeless = sizeless or Launch(variable=variable, rank=rank, size=None)
    return sizeless


def slurm_size(environ: Mapping[str, str]) -> int | None:
    """Pick this node's entry from a list such as `2(x3),1`, which means 2, 2, 2, 1."""
    if (whole_number(environ.get("SLURM_STEP_ID")) or 0) >= FIRST_SPECIAL_SLURM_STEP:
        return None
    nodes_before = whole_number(environ.get("SLURM_NODEID")) or 0
    for entry in environ.get("SLURM_STEP_TASKS_PER_NODE", "").split(","):
        tasks, _, repeats = entry.rstrip(") ").partition("(x")
        nodes_before -= whole_number(repeats) or 1
        if nodes_before < 0:
            return whole_number(tasks)
    return None


def launch_mark(launch: Launch | None, environ: Mapping[str, str]) -> str:
    """Tell one launch from the next, so that a rank's own children are not taken for ranks."""
    if launch is None:
        return ""
    return f"{launch.rank}:{launch.size or ''}{':elastic' if is_torchrun(environ) else ''}"


def is_torchrun(environ: Mapping[str, str]) -> bool:
    return "TORCHELASTIC_RUN_ID" in environ
