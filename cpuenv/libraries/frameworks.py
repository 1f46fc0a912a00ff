"""Training frameworks on top of torch."""

from __future__ import annotations

import os

from ..hints import Any, Patch
from ..policy.handoff import LOCAL_SIZE
from ..policy.process import Rank
from .library import Library, patches
from .patching import WATCHING, around
from .tasks import TASKS

PACKAGES = ("lightning.fabric", "lightning.pytorch", "lightning_fabric", "pytorch_lightning")


class Lightning(Library):
    name, oldest = "lightning", (1, 6)

    @patches(
        *(f"{package}.strategies.launchers.subprocess_script" for package in PACKAGES),
        needs="_SubprocessScriptLauncher._call_children_scripts .num_processes",
    )
    def place_ranks(self, module: Any) -> None:
        """Under `ddp`, the script starts the other ranks, and goes on as rank 0."""

        @around(module._SubprocessScriptLauncher, "_call_children_scripts")
        def call_children(launcher: Any) -> Patch:
            if self.runtime.budget and launcher.num_processes > 1:
                os.environ[LOCAL_SIZE] = str(launcher.num_processes)
                yield None
                self.runtime.take_role(Rank(rank=0, ranks=launcher.num_processes))

    @patches(
        "lightning.fabric.utilities.data",
        "lightning_fabric.utilities.data",
        needs="_num_cpus_available",
        since=(2, 1),
    )
    def count_all_ranks_cpus(self, module: Any) -> None:
        """It divides this count by the ranks, to advise on a DataLoader's workers."""

        @around(module, "_num_cpus_available")
        def available() -> Patch:
            cpus, plan = (yield None), self.runtime.plan
            if plan and (usable := self.runtime.usable_cpus):
                is_part = plan.launch and plan.rank is not None and "sharers" not in plan.options
                return max(cpus, min(len(plan.base), usable * (plan.trainers if is_part else 1)))


class Accelerate(Library):
    """It replaces a DataLoader with one of its own class, which would drop `watch`."""

    name, oldest = "accelerate", (0, 1)

    @patches("accelerate.accelerator", needs="Accelerator.prepare_data_loader", purpose=WATCHING)
    def keep_watching(self, module: Any) -> None:
        @around(module.Accelerator, "prepare_data_loader")
        def prepare(accelerator: Any, data_loader: Any, *_: Any, **__: Any) -> Patch:
            prepared, watch = (yield None), getattr(data_loader, "_cpuenv_watch", None)
            if watch and prepared is not data_loader:
                return watch.proxy_for(prepared, watch)


class Datasets(Library):
    """Its `map` submits one task for each worker, singly, and then watches for any to end."""

    name, oldest = "datasets", (2, 11)

    @patches("datasets.utils.py_utils", needs="iflatmap_unordered")
    def divide_evenly(self, module: Any) -> None:
        @around(module, "iflatmap_unordered")
        def map_(pool: Any, *_: Any, **__: Any) -> None:
            if tasks := getattr(pool._inqueue, TASKS, None):
                tasks.note_timing()
