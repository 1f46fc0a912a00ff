from __future__ import annotations

import os
import sys

from ..errors import tolerate
from ..hints import TYPE_CHECKING, Any
from ..system import procfs
from .library import PER_THREAD, patches
from .patching import LOADING, TUNING, around, hidden_from_warnings, replace
from .torch_timing import TorchTiming

if TYPE_CHECKING:
    from ..policy.process import ChildRole


class Torch(TorchTiming):
    """Its inter-op pool is left alone: that can be set only once, so the job's call would raise."""

    name = module = "torch"
    oldest, functions = (1, 8), ("get_num_threads", "set_num_threads")
    scope, uses_openmp, counts_the_mask = PER_THREAD, True, True

    def role_of(self, process: Any) -> ChildRole | None:
        from ..policy.process import Loader

        target = process._target
        if target.__name__ == "_worker_loop":
            workers = dict(zip(target.__code__.co_varnames, process._args))["num_workers"]
            plan = self.runtime.plan  # under --num-workers, a batch may not depend on the count
            is_chosen = plan and "num_workers" in plan.options
            return Loader(threads=1 if is_chosen else max(1, self.runtime.budget // (workers + 1)))
        is_rank = (target.__module__, target.__name__) == ("torch.multiprocessing.spawn", "_wrap")
        return rank_role(*process._args[:2]) if is_rank else None

    @patches("torch._inductor.config", needs="_config .compile_threads", since=(2, 0))
    def limit_compile_workers(self, module: Any) -> None:
        budget, settings = self.runtime.budget, module._config
        if budget and module.compile_threads and "TORCHINDUCTOR_COMPILE_THREADS" not in os.environ:
            workers = min(module.compile_threads, budget)
            if hasattr(settings["compile_threads"], "default"):
                settings["compile_threads"].default = workers  # an assignment is for one thread
            else:
                module.compile_threads = workers

    @patches("torch.utils.data.dataloader", needs="DataLoader.check_worker_number_rationality")
    def count_the_whole_slice(self, module: Any) -> None:
        """Leave out its warning of more workers than CPUs, if the whole slice has enough."""
        original = module.DataLoader.check_worker_number_rationality

        @hidden_from_warnings
        def check(loader: Any, *rest: Any, **more: Any) -> Any:
            with tolerate(Exception, "cannot count a loader's CPUs"):
                if len(procfs.mask_of(0)) < loader.num_workers <= self.runtime.usable_cpus:
                    return None
            return original(loader, *rest, **more)

        replace(module.DataLoader, "check_worker_number_rationality", check)

    @patches(
        "torch.utils.data",
        needs="DataLoader._get_iterator dataloader._BaseDataLoaderIter._reset"
        " _utils.worker._worker_loop _utils.fetch._MapDatasetFetcher"
        " _utils.pin_memory.pin_memory _utils.signal_handling._set_worker_pids",
        purpose=LOADING,
        since=(2, 0),
    )
    def choose_the_workers(self, module: Any) -> None:
        self.runtime.take_over_loaders()

    @patches(
        "torch._dynamo.convert_frame",
        needs="ConvertFrameAssert FRAME_COUNTER",
        purpose=TUNING,
        since=(2, 4),
    )
    def fix_the_count_for_compiled_code(self, module: Any) -> None:
        def fix(*_: Any, **__: Any) -> None:
            why = "torch.compile would compile again for each thread count"
            self.runtime.counter.fix_thread_count(why)

        around(module.ConvertFrameAssert, "__call__")(fix)
        if module.FRAME_COUNTER:
            fix()


def rank_role(function: Any, rank: int) -> ChildRole | None:
    """Find the rank's role in the frame of `start_processes`, which alone knows their number.

    A patch of that function would miss a job that has imported it before apply().
    """
    from ..policy.process import Rank

    for frame in [sys._getframe(), *sys._current_frames().values()]:
        caller: Any = frame
        while caller and caller.f_code.co_name != "start_processes":
            caller = caller.f_back
        if caller and caller.f_locals.get("fn") is function:
            is_elastic = str(getattr(function, "__module__", "")).startswith("torch.distributed.el")
            ranks = caller.f_locals["nprocs"]
            return Rank(rank=rank, ranks=ranks, is_elastic=is_elastic) if ranks > 1 else None
    raise LookupError("start_processes was not found")
