"""What cpuenv knows of one process. process.py has the rules by which it changes.

Part of the start-up hook: see runtime/boot.py for why it imports so little.
"""

from .handoff import Handoff

RANK, WORKER, POOL, LOADER = "rank", "worker", "pool", "loader"  # the kinds of roles
PLANNED = "the plan's count"


class Role:
    """What a process was started as. A trainer has this plain one."""

    kind = ""


class ProcessState:
    plan: "Handoff | None" = None
    role = Role()
    why = PLANNED  # the reason for its thread count
    tuned = 0  # the count that the tuner has set
    has_asked = False  # the job has called for this count, so tasks do not change it
    team_would_hang: "bool | None" = None  # known only in a fork
    openmp_has_old_mask = False  # Intel's or LLVM's had started before the process was moved

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a ProcessState is read-only")

    def changed(self, **fields: object) -> "ProcessState":
        return ProcessState(**{**vars(self), **fields})
