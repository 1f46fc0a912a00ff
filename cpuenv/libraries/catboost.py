"""CatBoost counts the machine's CPUs, whatever the mask, and reads no variable."""

from __future__ import annotations

from .patching import around

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Steps


def default_to_the_plan(module: Any, job: Job) -> None:
    @around(module.CatBoost, "_prepare_train_params")
    def prepare(self: Any, *_: Any, **__: Any) -> Steps:
        prepared = yield None
        if threads := job.budget():
            prepared["params"].setdefault("thread_count", threads)

    for name in "Pool", "CatBoost", "CatBoostClassifier", "CatBoostRegressor", "CatBoostRanker":
        owner = getattr(module, name)
        for method, function in list(vars(owner).items()):
            if method == "__init__" or not method.startswith("_"):
                replace_default(owner, method, function, job)

    @around(module, "cv")
    def cv(pool: Any = None, params: Any = None, *rest: Any, **more: Any) -> Steps:
        if params and (threads := job.budget()):
            yield (pool, {"thread_count": threads, **params}, *rest), more


def replace_default(owner: Any, method: str, function: Any, job: Job) -> None:
    defaults = getattr(function, "__defaults__", None) or ()
    names = function.__code__.co_varnames[: function.__code__.co_argcount] if defaults else ()
    if dict(zip(names[::-1], defaults[::-1])).get("thread_count") == -1:

        @around(owner, method)
        def call(*arguments: Any, **keywords: Any) -> Steps:
            is_given = "thread_count" in (*names[: len(arguments)], *keywords)
            if not is_given and (threads := job.budget()):
                yield arguments, {**keywords, "thread_count": threads}
