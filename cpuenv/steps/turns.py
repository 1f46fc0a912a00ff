"""How --threads auto and --num-workers auto take turns: each would spoil the other's timing."""

from __future__ import annotations

from ..hints import Protocol


class ThreadTuner(Protocol):
    @property
    def is_trying(self) -> bool: ...


class Turns:
    """The workers are chosen first. Once they have been, a trial of threads may finish."""

    def __init__(self) -> None:
        self.thread_tuner: ThreadTuner | None = None
        self.steps_for_workers = 0

    def hold_threads(self, steps: int) -> None:
        """A search for workers is under way, for at least that many steps."""
        self.steps_for_workers = steps

    def may_tune_threads(self) -> bool:
        """Call this once a step."""
        self.steps_for_workers -= 1
        return self.steps_for_workers < 0

    @property
    def are_threads_on_trial(self) -> bool:
        return bool(self.thread_tuner and self.thread_tuner.is_trying)
