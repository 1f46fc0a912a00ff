"""--threads auto and watch(tune=True), up to the first step. The tuner loads only then."""

from __future__ import annotations

import os
import sys

from ..errors import say
from ..policy.handoff import RATE_FILE, read_handoff
from ..steps.counter import COUNTER
from .state import STATE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .tuner import Tuner

TELLER = "_CPUENV_TELLS_OF_STEPS"  # the one process of a job that says so if it sees no step


class Adapter:
    def __init__(self) -> None:
        self.tuner: Tuner | None = None
        self.is_for_watch = False

    def restart(self) -> None:
        if self.tuner:
            self.tuner.stop()
        self.tuner = None

    def after_step(self, seconds: float) -> None:
        if self.tuner:
            self.tuner.after_step(seconds)
        else:  # by now the loop has loaded the libraries that it uses
            from .tuner import Tuner

            self.tuner = Tuner(self.is_for_watch)

    def pause(self, is_exit: bool) -> None:
        if self.tuner:
            self.tuner.pause()
        elif is_exit and os.environ.get(TELLER) == str(os.getpid()) and not self.is_for_watch:
            handoff = read_handoff(os.environ)
            starts_ranks = STATE.has_ranks or "torch.distributed.run" in sys.modules
            if handoff and handoff.adapts and not handoff.rank and not starts_ranks:
                say(
                    f"--threads auto saw no steps in this process, so it kept {handoff.threads}:"
                    " `for batch in cpuenv.watch(batches)` shows it any loop's"
                )


def start(is_for_watch: bool = False) -> None:
    if is_for_watch and RATE_FILE in os.environ:  # under `tune`, the trial's count must hold
        return
    adapter = vars(sys).setdefault("_cpuenv_adapter", Adapter())
    if not is_for_watch:
        os.environ.setdefault(TELLER, str(os.getpid()))
    if is_for_watch and not adapter.is_for_watch:
        adapter.restart()
        adapter.is_for_watch = True
    COUNTER.listener = adapter
