"""Gradient boosting libraries."""

from __future__ import annotations

import json
import time
import weakref

from ..hints import Any, Patch
from ..system import procfs
from ..system.cores import count_cores
from .library import Library, patches
from .patching import STEPS, around

THREAD_KEYS = ("num_threads", "num_thread", "nthread", "nthreads", "n_jobs")


class LightGBM(Library):
    name, oldest = "lightgbm", (2, 0)
    given = 0  # the count that the latest scikit-learn model got from us

    @patches("lightgbm.sklearn", needs="LGBMModel._process_n_jobs", since=(4, 0))
    def default_to_the_plan(self, module: Any) -> None:
        """Its scikit-learn classes ignore OMP_NUM_THREADS, and count the physical cores."""
        runtime = self.runtime

        @around(module.LGBMModel, "_process_n_jobs")
        def process_n_jobs(model: Any, n_jobs: int | None) -> Patch:
            self.given = 0
            if n_jobs is None and (plan := runtime.plan):
                cpus = frozenset(plan.slice.training or procfs.mask_of(0))
                most = 1 if runtime.state.team_would_hang else count_cores(cpus)
                self.given = min(runtime.state.tuned or runtime.budget, most)
                yield (model, self.given), {}

    @patches("lightgbm.basic", needs="Booster.update _LIB .params", purpose=STEPS)
    def see_rounds(self, module: Any) -> None:
        runtime = self.runtime
        # A booster keeps the count that it was made with. libgomp's thread limit can lower that.
        limit_teams = getattr(module._LIB, "GOMP_teams", None)

        @around(module.Booster, "update")
        def update(booster: Any, *_: Any, **__: Any) -> Patch:
            for count in (int(getattr(booster, "params", {}).get(key) or 0) for key in THREAD_KEYS):
                if 0 < count != self.given:
                    runtime.overrides.choose(self.name, count)
            limit = module._LIB.omp_get_thread_limit() if limit_teams and runtime.state.tuned else 0
            started = time.perf_counter()
            try:
                if limit_teams and limit:
                    limit_teams(0, min(limit, runtime.state.tuned))
                yield None
            finally:
                if limit_teams and limit:
                    limit_teams(0, -1 if limit == 2**31 - 1 else limit)
            runtime.counter.step("training", seconds=time.perf_counter() - started)


class XGBoost(Library):
    """It asks OpenMP for the count at each boosting round, unless it was given one."""

    name, oldest = "xgboost", (1, 0)

    @patches("xgboost.core", needs="Booster.update Booster.save_config", purpose=STEPS)
    def see_rounds(self, module: Any) -> None:
        seen: weakref.WeakSet[Any] = weakref.WeakSet()

        @around(module.Booster, "update")
        def update(booster: Any, *_: Any, **__: Any) -> Patch:
            started = time.perf_counter()
            yield None
            seconds = time.perf_counter() - started
            if booster not in seen:
                seen.add(booster)
                settings = json.loads(booster.save_config())["learner"]["generic_param"]
                if (count := int(settings["nthread"])) > 0:
                    self.runtime.overrides.choose(self.name, count)
            self.runtime.counter.step("training", seconds=seconds)


class CatBoost(Library):
    """It counts the machine's CPUs, whatever the mask, and reads no variable."""

    name, oldest = "catboost", (0, 20)

    @patches("catboost.core", needs="CatBoost._prepare_train_params cv")
    def default_to_the_plan(self, module: Any) -> None:
        @around(module.CatBoost, "_prepare_train_params")
        def prepare(*_: Any, **__: Any) -> Patch:
            prepared = yield None
            if threads := self.runtime.budget:
                prepared["params"].setdefault("thread_count", threads)

        for name in "Pool", "CatBoost", "CatBoostClassifier", "CatBoostRegressor", "CatBoostRanker":
            owner = getattr(module, name, object)
            for method, function in list(vars(owner).items()):
                if method == "__init__" or not method.startswith("_"):
                    self.replace_default(owner, method, function)

        @around(module, "cv")
        def cv(pool: Any = None, params: Any = None, *rest: Any, **more: Any) -> Patch:
            if params and (threads := self.runtime.budget):
                yield (pool, {"thread_count": threads, **params}, *rest), more

    def replace_default(self, owner: Any, method: str, function: Any) -> None:
        defaults = getattr(function, "__defaults__", None) or ()
        names = function.__code__.co_varnames[: function.__code__.co_argcount] if defaults else ()
        if dict(zip(names[::-1], defaults[::-1])).get("thread_count") == -1:

            @around(owner, method)
            def call(*arguments: Any, **keywords: Any) -> Patch:
                is_given = "thread_count" in (*names[: len(arguments)], *keywords)
                if not is_given and (threads := self.runtime.budget):
                    yield arguments, {**keywords, "thread_count": threads}
