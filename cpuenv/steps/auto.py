"""--threads auto and watch(tune=True), up to the first step. The tuner loads only then."""

from __future__ import annotations

import os

from ..errors import say
from ..hints import TYPE_CHECKING, Any
from ..policy.state import RANK
from .ranks import waits_for_other_ranks

if TYPE_CHECKING:
    from .host import TunedHost

FIRST_PID = "_CPUENV_FIRST_PID"  # the one process of a job that says so if it sees no step


class TunerStarter:
    def __init__(self, runtime: TunedHost) -> None:
        self.runtime, self.is_for_watch = runtime, False
        self.tuner: Any = None
        self.is_fixed = False

    def fix_count(self, why: str) -> None:
        """Stay on the best count so far, for good."""
        plan = self.runtime.plan
        if not self.is_fixed and (self.is_for_watch or (plan and plan.adapts and not plan.share)):
            self.is_fixed = True
            if self.tuner:
                self.tuner.stop_at_best()
            if not (plan and plan.rank):
                say(f"nothing more to tune: {why}. `cpuenv tune` compares counts in separate runs")

    def restart(self) -> None:
        if self.tuner:
            self.tuner.stop()
        self.tuner = None

    def after_step(self, seconds: float) -> None:
        turns = self.runtime.counter.turns
        # Ranks that wait for each other must all count the same steps.
        if not (turns.may_tune_threads() or waits_for_other_ranks()):
            return
        if self.tuner:
            self.tuner.after_step(seconds)
        elif not self.is_fixed:  # by now the loop has loaded the libraries that it uses
            from .tuner import Tuner

            self.tuner = turns.thread_tuner = Tuner(self.runtime, self.is_for_watch)

    def pause(self, is_exit: bool) -> None:
        plan, is_first = self.runtime.plan, os.environ.get(FIRST_PID) == str(os.getpid())
        expects_steps = not (self.is_for_watch or self.is_fixed or RANK in self.runtime.children)
        expects_steps &= not self.runtime.counter.steps
        if self.tuner:
            self.tuner.pause()
        elif is_exit and is_first and expects_steps and plan and plan.adapts and not plan.rank:
            say(
                f"--threads auto saw no steps in this process, so it kept {plan.threads}:"
                " `for batch in cpuenv.watch(batches)` shows it any loop's"
            )


def start_tuning(runtime: TunedHost, is_for_watch: bool = False) -> None:
    starter = runtime.counter.listeners.setdefault("tuning", TunerStarter(runtime))
    if not is_for_watch:
        os.environ.setdefault(FIRST_PID, str(os.getpid()))
    elif not starter.is_for_watch:
        starter.restart()
        starter.is_for_watch = True
