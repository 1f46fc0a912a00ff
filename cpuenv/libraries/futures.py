"""ProcessPoolExecutor, and loky's class of that name: how busy each is."""

from __future__ import annotations

from .meter import LONGEST_WAIT, meter_of
from .patching import around

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Steps


def meter_executors(module: Any, job: Job) -> None:
    @around(module.ProcessPoolExecutor, "submit")
    def submit(self: Any, /, *_: Any, **__: Any) -> Steps:
        if self._call_queue is not None and (budget := job.budget()):
            meter, unfinished = meter_of(self._call_queue), self._pending_work_items
            # This call may start workers, which takes long.
            meter.submit(budget, self._max_workers, len(unfinished) + 1, LONGEST_WAIT)
            yield None
            meter.settle()

    @around(module.ProcessPoolExecutor, "map")
    def map_(self: Any, /, *_: Any, **__: Any) -> Steps:
        if self._call_queue is not None and job.budget():
            with meter_of(self._call_queue):
                yield None
