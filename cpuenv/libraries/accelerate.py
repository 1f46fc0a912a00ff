"""accelerate replaces a DataLoader with one of its own class, which would drop `watch`."""

from __future__ import annotations

from .patching import around

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Job, Steps


def keep_watching(module: Any, job: Job) -> None:
    @around(module.Accelerator, "prepare_data_loader")
    def prepare(self: Any, data_loader: Any, *_: Any, **__: Any) -> Steps:
        prepared = yield None
        watch = getattr(data_loader, "_cpuenv_watch", None)
        return watch.stand_in(prepared, watch) if watch and prepared is not data_loader else None
