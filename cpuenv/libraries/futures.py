from __future__ import annotations

import sys
from operator import length_hint

from ..hints import TYPE_CHECKING, Any, Patch
from ..policy.sharing import OpenTasks
from .library import Library, patches
from .patching import around
from .tasks import TASKS, collect, note_timing, submit, submitting

if TYPE_CHECKING:
    from .host import Host

EXECUTOR = "ProcessPoolExecutor.submit ProcessPoolExecutor.map ._call_queue ._max_workers"


def give_tasks_shares(runtime: Host, executor_class: Any) -> None:
    """For ProcessPoolExecutor, and for loky's class of that name."""

    def tasks_of(executor: Any) -> OpenTasks | None:
        if not runtime.budget or executor._call_queue is None:
            return None
        if (tasks := vars(executor._call_queue).get(TASKS)) is None:
            tasks = vars(executor._call_queue)[TASKS] = OpenTasks(0, runtime.budget)
        tasks.workers = executor._max_workers  # loky's can be resized
        return tasks  # type: ignore[no-any-return]

    @around(executor_class, "__init__")
    def start(executor: Any, *_: Any, **__: Any) -> Patch:
        yield None
        tasks_of(executor)

    @around(executor_class, "submit")
    def submit_one(executor: Any, fn: Any, /, *rest: Any, **more: Any) -> Patch | None:
        tasks = tasks_of(executor)
        return submit(runtime, tasks, executor, fn, rest, more) if tasks else None

    @around(executor_class, "map")
    def map_(executor: Any, fn: Any, *items: Any, chunksize: int = 1, **_: Any) -> Patch:
        if tasks := tasks_of(executor):
            count = -(-min(filter(None, map(length_hint, items)), default=0) // chunksize)
            yield from submitting(runtime.share(tasks.workers, count or None))


class Futures(Library):
    name = "concurrent"

    @patches("concurrent.futures.process", needs=f"{EXECUTOR} _base.Future _base._AcquireFutures")
    def patch_executors(self, module: Any) -> None:
        give_tasks_shares(self.runtime, module.ProcessPoolExecutor)
        around(module._base.Future, "result")(collect)
        for name in "add_done_callback", "done", "running":
            around(module._base.Future, name)(note_timing)

        @around(module._base._AcquireFutures, "__init__")
        def wait(lock: Any, futures: Any) -> None:
            """`wait` and `as_completed` do this first, under whatever name the job has them."""
            given = sys._getframe(2).f_locals
            waits_for_all = len(futures) == 1 or given.get("return_when") == "ALL_COMPLETED"
            if given.get("timeout") is not None or not waits_for_all:
                for future in futures:
                    note_timing(future)


class Loky(Library):
    name, oldest = "loky", (3, 0)

    @patches("loky.process_executor", needs=EXECUTOR)
    def patch_executors(self, module: Any) -> None:
        give_tasks_shares(self.runtime, module.ProcessPoolExecutor)
