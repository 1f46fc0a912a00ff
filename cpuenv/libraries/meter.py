"""How busy a pool is. Its owner writes that, and a worker reads it as each task starts."""

from __future__ import annotations

import _thread
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SLOTS = BUDGET, SIZE, UNFINISHED, BATCHES, BATCH_DEADLINE, QUIET_AT = range(6)
# A loop of submissions looks like a lone task at first, so a worker gives it a moment.
SETTLE_SECONDS, BATCH_SECONDS, LONGEST_WAIT, POLL_SECONDS = 0.003, 0.05, 0.25, 0.0002


class Ration:
    """Allows something costly now and then, so that a stream of tiny tasks does not pay for it."""

    def __init__(self, at_once: int, each_second: float) -> None:
        self.most, self.rate = at_once, each_second
        self.left, self.counted_at = float(at_once), time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self.left = min(self.most, self.left + (now - self.counted_at) * self.rate)
        self.counted_at, is_allowed = now, self.left >= 1
        self.left -= is_allowed
        return is_allowed


class Meter:
    def __init__(self, arena: Any = None) -> None:
        """`arena` is multiprocessing's shared memory. Threads need none."""
        self.arena, self.lock = arena, _thread.allocate_lock()
        self.slots: Any = memoryview(arena.buffer).cast("d") if arena else [0.0] * len(SLOTS)
        self.waits, self.batched = Ration(2, 2), 0

    def submit(
        self, budget: int, size: int, unfinished: int, settle: float = SETTLE_SECONDS
    ) -> None:
        """Count a task. One that starts late has waited for a worker, so ends need no count."""
        slots = self.slots
        self.settle(settle)
        self.batched = self.batched + 1 if slots[BATCHES] else 0
        slots[BUDGET], slots[SIZE], slots[UNFINISHED] = budget, size, max(unfinished, self.batched)

    def settle(self, seconds: float = SETTLE_SECONDS) -> None:
        self.slots[QUIET_AT] = time.monotonic() + seconds

    def __enter__(self) -> None:
        """Announce a batch of tasks, such as a `map`, whose number shows only at its end."""
        with self.lock:
            self.slots[BATCH_DEADLINE], self.batched = time.monotonic() + BATCH_SECONDS, 0
            self.slots[BATCHES] += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.slots[QUIET_AT] = 0
            self.slots[BATCHES] -= 1

    def share(self) -> int:
        """The threads for a task that starts now."""
        slots, give_up_at = self.slots, 0.0
        while True:
            in_batch, now = slots[BATCHES], time.monotonic()  # before the count, which it guards
            is_quiet, size = now >= slots[QUIET_AT], slots[SIZE]
            busy = max(1, min(slots[UNFINISHED], size))
            if slots[BUDGET] < 2 * busy or busy == size:  # more tasks would change nothing
                break
            if in_batch and now > slots[BATCH_DEADLINE]:
                busy = size
                break
            if not in_batch and (
                is_quiet or (now > give_up_at if give_up_at else not self.waits.take())
            ):
                break
            give_up_at = give_up_at or now + LONGEST_WAIT
            time.sleep(POLL_SECONDS)
        return max(1, int(slots[BUDGET] // busy))


class Memory:
    """An Arena that any pickler can send: loky's lacks multiprocessing's rule for one."""

    def __init__(self, heap: Any) -> None:
        self.heap, self.arena = heap, heap.Arena(8 * len(SLOTS))
        self.buffer = self.arena.buffer

    def __reduce__(self) -> Any:
        return getattr(self.heap, "reduce_arena", self.heap.Arena.__reduce__)(self.arena)


def meter_of(queue: Any, package: str = "multiprocessing") -> Meter:
    """The meter of the pool whose workers take their tasks from `queue`."""
    if "_cpuenv_meter" not in vars(queue):
        heap = __import__(f"{package}.heap", fromlist=["Arena"])
        vars(queue).setdefault("_cpuenv_meter", Meter(Memory(heap)))
    meter: Meter = queue._cpuenv_meter
    return meter
