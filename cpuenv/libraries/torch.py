"""torch: the workers of a DataLoader."""

from __future__ import annotations

from .patching import around

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Steps


def size_loader_workers(module: Any, job: Job) -> None:
    @around(module, "_worker_loop")
    def worker_loop(*_: Any, **__: Any) -> Steps:
        job.start_loader()
        yield None
