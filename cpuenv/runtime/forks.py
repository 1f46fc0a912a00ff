"""Keep a forked child from hanging in OpenMP, or from binding threads where its parent's are.

This runs around os.fork, in no at-fork hook: Python drops whatever is raised inside one, even by
the job's signal handlers.
"""

from __future__ import annotations

import os
import sys

from ..errors import tolerate
from ..hints import Any, Callable
from ..libraries import openmp
from ..policy import kmp
from ..policy.process import Forked
from ..system import procfs
from . import writing  # noqa: F401 (loaded once here, and not in each child)
from .runtime import Runtime


def fork_safely(runtime: Runtime, fork: Callable[[], Any], caller: Any) -> Any:
    guard = ForkGuard(runtime)
    try:
        with tolerate(Exception, "cannot guard a fork"):
            guard.before()
        return call_as_if_from(caller, fork)
    finally:
        with tolerate(Exception, "cannot guard a fork"):
            kmp.resend(os.environ)
            if os.getpid() != guard.parent:
                guard.in_child()
            if runtime.monitor:
                runtime.monitor.start()


def call_as_if_from(caller: Any, function: Callable[[], Any]) -> Any:
    """Python's warning about a fork beside threads names the line that forks, and filters by it."""
    if caller is None:
        return function()
    call: Any = lambda it: it()  # noqa: E731
    place = {"co_filename": caller.f_code.co_filename, "co_firstlineno": caller.f_lineno}
    return type(call)(call.__code__.replace(**place), caller.f_globals)(function)


class ForkGuard:
    """One fork. Intel's OpenMP starts anew inside it, reads its variable, and resets the mask."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.parent = runtime, os.getpid()
        self.mask: list[int] = []
        self.would_hang = self.is_binding = False

    def before(self) -> None:
        if self.runtime.monitor and sys.version_info >= (3, 12):  # which warns of a second thread
            self.runtime.monitor.stop()
        if not (plan := self.runtime.plan):
            return
        self.mask, self.is_binding = procfs.mask_of(0), kmp.binds_for_us(os.environ, plan.binding)
        is_bound = self.is_binding and len(self.mask) == 1 and openmp.binding_runtimes()
        if is_bound or (plan.tuned and self.mask == plan.tuned):
            self.mask = plan.slice.training  # either suits only the trainer's own steps
        if self.runtime.state.openmp_has_old_mask and kmp.VARIABLE in os.environ:
            kmp.send(kmp.one_place(self.mask))  # or it would go back to that mask
        elif self.is_binding:
            kmp.send(kmp.OFF)
        if gnu := openmp.gnu_runtimes():
            from ..libraries.gomp import has_run_a_team

            self.would_hang = any(map(has_run_a_team, gnu))

    def in_child(self) -> None:
        runtime = self.runtime
        runtime.begin_process()
        if runtime.monitor:
            runtime.monitor.begin_process()
        has_moved = self.mask and self.mask != procfs.mask_of(0)
        cpus = tuple(self.mask) if has_moved else ()
        runtime.handle(
            Forked(cpus=cpus, team_would_hang=self.would_hang, was_binding=self.is_binding)
        )
        if runtime.steps:
            runtime.steps.after_fork()
        runtime.report(with_pools=False)
