"""Training frameworks on top of torch."""

from __future__ import annotations

import os

from ..hints import Any, Patch
from ..policy.allotment import RANK
from ..policy.handoff import LOCAL_SIZE
from .library import Library, patches
from .patching import WATCHING, around

PACKAGES = ("lightning.fabric", "lightning.pytorch", "lightning_fabric", "pytorch_lightning")


class Lightning(Library):
    name, oldest = "lightning", (1, 6)

    @patches(*(f"{package}.strategies.launchers.subprocess_script" for package in PACKAGES))
    def place_ranks(self, module: Any) -> None:
        """Under `ddp`, the script starts the other ranks, and goes on as rank 0."""

        @around(module._SubprocessScriptLauncher, "_call_children_scripts")
        def call_children(launcher: Any) -> Patch:
            if self.runtime.budget and launcher.num_processes > 1:
                os.environ[LOCAL_SIZE] = str(launcher.num_processes)
                yield None
                self.runtime.take_role((RANK, 0, launcher.num_processes, False))


class Accelerate(Library):
    """It replaces a DataLoader with one of its own class, which would drop `watch`."""

    name, oldest = "accelerate", (0, 1)

    @patches("accelerate.accelerator", purpose=WATCHING)
    def keep_watching(self, module: Any) -> None:
        @around(module.Accelerator, "prepare_data_loader")
        def prepare(accelerator: Any, data_loader: Any, *_: Any, **__: Any) -> Patch:
            prepared, watch = (yield None), getattr(data_loader, "_cpuenv_watch", None)
            if watch and prepared is not data_loader:
                return watch.proxy_for(prepared, watch)
