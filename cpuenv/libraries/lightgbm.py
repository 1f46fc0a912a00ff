"""LightGBM: its rounds, and its scikit-learn classes, which ignore OMP_NUM_THREADS."""

from __future__ import annotations

import time

from .patching import around

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Steps


THREAD_KEYS = ("num_threads", "num_thread", "nthread", "nthreads", "n_jobs")
GIVEN = {"default": 0}  # the count that the latest scikit-learn model got from us


def default_to_the_plan(module: Any, job: Job) -> None:
    @around(module.LGBMModel, "_process_n_jobs")
    def process_n_jobs(self: Any, n_jobs: int | None) -> Steps:
        GIVEN["default"] = 0
        if n_jobs is None and (threads := job.tuned() or job.budget()):
            GIVEN["default"] = min(threads, job.cores(), job.largest_team())
            yield (self, GIVEN["default"]), {}


def see_rounds(module: Any, job: Job) -> None:
    counter = job.counter()
    # A booster keeps the count that it was made with. libgomp's thread limit can lower that.
    limit_teams = getattr(module._LIB, "GOMP_teams", None)

    @around(module.Booster, "update")
    def update(self: Any, *_: Any, **__: Any) -> Steps:
        counts = (int(self.params.get(key) or 0) for key in THREAD_KEYS)
        if any(0 < count != GIVEN["default"] for count in counts):
            job.note_own_count()
        limit = module._LIB.omp_get_thread_limit() if limit_teams and job.tuned() else 0
        started = time.perf_counter()
        try:
            if limit_teams and limit:
                limit_teams(0, min(limit, job.tuned()))
            yield None
        finally:
            if limit_teams and limit:
                limit_teams(0, -1 if limit == 2**31 - 1 else limit)
        counter.step("training", seconds=time.perf_counter() - started)
