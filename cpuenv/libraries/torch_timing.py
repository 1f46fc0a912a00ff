"""The patches of torch that only observe a job: its steps, and what it waits for."""

from __future__ import annotations

import sys
import time

from ..hints import Any, Patch
from ..system.schedstat import times_of
from .library import Library, patches
from .patching import REPORTING, STEPS, around

BATCHES_AHEAD = 2  # DataLoader's default prefetch_factor
COLLECTIVES = ("all_reduce", "barrier", "broadcast", "all_gather")


def seconds_asleep() -> float:
    """A clock that runs only while the calling thread neither runs nor queues for a CPU."""
    return time.perf_counter() - time.thread_time() - times_of("thread-self")[1]


class TorchTiming(Library):
    @patches(
        "torch.optim.optimizer",
        needs="register_optimizer_step_post_hook",
        purpose=STEPS,
        since=(2, 0),
    )
    def see_optimizer_steps(self, module: Any) -> None:
        counter = self.runtime.counter

        def hook(optimizer: Any, arguments: object, keywords: object) -> None:
            is_compiling = getattr(sys.modules.get("torch.compiler"), "is_compiling", bool)
            if not is_compiling():
                counter.step("training", id(optimizer))

        module.register_optimizer_step_post_hook(hook)

    @patches("torch.utils.data.dataloader", needs="_BaseDataLoaderIter.__next__", purpose=STEPS)
    def see_batches(self, module: Any) -> None:
        counter = self.runtime.counter
        if counter.timeline:  # `see_waits_for_data` does this too, and a second wrapper costs time
            return

        @around(module._BaseDataLoaderIter, "__next__")
        def next_batch(batches: Any) -> Patch:
            started = time.perf_counter()
            try:
                yield None
            finally:  # an epoch's end takes time too
                counter.wait(time.perf_counter() - started)
            counter.step("loader")

    @patches("torch", needs="set_num_threads get_num_threads", purpose=STEPS)
    def see_own_count(self, module: Any) -> None:
        @around(module, "set_num_threads")
        def set_num_threads(*_: Any, **__: Any) -> Patch:
            """It may be the count that the tuner has just set, which no size would show."""
            yield None
            threading = sys.modules["threading"]
            if threading.current_thread() is threading.main_thread():  # not the pin-memory thread
                self.runtime.overrides.choose(self.name, module.get_num_threads())

    @patches(
        "torch.utils.data",
        needs="DataLoader.__iter__ dataloader._MultiProcessingDataLoaderIter._shutdown_workers"
        " ._dataset ._collate_fn ._index_sampler ._num_workers",
        purpose=REPORTING,
    )
    def see_waits_for_data(self, module: Any) -> None:
        self.runtime.time_loaders()

    def time_sleep(self, *_: Any, **__: Any) -> Patch:
        before = seconds_asleep()
        yield None
        self.runtime.counter.wait_for_ranks(seconds_asleep() - before)

    @patches("torch.distributed.distributed_c10d", needs=" ".join(COLLECTIVES), purpose=REPORTING)
    def see_collectives(self, module: Any) -> None:
        for name in COLLECTIVES:
            around(module, name)(self.time_sleep)

    @patches(
        "torch.nn.parallel.distributed",
        needs="DistributedDataParallel._distributed_broadcast_coalesced",
        purpose=REPORTING,
    )
    def see_ddp(self, module: Any) -> None:
        """DDP waits as it shares its buffers, and at the end of `backward`."""
        around(module.DistributedDataParallel, "_distributed_broadcast_coalesced")(self.time_sleep)
        torch, is_patched = sys.modules["torch"], False

        def backward(*_: Any, **__: Any) -> Patch | None:
            """With CUDA, the caller sleeps through all of it."""
            return None if torch.cuda.is_initialized() else self.time_sleep()

        @around(module.DistributedDataParallel, "__init__")
        def make(*_: Any, **__: Any) -> None:
            nonlocal is_patched
            if not is_patched:  # only now, since a lone trainer would pay for it at each step
                is_patched = True
                around(torch.autograd, "backward")(backward)

    @patches(
        "torch.utils.data._utils.fetch",
        needs="_MapDatasetFetcher.fetch _IterableDatasetFetcher.fetch",
        purpose=REPORTING,
        since=(2, 2),
    )
    def see_first_batches(self, module: Any) -> None:
        """Each worker reports on two, since the first may hold a lazy start."""

        def fetch(fetcher: Any, *_: Any) -> Patch:
            torch, seen = sys.modules["torch"], vars(fetcher).get("_cpuenv_fetches", 0)
            if seen < 2 and (worker := torch.utils.data.get_worker_info()):
                fetcher._cpuenv_fetches, started = seen + 1, time.perf_counter()
                leaves = torch.utils._pytree.tree_leaves((yield None))
                tensors = (leaf for leaf in leaves if isinstance(leaf, torch.Tensor))
                size = sum(each.nbytes for each in tensors if each.layout == torch.strided)
                self.runtime.report(
                    with_pools=not seen,
                    fetch_seconds=time.perf_counter() - started,
                    dataset=type(fetcher.dataset).__name__,
                    # Measured here, since a batch that does not fit /dev/shm never arrives.
                    shared_bytes=size * (BATCHES_AHEAD * worker.num_workers + 1),
                )

        for kind in module._MapDatasetFetcher, module._IterableDatasetFetcher:
            around(kind, "fetch")(fetch)
