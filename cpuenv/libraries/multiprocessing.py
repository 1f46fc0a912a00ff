from __future__ import annotations

import _thread
from functools import partial
from operator import length_hint

from ..hints import Any, Patch
from ..policy.process import ChildRole, PoolWorker, TookTask, role_from
from ..policy.sharing import OpenTasks
from ..policy.state import LOADER, RANK
from ..system import heap
from .library import Library, patches
from .patching import around
from .tasks import CALL, ROLE, SHARE, TASKS, collect, note_timing, submit, with_share

STARTING: dict[int, dict[str, Any]] = {}  # a role, by the thread that is starting its process


class Multiprocessing(Library):
    """multiprocessing, and its fork, multiprocess.

    A role travels with its Process as plain data, so a child that the hook misses ignores it.
    """

    name = "multiprocessing"

    @patches(
        "multiprocessing.process",
        "multiprocess.process",
        needs="BaseProcess.start BaseProcess._bootstrap ._target ._args",
    )
    def give_roles(self, module: Any) -> None:
        runtime, trimmer = self.runtime, heap.Trimmer()

        @around(module.BaseProcess, "start")
        def start(process: Any) -> Patch:
            if not runtime.budget:
                return
            trimmer.after_work()  # a child would keep a copy of what this process has freed
            role = (
                role_from(vars(process)[ROLE]) if ROLE in vars(process) else self.find_role(process)
            )
            if role:
                runtime.starting_child(role.kind)
                runtime.free_pools()  # found once here, and not in each forked child
                vars(process)[ROLE] = STARTING[_thread.get_ident()] = role._asdict()
                try:
                    yield None
                finally:
                    del vars(process)[ROLE], STARTING[_thread.get_ident()]

        @around(module.BaseProcess, "_bootstrap")
        def bootstrap(process: Any, *_: Any, **__: Any) -> Patch:
            STARTING.clear()
            CALL.share = 0
            role = role_from(vars(process).pop(ROLE)) if ROLE in vars(process) else ChildRole()
            if role.kind:
                runtime.take_role(role)
            if isinstance(role, PoolWorker):
                self.size_each_task(process._args[0], role.budget)
            elif role.kind == LOADER:
                trim_between_batches(process._args[2])
            elif role.kind != RANK and not runtime.is_monitored:  # which trims when it idles
                heap.keep_little()
            yield None
            runtime.report()  # a forked child runs no exit handler
            runtime.stop_monitor()

    def find_role(self, process: Any) -> ChildRole | None:
        """Every kind of pool hands a worker its queue of tasks first."""
        target, arguments = vars(process).get("_target"), vars(process).get("_args")
        if arguments and (tasks := getattr(arguments[0], "__dict__", {}).get(TASKS)):
            return PoolWorker(threads=self.runtime.share(tasks.workers), budget=tasks.budget)
        library = self.runtime.library(str(getattr(target, "__module__", "")))
        return library.role_of(process) if library and hasattr(target, "__name__") else None

    def size_each_task(self, queue: Any, budget: int) -> None:
        last, is_new, trimmer = 0, False, heap.Trimmer()

        @around(queue, "get")
        def get(*_: Any, **__: Any) -> Patch:
            nonlocal last, is_new
            if is_new:  # a pool may kill its idle workers
                self.runtime.report()
            trimmer.after_work(queue._reader.poll)
            task = yield None
            function = task[2] if type(task) is tuple else getattr(task, "fn", None)
            if function is not None:
                threads = vars(function).get(SHARE, budget) if type(function) is partial else budget
                if is_new := threads != last:
                    last = threads
                    self.runtime.handle(TookTask(threads=threads))

    @patches("multiprocessing.spawn", "multiprocess.spawn", needs="get_preparation_data prepare")
    def send_role_ahead(self, module: Any) -> None:
        """A spawned child loads its libraries with the main module, before it starts."""

        @around(module, "get_preparation_data")
        def get_preparation_data(*_: Any, **__: Any) -> Patch:
            data = yield None
            if role := STARTING.get(_thread.get_ident()):
                data[ROLE] = role

        @around(module, "prepare")
        def prepare(data: Any) -> None:
            if ROLE in data:
                self.runtime.take_role(role_from(data[ROLE]))

    @patches(
        "multiprocessing.pool",
        "multiprocess.pool",
        needs="Pool._repopulate_pool Pool._guarded_task_generation ThreadPool ApplyResult"
        " ._inqueue ._processes ._cache ._number_left",
    )
    def give_tasks_shares(self, module: Any) -> None:
        runtime = self.runtime

        @around(module.Pool, "_repopulate_pool")
        def start_workers(pool: Any) -> None:
            if runtime.budget and not isinstance(pool, module.ThreadPool):
                vars(pool._inqueue).setdefault(TASKS, OpenTasks(pool._processes, runtime.budget))

        @around(module.Pool, "apply_async")
        def apply_async(pool: Any, func: Any, *rest: Any, **more: Any) -> Any:
            if (tasks := getattr(pool._inqueue, TASKS, None)) and runtime.budget:
                if any(rest[2:]) or more.get("callback") or more.get("error_callback"):
                    tasks.note_timing()
                return submit(runtime, tasks, pool, func, rest, more)

        @around(module.Pool, "_guarded_task_generation")
        def map_(pool: Any, job: int, func: Any, items: Any) -> Patch:
            if (tasks := getattr(pool._inqueue, TASKS, None)) and runtime.budget:
                count = getattr(pool._cache.get(job), "_number_left", 0) or length_hint(items)
                threads = runtime.share(tasks.workers, count or None)
                yield (pool, job, with_share(func, threads, tasks), items), {}

        around(module.ApplyResult, "get")(collect)
        around(module.ApplyResult, "ready")(note_timing)


def trim_between_batches(indices: Any) -> None:
    trimmer = heap.Trimmer()

    @around(indices, "get")
    def get(*_: Any, **__: Any) -> None:
        trimmer.after_work(indices._reader.poll)
