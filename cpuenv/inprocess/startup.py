"""What the start-up hook does in each Python process of a job, and the guards that it leaves.

Each import costs about a tenth of the hook's 3 ms. So this module and those that it imports load
nothing else on the usual paths, not even __future__: hence their quoted annotations.
"""

import os
import sys

from ..libraries.catalog import LIBRARIES
from ..policy import kmp
from ..policy.handoff import EXPORT, VARIABLE, Handoff, Seat, gpus_mark, hook_is_on, read_handoff

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    from ..policy.handoff import Launch


def start() -> None:
    handoff = read_handoff(os.environ)
    if handoff is None or handoff.maker == EXPORT or not hook_is_on(os.environ):
        return
    if launch := new_launch(handoff):
        handoff = take_ready_seat(handoff, launch) or plan_anew()
    elif handoff.owner != os.getpid() and kmp.stop_ours(os.environ, handoff.binding):
        leave_parents_cpu(handoff)
    if handoff:
        install_guards(handoff)


def new_launch(handoff: Handoff) -> "Launch | None":
    names = " ".join(os.environ)
    if "RANK" not in names and "LOCALID" not in names:
        return None
    from ..job.ranks import find_launch

    launch = find_launch(os.environ)
    return None if launch is None or launch.is_placed_by(handoff) else launch


def take_ready_seat(handoff: Handoff, launch: "Launch") -> "Handoff | None":
    """Take the seat that the parent worked out, if the parent's plan still holds."""
    if not (
        launch.size in (None, len(handoff.seats))
        and launch.rank < len(handoff.seats)
        and handoff.gpus == gpus_mark(os.environ)
        and handoff.made_mask(sorted(os.sched_getaffinity(0)))
    ):
        return None
    seat = Seat(handoff.seats[launch.rank])
    try:
        os.sched_setaffinity(0, seat.training)  # no other thread exists yet
    except OSError:
        return None
    if seat.node not in (None, handoff.seat.node):
        from ..errors import warn
        from ..system.memory import prefer_node

        if trouble := prefer_node(seat.node, may_replace=False):
            warn(trouble)
    own = {"-rank": launch.rank, "owner": os.getpid(), "seat": seat.text, "launch": launch.mark}
    taken = Handoff({**handoff.fields, **own, "seats": ""})
    os.environ[VARIABLE] = taken.encode()
    kmp.replace(os.environ, handoff.binding)
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(handoff.threads)
    return taken


def plan_anew() -> "Handoff | None":
    from ..errors import warn
    from ..job.setup import resolve
    from ..libraries.openmp import families_here
    from .seat import settle

    setup = resolve({})
    for warning in setup.plan.warnings if setup.plan.rank in (None, 0) else ():
        warn(warning)
    settle(setup, os.environ, families_here())
    return read_handoff(os.environ)


def leave_parents_cpu(handoff: Handoff) -> None:
    """A child of a bound thread starts on that thread's one CPU. Tell that from `taskset`."""
    cpus = handoff.seat.training
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == 1 < len(cpus):
        from ..libraries.openmp import binding_runtimes
        from ..system.masks import pin_self

        if binding_runtimes(os.getppid()):
            pin_self(cpus)


def install_guards(handoff: Handoff) -> None:
    """Install the guards, once. Each reads the plan when it acts, so an undone plan stops it."""
    if not any(hasattr(finder, "patches_for_cpuenv") for finder in sys.meta_path):
        sys.meta_path.insert(0, Patcher())
        if hasattr(os, "sched_setaffinity"):
            os.register_at_fork(
                before=lambda: fork_guard().before(),
                after_in_parent=lambda: fork_guard().in_parent(),
                after_in_child=lambda: fork_guard().in_child(),
            )
    if kmp.binds_for_us(os.environ, handoff.binding) and may_load_a_binding_runtime():
        from .programs import guard_programs

        guard_programs(handoff)


def fork_guard() -> "Any":
    from .forks import GUARD

    return GUARD


def may_load_a_binding_runtime() -> bool:
    """A quick look for Intel's or LLVM's runtime. Most jobs have neither."""
    if "omp" in os.environ.get("LD_PRELOAD", ""):
        return True
    folders = {f"{sys.prefix}/lib", f"{sys.base_prefix}/lib"}
    folders.update(filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    names = "libiomp5.so", "libomp.so", "libomp.so.5"
    return any(os.access(f"{folder}/{name}", os.F_OK) for folder in folders for name in names)


class Patcher:
    """A finder that finds nothing itself, but patches a library's module once that has loaded."""

    patches_for_cpuenv = True  # the hook's copy of this class is another class

    def __init__(self) -> None:
        self.libraries = {name: library for library in LIBRARIES for name in library.patches}
        for name in self.libraries.keys() & sys.modules.keys():
            self.patch(name, sys.modules[name])

    def patch(self, name: str, module: "ModuleType") -> None:
        from . import workers

        self.libraries[name].function(self.libraries[name].patches[name])(module, workers)

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in self.libraries:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        loader: Any = spec and spec.loader
        if getattr(loader, "name", None) == name:  # a loader that serves only this module
            execute = loader.exec_module

            def execute_and_patch(module: "ModuleType") -> None:
                execute(module)
                self.patch(name, module)

            loader.exec_module = execute_and_patch
        return spec
