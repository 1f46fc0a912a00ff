"""Tune the thread count inside a running loop, for `watch(tune=True)`.

The schedule depends on the step number alone. So DDP ranks try the same count at the same step
without talking, and a rank that ends early leaves nobody waiting.
"""

import contextlib
import os
from statistics import median

from ..job.setup import resolve
from ..libraries import pools
from ..policy.counts import ladder
from ..policy.handoff import APPLY
from ..system import procfs
from ..text import counted
from .timing import RATE_FILE, tell

WARM_UP_STEPS, BLOCK_STEPS, ROUNDS = 4, 5, 6
MOST_COUNTS = 4
WORTH_MORE_THREADS = 1.05


class LiveTuner:
    def __init__(self) -> None:
        self.pools: list[pools.Pool] = []
        self.times: dict[int, list[list[float]]] = {}
        self.schedule: list[int] = []
        self.original: list[int] = []
        self.step = -WARM_UP_STEPS
        self.is_done = False

    def prepare(self) -> None:
        """Run after the warm-up, by when the loop has loaded the libraries that it uses."""
        self.pools = [pool for pool in pools.loaded_pools([]) if pool.name != "numba"]
        self.original = [max(1, pool.read()) for pool in self.pools]
        sizes = dict(zip((pool.name for pool in self.pools), self.original))
        top = sizes.get("torch") or max(self.original, default=1)
        if self.pools and not procfs.is_fork():  # after a fork, a larger team can hang
            with contextlib.suppress(ValueError):
                top = max(top, resolve({"malloc": "system"}, APPLY).plan.threads)
        counts = ladder(top)
        counts = counts if len(counts) <= MOST_COUNTS else [*counts[: MOST_COUNTS - 1], 1]
        self.times = {count: [] for count in counts}
        self.schedule = [count for n in range(ROUNDS) for count in counts[:: -1 if n % 2 else 1]]
        if len(counts) == 1:
            self.is_done = True
            tell(
                [
                    "nothing to tune: "
                    + (
                        "there is room for only one thread"
                        if self.pools
                        else "no thread pool is loaded"
                    )
                ]
            )

    def resize(self, sizes: list[int]) -> None:
        for pool, size in zip(self.pools, sizes):
            with contextlib.suppress(Exception):  # no library's failure may stop the job
                pool.write(min(size, pool.most))

    def use(self, count: int) -> None:
        self.resize([count] * len(self.pools))

    def resume(self) -> None:
        if self.schedule and not self.is_done:
            self.use(self.schedule[self.step // BLOCK_STEPS])

    def pause(self) -> None:
        """Between passes, and if the loop ends first, the job runs as it was set."""
        if not self.is_done:
            self.resize(self.original)
            tell(["too few steps so far to settle the thread count; the next pass goes on with it"])

    def after_step(self, seconds: float) -> bool:
        if self.step >= 0:
            block, position = divmod(self.step, BLOCK_STEPS)
            blocks = self.times[self.schedule[block]]
            if position == 0:  # the step after a switch pays for the switch
                blocks.append([])
            else:
                blocks[-1].append(seconds)
        self.step += 1
        if self.step == 0:
            self.prepare()
        if self.step > 0 and self.step == len(self.schedule) * BLOCK_STEPS:
            self.settle()
        elif self.step >= 0 and self.step % BLOCK_STEPS == 0:
            self.resume()
        return not self.is_done

    def settle(self) -> None:
        # A block's total, since a loader's workers deliver in bursts; then the median block.
        seconds = {
            n: median(sum(block) / len(block) for block in blocks)
            for n, blocks in self.times.items()
        }
        best = min(n for n in seconds if seconds[n] <= WORTH_MORE_THREADS * min(seconds.values()))
        self.use(best)
        self.is_done = True
        rates = ", ".join(f"{count}: {1 / seconds[count]:,.1f}" for count in sorted(seconds))
        tell([f"settled on {counted(best, 'thread')} (steps/s by threads: {rates})"])


# Pools belong to the process, so one tuner serves it, however many epochs wrap the loader anew.
TUNER = LiveTuner()


def live_tuner() -> LiveTuner | None:
    is_under_tune = RATE_FILE in os.environ  # then the trial's count must hold
    return None if TUNER.is_done or is_under_tune else TUNER
