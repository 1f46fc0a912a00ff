"""--threads auto and watch(tune=True), up to the first step. The tuner loads only then."""

from __future__ import annotations

import os
import sys

from ..errors import say
from ..hints import Any, Runtime
from ..libraries.patching import STEPS
from ..policy.handoff import RATE_FILE

FIRST_PID = "_CPUENV_FIRST_PID"  # the one process of a job that says so if it sees no step


class TunerStarter:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.is_for_watch = runtime, False
        self.tuner: Any = None

    def restart(self) -> None:
        if self.tuner:
            self.tuner.stop()
        self.tuner = None

    def after_step(self, seconds: float) -> None:
        if self.tuner:
            self.tuner.after_step(seconds)
        else:  # by now the loop has loaded the libraries that it uses
            from .tuner import Tuner

            self.tuner = Tuner(self.runtime, self.is_for_watch)

    def pause(self, is_exit: bool) -> None:
        plan = self.runtime.plan
        if self.tuner:
            self.tuner.pause()
        elif is_exit and os.environ.get(FIRST_PID) == str(os.getpid()) and not self.is_for_watch:
            starts_ranks = self.runtime.has_ranks or "torch.distributed.run" in sys.modules
            if plan and plan.adapts and not plan.rank and not starts_ranks:
                say(
                    f"--threads auto saw no steps in this process, so it kept {plan.threads}:"
                    " `for batch in cpuenv.watch(batches)` shows it any loop's"
                )


def start_tuning(runtime: Runtime, is_for_watch: bool = False) -> None:
    if is_for_watch and RATE_FILE in os.environ:  # under `tune`, the trial's count must hold
        return
    starter = runtime.counter.listeners.setdefault("tuning", TunerStarter(runtime))
    if not is_for_watch:
        os.environ.setdefault(FIRST_PID, str(os.getpid()))
        runtime.imports.enable(STEPS)
    elif not starter.is_for_watch:
        starter.restart()
        starter.is_for_watch = True
