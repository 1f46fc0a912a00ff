"""What one process, or one of its threads, is to run on.

Part of the start-up hook: see runtime/boot.py for why it imports so little.
"""

from ..hints import Variables
from .handoff import Handoff

# The reasons for an allotment. Each sizes the loaded pools that the job has not sized itself.
PLAN = "plan"  # the plan's own count: for a new rank, or when threads have stopped sharing it
REQUEST = "request"  # the job calls apply() or worker_init(), which outranks its earlier choices
WORKER = "worker"  # a worker's share for good, or what fits a mask that the job has narrowed
LOADER = "loader"  # the same for a DataLoader's worker
POOL = "pool"  # a pool's worker starts. Only for the libraries that cannot be resized later
TASK = "task"  # a task's share. Only for the libraries that can
THREAD = "thread"  # the same for a task in a thread. The process keeps its budget
TUNER = "tuner"  # --threads auto. Children keep the plan's count
FORK = "fork"  # for OpenMP alone, which would hang with more threads, whoever chose them
RANK = "rank"  # no reason, but a child's role as POOL, WORKER and LOADER are


class Allotment:
    """Without `threads` the counts stay as they are, and without `cpus` the mask does."""

    threads: int
    cpus: "tuple[int, ...]"
    reason: str

    def __init__(self, reason: str, threads: int = 0, cpus: "tuple[int, ...]" = ()) -> None:
        vars(self).update(threads=threads, cpus=cpus, reason=reason)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("an Allotment is read-only")

    def applied_to(self, plan: Handoff) -> Handoff:
        """Return the plan that children inherit under this allotment."""
        if self.reason in (WORKER, LOADER, TASK, THREAD):
            return plan.changed(threads=self.threads, share=self.threads, total="")
        if self.reason == POOL:
            return plan.changed(total=plan.threads)
        if self.reason == TUNER and self.cpus:
            return plan.changed(tuned=",".join(map(str, self.cpus)))
        return plan

    def more_counts(self, known: "Variables") -> "dict[str, int]":
        """Return the variables to set for libraries that ignore OMP_NUM_THREADS."""
        growing = [name for name in known.by_mask if name not in known.ceilings]
        resizable = [name for name in growing if name not in known.fixed]
        names = {WORKER: growing, LOADER: growing, POOL: known.fixed, TASK: resizable}
        return dict.fromkeys(names.get(self.reason, ()), self.threads)
