"""XGBoost: its boosting rounds. It asks OpenMP for the count at each, unless it was given one."""

from __future__ import annotations

import json
import time
import weakref

from .patching import around

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Steps


def see_rounds(module: Any, job: Job) -> None:
    counter = job.counter()
    seen: weakref.WeakSet[Any] = weakref.WeakSet()

    @around(module.Booster, "update")
    def update(self: Any, *_: Any, **__: Any) -> Steps:
        started = time.perf_counter()
        yield None
        seconds = time.perf_counter() - started
        if self not in seen:
            seen.add(self)
            if int(json.loads(self.save_config())["learner"]["generic_param"]["nthread"]) > 0:
                job.note_own_count()
        counter.step("training", seconds=seconds)
