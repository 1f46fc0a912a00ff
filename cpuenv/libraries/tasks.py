"""How a share gets from the call that submits a task to the process or thread that runs it."""

from __future__ import annotations

import os
from _thread import _local, get_ident
from functools import partial

from ..errors import tolerate
from ..hints import TYPE_CHECKING, Any, Callable, Patch
from ..policy.sharing import OpenTasks

if TYPE_CHECKING:
    from .host import Host

# Our attributes on a Process; on a pool's queue and its open tasks' results; on a task's function.
ROLE, TASKS, SHARE = "_cpuenv_role", "_cpuenv_tasks", "_cpuenv_share"
CALL: Any = _local()  # its `share`, while a map or joblib submits tasks of a known number


def submitting(share: int) -> Patch:
    """For a patch to delegate to: the tasks that the original submits get this share."""
    earlier, CALL.share = getattr(CALL, "share", 0), share
    try:
        yield None
    finally:
        CALL.share = earlier


class Task:
    """Unpickles as a plain `partial` with a share, so a worker that the hook missed can call it."""

    def __init__(self, function: Any, share: int) -> None:
        self.function, self.share = function, share

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self.function,), (self.function, (), {}, {SHARE: self.share})


def with_share(function: Any, threads: int, tasks: OpenTasks) -> Any:
    """A task without a share gets the whole budget, which saves the commonest case some time."""
    return Task(function, threads) if threads != tasks.budget and callable(function) else function


def submit(
    runtime: Host, tasks: OpenTasks, pool: Any, function: Any, rest: Any, more: Any
) -> Patch:
    """For a patch to return: the original submits this one task, and returns its handle."""
    known = getattr(CALL, "share", 0)
    count = None if known else tasks.submit()
    task = with_share(function, known or runtime.share(tasks.workers, count), tasks)
    handle = yield (pool, task, *rest), more
    if count:
        setattr(handle, TASKS, tasks)


def collect(result: Any, *_: Any, **__: Any) -> None:
    if (tasks := result.__dict__.get(TASKS)) and tasks.owner == get_ident():
        del result.__dict__[TASKS]
        tasks.count -= 1


def note_timing(result: Any, *_: Any, **__: Any) -> None:
    if tasks := vars(result).get(TASKS):
        tasks.note_timing()


class ThreadGroup:
    """Threads that divide their maker's budget until `end`, as those of joblib and Optuna do.

    OpenMP's count belongs to each thread. OpenBLAS's count and the variables belong to the process:
    the latest task sets those, and they return when the last group ends.
    """

    def __init__(self, runtime: Host) -> None:
        self.runtime, self.pid = runtime, os.getpid()
        self.makers_share = runtime.begin_thread_group()

    def __enter__(self) -> ThreadGroup:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def with_share(self, task: Callable[..., Any], share: int) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            with tolerate(Exception, "cannot size a worker thread's pools"):
                self.join(share)
            return task(*arguments)

        return run

    def join(self, share: int) -> None:
        if getattr(CALL, "joined", None) != (self, share) and self.pid == os.getpid():
            CALL.joined = self, share
            self.runtime.take_thread_share(share)

    def end(self) -> None:
        pid, self.pid = self.pid, 0
        if pid == os.getpid():  # not twice, and not in a forked child
            self.runtime.end_thread_group(self.makers_share)
