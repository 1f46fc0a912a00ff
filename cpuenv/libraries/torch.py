"""torch: the workers of a DataLoader."""

from typing import Any

from .patching import Job, wrap


def size_loader_workers(module: Any, job: Job) -> None:
    @wrap(module, "_worker_loop")
    def worker_loop(original: Any, *arguments: Any, **keywords: Any) -> Any:
        job.start_loader()
        return original(*arguments, **keywords)
