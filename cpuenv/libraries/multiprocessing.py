"""multiprocessing and its fork, multiprocess: each child's role, and how busy a Pool is.

A role travels with its Process as plain data, so a child that the hook misses ignores it.
"""

from __future__ import annotations

import _thread

from .catalog import LIBRARIES
from .meter import BUDGET, Meter, meter_of
from .patching import POOL, around

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Role, Steps


ROLE = "_cpuenv_role"
STARTING: dict[int, Role] = {}  # by the thread that is starting a process


def give_roles(module: Any, job: Job) -> None:
    @around(module.BaseProcess, "start")
    def start(self: Any) -> Steps:
        target = vars(self).get("_target")
        name = f"{getattr(target, '__module__', '')}.{getattr(target, '__name__', '')}"
        library = next((each for each in LIBRARIES if name in each.workers), None)
        if library and (budget := job.budget()):
            vars(self)[ROLE] = library.function(library.workers[name])(self, budget)
        if role := vars(self).get(ROLE):
            job.prepare_for_workers(role)
            STARTING[_thread.get_ident()] = role
            try:
                yield None
            finally:
                del STARTING[_thread.get_ident()]
                vars(self).pop(ROLE, None)

    @around(module.BaseProcess, "_bootstrap")
    def bootstrap(self: Any, *_: Any, **__: Any) -> Steps:
        STARTING.clear()
        role = vars(self).pop(ROLE, None)
        if role and role[0] == POOL:
            size_each_task(self._args[0], Meter(role[1]), job)
        if role:
            job.take_role(role)
        yield None
        job.report()  # a forked child runs no exit handler


def send_role_ahead(module: Any, job: Job) -> None:
    """A spawned child imports the main module, and so loads its libraries, before it starts."""

    @around(module, "get_preparation_data")
    def get_preparation_data(*_: Any, **__: Any) -> Steps:
        data, role = (yield None), STARTING.get(_thread.get_ident())
        if role and role[0] != POOL:
            data[ROLE] = role

    @around(module, "prepare")
    def prepare(data: Any) -> Steps:
        if ROLE in data:
            job.take_role(data[ROLE])
        yield None


def pool_role(process: Any, budget: int) -> Role | None:
    meter = vars(process._args[0]).get("_cpuenv_meter")
    return meter and (POOL, meter.arena)


def size_each_task(queue: Any, meter: Meter, job: Job) -> None:
    share = reported = 0

    @around(queue, "get")
    def get(*_: Any, **__: Any) -> Steps:
        nonlocal share, reported
        if share != reported:  # a pool may kill its idle workers
            reported = share
            job.report()
        if (yield None) is not None:
            job.take_share(share := meter.share())
            if not reported:  # the pool may end as soon as this task's result is in
                job.report()


def meter_pools(module: Any, job: Job) -> None:
    @around(module.Pool, "_repopulate_pool")
    def start_workers(self: Any) -> Steps:
        is_new = not hasattr(self, "_task_handler") and not isinstance(self, module.ThreadPool)
        if is_new and job.budget():
            count_tasks(self, meter_of(self._inqueue, module.__name__.partition(".")[0]), job)
        yield None

    @around(module.Pool, "_guarded_task_generation")
    def generate_tasks(self: Any, *_: Any, **__: Any) -> Steps:
        if meter := getattr(self._inqueue, "_cpuenv_meter", None):
            return as_batch((yield None), meter)


def as_batch(tasks: Any, meter: Meter) -> Any:
    with meter:
        yield from tasks


def count_tasks(pool: Any, meter: Meter, job: Job) -> None:
    """These run for every task, and must hold no reference to the pool, or it would never end."""
    put, get, size, slots = pool._quick_put, pool._quick_get, pool._processes, meter.slots
    waiting, sent, received = pool._taskqueue.qsize, 0, 0

    def counting_put(task: Any) -> None:
        nonlocal sent
        meter.submit(job.budget() or int(slots[BUDGET]), size, sent + 1 - received + waiting())
        put(task)
        sent += 1

    def counting_get() -> Any:
        nonlocal received
        result = get()
        received += 1
        return result

    pool._quick_put, pool._quick_get = counting_put, counting_get
