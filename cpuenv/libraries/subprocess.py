"""subprocess: a child that is given an environment of its own."""

from __future__ import annotations

from .patching import around

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Steps


def follow_childs_choices(module: Any, job: Job) -> None:
    @around(module.Popen, "__init__")
    def start(*_: Any, env: Any = None, **__: Any) -> Steps:
        if env and (changes := job.changes_for(env)):
            yield {"env": {name: v for name, v in {**env, **changes}.items() if v is not None}}
