"""Keep the children of a Python process from stacking up, or from multiplying its threads.

Part of the start-up hook: see child.py for why it imports so little.
"""

import os
import sys

from .handoff import Handoff, read_handoff

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

NO_BINDING = "none"  # as in policy.variables, which takes too long to import
STARTED_ON_OLD_MASK = "late"  # a mark: Intel's or LLVM's runtime started before apply()


def hook_is_on() -> bool:
    return os.environ.get("CPUENV_HOOK", "").strip().lower() not in ("off", "0", "no", "false")


def stop_binding(handoff: "Handoff | None") -> bool:
    """Two processes that bind within one mask pick the same CPUs, so only the trainer may."""
    if handoff and handoff.binds(os.environ):
        os.environ["KMP_AFFINITY"] = NO_BINDING
        return True
    return False


def marks() -> "set[str]":
    # On `sys`, because the start-up hook's copy of this module and cpuenv's own must agree.
    shared: set[str] = vars(sys).setdefault("_cpuenv_marks", set())
    return shared


def is_first(guard: str) -> bool:
    known = guard in marks()
    marks().add(guard)
    return not known


def guard_offspring(handoff: Handoff) -> None:
    """Install the guards, once. Each reads the plan when it acts, so an undone plan stops it."""
    if is_first("joblib"):
        after_import("joblib._parallel_backends", lambda m: workers().divide_among_joblib(m))
    if handoff.seat.loading and is_first("loaders"):
        after_import("torch.utils.data._utils.worker", lambda m: workers().move_loaders(m))
    if hasattr(os, "sched_setaffinity") and is_first("fork"):
        guard = ForkGuard()
        os.register_at_fork(
            before=guard.before, after_in_parent=guard.in_parent, after_in_child=guard.in_child
        )
    if handoff.binds(os.environ) and may_load_a_binder():
        from .binding import guard_binding

        guard_binding(handoff)


def workers() -> "Any":
    from . import workers

    return workers


def may_load_a_binder() -> bool:
    """A quick look for Intel's or LLVM's runtime. Most jobs have neither."""
    if "omp" in os.environ.get("LD_PRELOAD", ""):
        return True
    folders = {f"{sys.prefix}/lib", f"{sys.base_prefix}/lib"}
    folders.update(filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    names = "libiomp5.so", "libomp.so", "libomp.so.5"
    return any(os.access(f"{folder}/{name}", os.F_OK) for folder in folders for name in names)


class ForkGuard:
    """Intel's runtime starts again inside fork(): it reads KMP_AFFINITY and resets the mask."""

    def __init__(self) -> None:
        self.mask: set[int] = set()
        self.paused: Handoff | None = None
        self.replaced: str | None = None

    def before(self) -> None:
        handoff = read_handoff(os.environ)
        self.paused = handoff if stop_binding(handoff) else None
        try:
            self.mask = os.sched_getaffinity(0) if handoff else set()
        except OSError:
            self.mask = set()
        self.replaced = None
        if self.mask and STARTED_ON_OLD_MASK in marks() and "KMP_AFFINITY" in os.environ:
            # It would go back to the mask that it first saw. Give it one place: the whole seat.
            self.replaced, cpus = os.environ["KMP_AFFINITY"], ",".join(map(str, self.mask))
            os.environ["KMP_AFFINITY"] = f"granularity=fine,proclist=[{{{cpus}}}],explicit"

    def restore_binding(self) -> None:
        if self.replaced is not None:
            os.environ["KMP_AFFINITY"] = self.replaced

    def in_parent(self) -> None:
        self.restore_binding()
        if self.paused:
            os.environ["KMP_AFFINITY"] = self.paused.binding

    def in_child(self) -> None:
        self.restore_binding()
        if self.paused and len(self.mask) == 1 < len(self.paused.seat.training):
            from .openmp import binders

            if binders():  # the forking thread was bound
                self.mask = set(self.paused.seat.training)
        try:
            if self.mask and self.mask != os.sched_getaffinity(0):
                os.sched_setaffinity(0, self.mask)
        except OSError:
            pass


class ImportWatcher:
    """A finder that finds nothing itself, but acts on one module as soon as that has loaded."""

    def __init__(self, name: str, action: "Callable[[ModuleType], None]") -> None:
        self.name, self.action = name, action

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name != self.name:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        loader: Any = spec and spec.loader
        if getattr(loader, "name", None) == name:  # a loader that serves only this module
            execute = loader.exec_module

            def execute_and_act(module: "ModuleType") -> None:
                execute(module)
                self.action(module)

            loader.exec_module = execute_and_act
        return spec


def after_import(name: str, action: "Callable[[ModuleType], None]") -> None:
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, ImportWatcher(name, action))
