"""The base of the classes in this folder, each of which holds all that is known of one library."""

from __future__ import annotations

import os
import sys

from ..errors import tolerate, warn_once
from ..hints import TYPE_CHECKING, Any, Callable, Collection, Patch
from ..record import Record
from .patching import REPORTING, RUNNING, around

if TYPE_CHECKING:
    from ..policy.process import ChildRole
    from .host import Host

# Whom a pool's count belongs to.
PER_THREAD = "thread"  # each thread that calls it has a count, and workers, of its own
PROCESS = "process"  # the process has one count, which each calling thread gets
SHARED = "shared"  # all of a process's threads take turns at one set of workers


class Pool(Record):
    name: str
    key: str
    """The name, and the file of a native library, of which several copies may be loaded."""
    read: Callable[[], int]
    write: Callable[[int], object]
    scope: str
    uses_openmp: bool
    most: int = sys.maxsize
    has_started: Callable[[], bool] | None = None


def patches(
    *modules: str, needs: str, purpose: str = RUNNING, since: tuple[int, ...] = ()
) -> Callable[[Any], Any]:
    """Mark a method to be called with each of these modules, once that has loaded.

    `needs` names what it uses of the module: `Class.method`, `either|or`, and `.attribute` for one
    that only instances have. Versions before `since` do not need the patch.
    """

    def mark(method: Any) -> Any:
        method.modules, method.purpose, method.since = modules, purpose, since
        method.needs = needs.split()
        return method

    return mark


class Library:
    name = ""  # of its pool, and for CPUENV_SKIP
    module = ""  # the one that holds its pool, if that is written in Python
    oldest: tuple[int, ...] = ()  # the first version that its patches fit
    counts_the_mask = False  # as it loads, but for our variables
    functions: tuple[str, ...] = ()  # its pool's getter and setter, and any ceiling
    scope = SHARED
    uses_openmp = False
    # Its variables, by when a plan sets them:
    always: tuple[str, ...] = ()
    by_mask: tuple[str, ...] = ()  # it ignores OpenMP's count, and would count the mask
    by_host: tuple[str, ...] = ()  # it would ignore the mask too
    unpinned: tuple[str, ...] = ()  # on systems where cpuenv cannot pin
    outranking: tuple[str, ...] = ()  # needless, but an inherited one must be rewritten
    overriding: tuple[str, ...] = ()  # not a plain count, so an inherited one is removed
    # Those of `by_mask` that do not follow a task's share:
    fixed: tuple[str, ...] = ()  # its pool keeps the size that it starts with
    ceilings: tuple[str, ...] = ()  # its pool can shrink, but never grow past this
    by_module: dict[str, list[Any]]

    def __init_subclass__(cls) -> None:
        cls.by_module = {cls.module: [cls.report_resizing]} if cls.module and cls.functions else {}
        for method in (each for kind in cls.__mro__ for each in vars(kind).values()):
            for module in getattr(method, "modules", ()):
                cls.by_module.setdefault(module, []).append(method)

    def __init__(self, runtime: Host) -> None:
        self.runtime = runtime
        self.failures: dict[str, str] = {}  # by module
        self.found: dict[str, bool] = {}  # whether each module exists

    @classmethod
    def pools(cls, paths: Collection[str]) -> list[Pool]:
        """Its loaded pools. `paths` are the process's native libraries."""
        module = sys.modules.get(cls.module) if cls.functions else None
        return [cls.pool_in(module)] if module else []

    @classmethod
    def pool_in(cls, module: Any) -> Pool:
        read, write, *most = (getattr(module, name) for name in cls.functions)
        while hasattr(write, "__wrapped__"):  # past the patches that see the job's calls
            write = write.__wrapped__
        facts: dict[str, Any] = {"scope": cls.scope, "uses_openmp": cls.uses_openmp}
        most.append(sys.maxsize)
        return Pool(name=cls.name, key=cls.name, read=read, write=write, most=min(most), **facts)

    def role_of(self, process: Any) -> ChildRole | None:
        """The role of a multiprocessing.Process that is to run one of this library's functions."""
        return None

    def patch(self, name: str, module: Any, purposes: Collection[str]) -> None:
        for method in self.by_module.get(name, ()):
            self.failures[name], earlier = "failed", self.failures.get(name)
            with tolerate(Exception, f"cannot patch this version of {self.name}"):
                if self.is_due(name, method, purposes):
                    if missing := [need for need in method.needs if not has(module, need)]:
                        raise LookupError(f"{name} has no {missing[0]}")
                    method(self, module)
                self.failures[name] = earlier or ""

    def is_due(self, name: str, method: Any, purposes: Collection[str]) -> bool:
        """Whether the patch is wanted, and is for the installed version."""
        if method.purpose not in purposes:
            return False
        version = version_of(name.partition(".")[0]) if self.oldest else ()
        if version and version < self.oldest:
            warn_once(
                f"{self.name} before {'.'.join(map(str, self.oldest))} gets only the variables"
            )
            return False
        return not version or version >= method.since

    def problems(self, package: str, purposes: Collection[str]) -> list[str]:
        """Name the package's modules whose patch has failed, or that are not where they were."""
        names = [name for name in self.by_module if name.startswith(f"{package}.")]
        loaded = sys.modules.get(package)
        for name in names if hasattr(loaded, "__path__") else ():
            if name not in self.found and any(m.purpose in purposes for m in self.by_module[name]):
                self.found[name] = name in sys.modules or has_file(loaded, name)
        problems = [
            f"the patch of {name} has failed" for name in self.failures if self.failures[name]
        ]
        for name in (name for name, exists in self.found.items() if not exists):
            if any(self.is_due(name, method, purposes) for method in self.by_module[name]):
                problems.append(f"{name} is not patched: this version of {self.name} lacks it")
        return problems

    @patches(needs="", purpose=REPORTING)
    def report_resizing(self, module: Any) -> None:
        @around(module, self.functions[1])
        def resize(*_: Any, **__: Any) -> Patch:
            yield None
            self.runtime.report()


def has(module: Any, need: str) -> bool:
    """What only instances have cannot be checked here. The tests look for it in the source."""

    def resolves(path: str) -> bool:
        thing = module
        for name in path.split("."):
            thing = getattr(thing, name, None)
        return thing is not None

    return need.startswith(".") or any(map(resolves, need.split("|")))


def has_file(package: Any, module: str) -> bool:
    """Asking importlib would import the packages in between."""
    paths = [os.path.join(folder, *module.split(".")[1:]) for folder in package.__path__]
    is_on_disk = all(map(os.path.isdir, package.__path__))  # a frozen or zipped one is not
    return not is_on_disk or any(
        os.path.exists(p + end) for p in paths for end in ("", ".py", ".pyc")
    )


def version_of(package: str) -> tuple[int, ...]:
    """Empty if unknown. The package may be half loaded, and importlib.metadata is slow to load."""
    facts = vars(sys.modules[package])
    text = facts.get("__version__")
    if not isinstance(text, str):
        folder = os.path.dirname(os.path.dirname(facts.get("__file__") or ""))
        names = (name.lower().split("-") for name in (os.listdir(folder) if folder else ()))
        text = next((name[1] for name in names if name[0] == package and name[2:]), "")
    parts = text.split(".")[:2]
    return tuple(map(int, parts)) if all(map(str.isdecimal, parts)) else ()
