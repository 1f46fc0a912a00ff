"""Keep a forked child from hanging in OpenMP, or binding threads where its parent's are."""

import os
import sys

from ..policy import kmp
from ..policy.handoff import Handoff, read_handoff
from ..system import procfs
from .state import STATE


class ForkGuard:
    """Intel's runtime starts again inside fork(): it reads its variable and resets the mask."""

    def __init__(self) -> None:
        self.mask: set[int] = set()
        self.paused: Handoff | None = None
        self.replaced: str | None = None

    def before(self) -> None:
        handoff = read_handoff(os.environ)
        self.paused = handoff if handoff and kmp.stop_ours(os.environ, handoff.binding) else None
        try:
            self.mask = os.sched_getaffinity(0) if handoff else set()
        except OSError:
            self.mask = set()
        if handoff and sorted(self.mask) == handoff.tuned:  # that suits only the trainer's steps
            self.mask = set(handoff.seat.training)
        if self.mask and has_libgomp():  # load it once, and not in each child
            from ..libraries import gomp  # noqa: F401
        self.replaced = None
        if self.mask and STATE.started_on_old_mask and kmp.VARIABLE in os.environ:
            # It would go back to the mask that it first saw. Give it one place: the whole seat.
            self.replaced = kmp.replace(os.environ, kmp.one_place(self.mask))

    def in_parent(self) -> None:
        if value := self.paused.binding if self.paused else self.replaced:
            kmp.replace(os.environ, value)

    def in_child(self) -> None:
        if self.replaced:
            kmp.replace(os.environ, self.replaced)
        if self.paused and len(self.mask) == 1 < len(self.paused.seat.training):
            from ..libraries.openmp import binding_runtimes

            if binding_runtimes():  # the forking thread was bound
                self.mask = set(self.paused.seat.training)
        try:
            if self.mask and self.mask != os.sched_getaffinity(0):
                os.sched_setaffinity(0, self.mask)
        except OSError:
            pass
        STATE.team_would_hang = bool(self.mask) and keep_from_hanging()


def has_libgomp() -> bool:
    return "libgomp" in " ".join(procfs.loaded_libraries())


def keep_from_hanging() -> bool:
    """Give OpenMP one thread if a larger team would hang. Return whether it would."""
    if not has_libgomp():
        return False
    from ..libraries import gomp, openmp

    libraries = procfs.loaded_libraries()
    gnu = [path for path, family in openmp.runtimes_among(libraries).items() if family == "GNU"]
    if not any(map(gomp.has_run_a_team, gnu)):
        return False
    for path in gnu:
        openmp.open_loaded(path).omp_set_num_threads(1)
    for path in libraries:  # MKL asks for a team of its own count, inside torch too
        if "/libmkl_rt" in path:
            openmp.open_loaded(path).MKL_Set_Num_Threads(1)
    if set_threads := getattr(sys.modules.get("torch"), "set_num_threads", None):
        getattr(set_threads, "__wrapped__", set_threads)(1)
    return True


GUARD = ForkGuard()
