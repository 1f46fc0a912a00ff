"""How a share gets from the call that submits a task to the process or thread that runs it."""

from __future__ import annotations

import os
from _thread import _local, get_ident
from functools import partial

from ..errors import tolerate
from ..hints import Any, Callable, Patch, Runtime
from ..policy.allotment import PLAN, THREAD, Allotment
from ..policy.sharing import OpenTasks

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
    runtime: Runtime, tasks: OpenTasks, pool: Any, function: Any, rest: Any, more: Any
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

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.pid = runtime, os.getpid()
        self.makers_share = getattr(runtime.thread, "share", 0)
        with runtime.lock:
            runtime.free_pools()  # later, the job's own sizes could not be told from shares
            runtime.thread_groups += 1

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
        runtime = self.runtime
        if getattr(runtime.thread, "joined", None) != (self, share):
            with runtime.lock:
                if self.pid == os.getpid():
                    runtime.thread.joined, runtime.thread.share = (self, share), share
                    runtime.set(Allotment(THREAD, share))

    def end(self) -> None:
        runtime = self.runtime
        with runtime.lock:
            if self.pid == os.getpid():  # not twice, and not in a forked child
                self.pid, runtime.thread.share = 0, self.makers_share
                try:
                    if runtime.thread_groups == 1:
                        runtime.set(Allotment(PLAN, runtime.tuned or runtime.budget))
                    elif self.makers_share:
                        runtime.set(Allotment(THREAD, self.makers_share))
                finally:
                    runtime.thread_groups -= 1
