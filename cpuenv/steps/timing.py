"""Time the steps of a training loop: waiting for a batch against working on it."""

import heapq
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, Generic, Protocol, TypeVar

from ..errors import say
from ..system import procfs
from ..text import counted, duration_text

Batch = TypeVar("Batch")
RATE_FILE = "_CPUENV_RATE_FILE"  # set by `cpuenv tune`, which reads the step rate from it
RATE_SECONDS, FIRST_REPORT_SECONDS = 0.25, 30.0
STALLS_KEPT, STALL_FACTOR, SHORTEST_STALL = 3, 3, 0.01
first_loader: list[int] = []


class StepListener(Protocol):
    def resume(self) -> None: ...
    def after_step(self, seconds: float) -> bool:
        """Return whether to go on being told."""

    def pause(self) -> None: ...


def process_age() -> float | None:
    stat = procfs.stat("self")
    return time.clock_gettime(time.CLOCK_BOOTTIME) - stat.started if stat else None


class Pass:
    """One pass over a loader."""

    def __init__(self, loader: Iterable[Any], length: int | None) -> None:
        self.length, self.is_first = length, not first_loader
        first_loader[:] = first_loader or [id(loader)]
        self.rate_file = os.environ.get(RATE_FILE) if first_loader == [id(loader)] else None
        self.start_up: float | None = None
        self.first_wait = self.waiting = self.seconds = 0.0
        self.steps = 0
        self.stalls = [(SHORTEST_STALL, 0, "")] * STALLS_KEPT
        self.told = (0, 0.0)

    def note_stall(self, seconds: float, step: int, place: str) -> float:
        """Return how long the next one must be to count."""
        if seconds > self.stalls[0][0]:
            heapq.heapreplace(self.stalls, (seconds, step, place))
        return self.stalls[0][0]

    def tell_tuner(self) -> None:
        steps, seconds = self.steps - self.told[0], self.seconds - self.told[1]
        if self.rate_file and steps:
            self.told = self.steps, self.seconds
            try:
                with open(self.rate_file, "a") as file:
                    file.write(f"{os.getpid()} {steps} {seconds}\n")
            except OSError:
                self.rate_file = None

    def report(self, so_far: str = "") -> list[str]:
        lines = []
        if self.start_up is not None:
            lines.append(
                f"start-up took {duration_text(self.start_up)}, of which"
                f" {duration_text(self.first_wait)} was the wait for the first batch"
            )
            self.start_up = None
        if not self.steps or not self.seconds:
            return [*lines, "no step was completed"]
        usual, share = self.seconds / self.steps, self.waiting / self.seconds
        digits = 1 if usual < 1 else 3
        line = f"{counted(self.steps, 'step')}{so_far} at {1 / usual:,.{digits}f} steps/s"
        if self.length:
            line += f"; an epoch takes about {duration_text(self.first_wait + usual * self.length)}"
        lines.append(line)
        lines.append(
            f"waiting for data {duration_text(self.waiting)} ({share:.0%}),"
            f" computing {duration_text(self.seconds - self.waiting)} ({1 - share:.0%})"
        )
        stalls = [
            f"{duration_text(seconds)} {place} at step {step}"
            for seconds, step, place in sorted(self.stalls, reverse=True)
            if step
            and self.steps > 1
            and seconds > STALL_FACTOR * (self.seconds - seconds) / (self.steps - 1)
        ]
        return lines + [f"longest stalls: {', '.join(stalls)}"] * bool(stalls)


def tell(lines: list[str]) -> None:
    rank = f" (rank {os.environ['RANK']})" if "RANK" in os.environ else ""
    for line in lines:
        say(f"watch{rank}: {line}")


def timed(loader: Iterable[Batch], record: Pass, listener: StepListener | None) -> Iterator[Batch]:
    clock = time.perf_counter
    # Locals, because this loop has a budget of microseconds.
    steps, waiting, stall = 0, 0.0, SHORTEST_STALL
    ended = started = clock()
    due = RATE_SECONDS if record.rate_file else FIRST_REPORT_SECONDS
    try:
        for batch in loader:
            arrived = clock()
            if not steps:
                record.first_wait = arrived - started
                record.start_up = process_age() if record.is_first else None
                if listener:
                    listener.resume()
                ended = started = arrived = clock()
            yield batch
            now, wait = clock(), arrived - ended
            steps += 1
            waiting += wait
            if now - ended > stall:
                record.note_stall(wait, steps, "waiting for data")
                stall = record.note_stall(now - arrived, steps, "in the loop")
            if listener and not listener.after_step(now - ended):
                listener = None
            ended = now
            if now - started > due:
                record.steps, record.waiting, record.seconds = steps, waiting, now - started
                if record.rate_file:
                    record.tell_tuner()
                    due = now - started + RATE_SECONDS
                else:
                    tell(record.report(" so far"))
                    due = float("inf")
    finally:
        record.steps, record.waiting, record.seconds = steps, waiting, ended - started
        record.tell_tuner()
        if listener:
            listener.pause()
        tell(record.report())


class Watched(Generic[Batch]):
    """Stands in for a loader: other attributes, such as `sampler`, are the loader's."""

    def __init__(self, loader: Iterable[Batch], listen: Callable[[], StepListener | None]) -> None:
        self._loader, self._listen = loader, listen

    def __iter__(self) -> Iterator[Batch]:
        try:
            length = len(self._loader) if isinstance(self._loader, Sized) else None
        except (TypeError, NotImplementedError, OverflowError):  # a DataLoader over a stream
            length = None
        return timed(self._loader, Pass(self._loader, length), self._listen())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._loader, name)


class SizedWatched(Watched[Batch]):
    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]


def watched(loader: Iterable[Batch], listen: Callable[[], StepListener | None]) -> Watched[Batch]:
    if not (hasattr(loader, "__iter__") or hasattr(loader, "__getitem__")):
        raise TypeError(f"cpuenv.watch needs an iterable, not {type(loader).__name__}")
    return (SizedWatched if isinstance(loader, Sized) else Watched)(loader, listen)
