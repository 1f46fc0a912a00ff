"""How many threads a pool's task gets.

A thread count can change a task's result. So a share depends only on the order of the program's
own calls, never on how busy the pool happens to be.
"""

from _thread import get_ident


def share(budget: int, workers: int, tasks: "int | None") -> int:
    """Divide the budget among the tasks that can run at once. None is an unknown number."""
    return max(1, budget // max(1, workers if tasks is None else min(workers, tasks)))


class OpenTasks:
    """The tasks that a program has submitted to one pool singly, and has not yet collected.

    Only the calls of the thread that made the pool count: those of several have no fixed order.
    """

    def __init__(self, workers: int, budget: int) -> None:
        self.workers, self.count, self.owner = workers, 0, get_ident()
        self.budget = budget  # as the pool was made
        self.depends_on_timing = False

    def submit(self) -> "int | None":
        """Count one more task. Return how many are open, or None if timing may decide that."""
        if get_ident() != self.owner or self.depends_on_timing:
            return None
        self.count += 1
        return self.count

    def note_timing(self) -> None:
        """The program can tell when tasks end, so from now on its calls may depend on that."""
        self.depends_on_timing |= get_ident() == self.owner
