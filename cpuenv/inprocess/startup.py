"""What the start-up hook does in each Python process of a job, and the guards that it leaves.

Each import costs about a tenth of the hook's 3 ms. So this module and those that it imports load
nothing else on the usual paths, not even __future__: hence their quoted annotations.
"""

import os
import sys

from ..libraries.catalog import DIAGNOSIS, LIBRARIES, STEPS
from ..policy import kmp
from ..policy.handoff import (
    DIAGNOSING,
    EXPORT,
    RATE_FILE,
    REPORTS,
    VARIABLE,
    Handoff,
    Seat,
    gpus_mark,
    hook_is_on,
    place_mark,
    read_handoff,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    from ..libraries.catalog import Library
    from ..policy.handoff import Launch


# Besides the counts, whose names end in THREADS.
ALLOCATOR_CHOICES = (
    "MALLOC_TRIM_THRESHOLD_",
    "MALLOC_MMAP_THRESHOLD_",
    "NUMPY_MADVISE_HUGEPAGE",
    "THP_MEM_ALLOC_ENABLE",
)
READ_THE_MASK = ("numpy", "torch")


def start() -> None:
    place_this_process()
    if REPORTS in os.environ:
        install_patches(STEPS + DIAGNOSIS * (DIAGNOSING in os.environ))
        load("reporting").start()


def place_this_process() -> None:
    handoff = read_handoff(os.environ)
    if handoff is None or handoff.maker == EXPORT or not hook_is_on(os.environ):
        return
    mask = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else handoff.base
    place = place_mark(os.environ, os.uname().nodename if hasattr(os, "uname") else "")
    launch, is_foreign = new_launch(handoff), handoff.is_foreign(place, mask)
    if is_foreign or launch:
        if is_foreign or not (launch and take_ready_seat(handoff, launch, mask)):
            load("replan").plan_anew()
    elif not handoff.made_mask(mask) or handoff.owner != os.getpid():
        if mask == handoff.tuned:
            os.sched_setaffinity(0, handoff.seat.training)
        if kmp.stop_ours(os.environ, handoff.binding):
            leave_parents_cpu(handoff)
        fit_mask()
    if handoff := read_handoff(os.environ):
        is_led = os.environ.get("OMP_NUM_THREADS") != handoff.led
        if is_led or any(name in os.environ for name in ALLOCATOR_CHOICES):
            load("choices").follow()
        install_guards(handoff)


def load(name: str) -> "Any":
    return __import__(name, globals(), fromlist=["*"], level=1)


def safely(what: str, action: "Callable[[], object]") -> None:
    """No failure of ours may reach the job, not even if cpuenv is uninstalled meanwhile."""
    try:
        action()
    except Exception as error:
        told = vars(sys).setdefault("_cpuenv_told", set())
        if what not in told:
            told.add(what)
            try:
                os.write(2, f"cpuenv: warning: cannot {what} ({error!r})\n".encode())
            except OSError:
                pass


def fit_mask() -> None:
    handoff = read_handoff(os.environ)
    if handoff and hasattr(os, "sched_getaffinity"):
        mask = sorted(os.sched_getaffinity(0))
        if not handoff.made_mask(mask) and not (len(mask) == 1 and is_bound_by_openmp()):
            load("choices").fit_mask()


def is_bound_by_openmp() -> bool:
    from ..libraries.openmp import binding_runtimes

    return kmp.binds(os.environ) and bool(binding_runtimes())


def new_launch(handoff: Handoff) -> "Launch | None":
    names = " ".join(os.environ)
    if "RANK" not in names and "LOCALID" not in names and "LOCAL_ID" not in names:
        return None
    from ..job.ranks import find_launch

    launch = find_launch(os.environ)
    return None if launch is None or launch.is_placed_by(handoff) else launch


def take_ready_seat(handoff: Handoff, launch: "Launch", mask: "list[int]") -> bool:
    """Take the seat that the parent worked out, if the parent's plan still holds."""
    if not (
        launch.size in (None, len(handoff.seats))
        and launch.rank < len(handoff.seats)
        and handoff.gpus == gpus_mark(os.environ)
        and handoff.made_mask(mask)
    ):
        return False
    try:
        seat = Seat(handoff.seats[launch.rank])
        os.sched_setaffinity(0, seat.training)  # no other thread exists yet
    except (OSError, ValueError):
        return False
    if seat.node not in (None, handoff.seat.node):
        from ..system.memory import prefer_node

        prefer_node(seat.node, may_replace=False)
    own = {"-rank": launch.rank, "owner": os.getpid(), "seat": seat.text, "launch": launch.mark}
    os.environ[VARIABLE] = handoff.changed(**own, seats="").encode()
    if os.environ.get(kmp.VARIABLE) == kmp.OFF:
        kmp.replace(os.environ, handoff.binding)
    return True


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
    install_patches()
    if handoff.adapts or RATE_FILE in os.environ:
        install_patches(STEPS)
    if handoff.adapts:
        load("adapt").start()
    if not hasattr(sys, "_cpuenv_guards"):  # on `sys`, for the hook's copy of cpuenv to see
        vars(sys)["_cpuenv_guards"] = True
        watch_variables()
        if hasattr(os, "sched_setaffinity"):
            os.register_at_fork(
                before=fork_step("before"),
                after_in_parent=fork_step("in_parent"),
                after_in_child=fork_step("in_child"),
            )
    if kmp.binds_for_us(os.environ, handoff.binding) and may_load_a_binding_runtime():
        from .programs import guard_programs

        guard_programs(handoff)


def install_patches(libraries: "Iterable[Library]" = LIBRARIES) -> None:
    if hook_is_on(os.environ):
        patcher = vars(sys).setdefault("_cpuenv_patcher", Patcher())
        if patcher not in sys.meta_path:
            sys.meta_path.insert(0, patcher)
        patcher.add(libraries)


def fork_step(name: str) -> "Callable[[], None]":
    return lambda: safely("guard a fork", lambda: getattr(load("forks").GUARD, name)())


def watch_variables() -> None:
    def watching(original: "Callable[..., None]") -> "Callable[..., None]":
        def method(environ: object, name: object, *value: object) -> None:
            original(environ, name, *value)
            if isinstance(name, str) and (name.endswith("THREADS") or name in ALLOCATOR_CHOICES):
                safely("follow the job's settings", lambda: load("choices").follow(name))

        return method

    for name in "__setitem__", "__delitem__":
        setattr(type(os.environ), name, watching(getattr(type(os.environ), name)))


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

    def __init__(self) -> None:
        self.libraries: dict[str, Library] = {}
        self.searching: set[str] = set()

    def add(self, libraries: "Iterable[Library]") -> None:
        self.libraries.update({name: library for library in libraries for name in library.patches})
        for name in filter(sys.modules.get, self.libraries):
            self.patch(name, sys.modules[name])

    def patch(self, name: str, module: "ModuleType") -> None:
        library = self.libraries[name]
        if "_cpuenv_patched" not in vars(module):  # another finder may ask twice
            vars(module)["_cpuenv_patched"] = True
            safely(
                f"patch this version of {library.name}",
                lambda: library.function(library.patches[name])(module, load("host")),
            )

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name in READ_THE_MASK:
            safely("follow the job's mask", fit_mask)
        if name not in self.libraries or name in self.searching:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        self.searching.add(name)  # other finders of this kind ask all finders in turn, as we do
        try:
            spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        finally:
            self.searching.discard(name)
        loader: Any = spec and spec.loader
        if getattr(loader, "name", None) == name:  # a loader that serves only this module
            execute = loader.exec_module

            def execute_and_patch(module: "ModuleType") -> None:
                execute(module)
                self.patch(name, module)

            loader.exec_module = execute_and_patch
        return spec
