"""subprocess: a child that is given an environment of its own."""

from __future__ import annotations

from .patching import around

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Steps


def follow_childs_choices(module: Any, job: Job) -> None:
    @around(module.Popen, "__init__")
    def start(*arguments: Any, env: Any = None, **more: Any) -> Steps:
        if env and (changes := job.changes_for(env)):
            env = {name: value for name, value in {**env, **changes}.items() if value is not None}
            yield arguments, {**more, "env": env}
