"""What the job has chosen for itself, which cpuenv then leaves alone.

Part of the start-up hook: see boot.py for why it imports so little at first.
"""

import _thread
import os
import sys

from ..hints import TYPE_CHECKING, Any, Changes, Iterable, Mapping, Patch
from ..libraries.patching import around
from ..policy.handoff import OPENMP, VARIABLE, Handoff, read_handoff

if TYPE_CHECKING:
    from ..libraries.library import Pool

ALLOCATOR_SETTINGS = (
    "MALLOC_TRIM_THRESHOLD_",
    "MALLOC_MMAP_THRESHOLD_",
    "NUMPY_MADVISE_HUGEPAGE",
    "THP_MEM_ALLOC_ENABLE",
)
USUAL_CEILING = 64  # of OpenBLAS's wheels and of numexpr


class Overrides:
    def __init__(self) -> None:
        # By variable or by pool's key. It is the job's for as long as it keeps that value.
        self.chosen: dict[str, object] = {}
        self.has_news = self.is_restoring = self.is_worker = self.is_watching = False
        # The sizes at which we left the pools: those of the process, and those of each thread.
        self.our_sizes: dict[str, int] = {}
        self.thread: Any = _thread._local()

    def choose(self, name: str, count: int) -> None:
        """The job has given a library a count that no pool's size shows."""
        self.chosen[name] = count

    def forget(self, pools: "Iterable[Pool]") -> None:
        """Take all that the job has set so far for ours."""
        self.chosen = {}
        self.note_our_sizes(pools)

    def has(self, *names: str) -> bool:
        """Whether the job has chosen the count of one of these variables or libraries."""
        return any(key.partition(":")[0] in names for key in list(self.chosen))

    def watch_environment(self) -> None:
        """Only note what the job writes. Writing anything in turn could upset its own loop."""

        def note(environ: "Any", name: object, *value: object) -> "Patch":
            if name == VARIABLE:  # the job is putting back all the variables that it has saved
                self.chosen = {key: v for key, v in self.chosen.items() if key not in environ}
                self.is_restoring = self.has_news = True
            elif isinstance(name, str) and (name.endswith("THREADS") or name in ALLOCATOR_SETTINGS):
                # Only here does it show that the job has chosen a value that we had given.
                # A trainer that does so with OpenMP's count has merely copied it.
                is_copy = self.is_restoring or (name == OPENMP and not self.is_worker)
                is_new = name not in environ and name != OPENMP and value != (environ.get(OPENMP),)
                if value and (value[0] == environ.get(name) or is_new) and not is_copy:
                    self.chosen[name] = value[0]
                yield None
                self.has_news = True

        self.is_watching = True
        for method in "__setitem__", "__delitem__":
            around(type(os.environ), method)(note)

    def write(self, changes: "Changes") -> "Changes":
        """Make changes of our own, which are no choices. Return the ones that undo them."""
        if not changes:
            return {}
        from ..policy.variables import change

        if "numba" in sys.modules:  # it raises at its next compile if one of its variables changes
            changes = {n: value for n, value in changes.items() if not n.startswith("NUMBA_")}
        earlier = dict(self.chosen), self.has_news, self.is_restoring
        undo = change(os.environ, changes)
        self.chosen, self.has_news, self.is_restoring = earlier
        return undo

    def settings(self, environ: "Mapping[str, str]" = os.environ) -> "dict[str, str]":
        """The job's own thread settings in its environment, or in one for a child."""
        from ..libraries.catalog import VARIABLES
        from ..policy.following import own_settings

        plan = read_handoff(environ)
        own = own_settings(environ, plan, VARIABLES, self.chosen) if plan else {}
        if environ is os.environ:
            pools = {key: v for key, v in self.chosen.items() if key not in VARIABLES.counts}
            self.chosen = {**pools, **own}
        return own

    def changes_for(
        self,
        environ: "Mapping[str, str]",
        plan: "Handoff | None" = None,
        also: "Mapping[str, int] | None" = None,
    ) -> "Changes":
        """What puts `plan`, or else its own plan, into `environ` around the job's settings."""
        from ..libraries.catalog import VARIABLES
        from ..policy.following import allocator_changes, count_changes

        if not (earlier := read_handoff(environ)):  # the job wants it clean
            return {}
        own = self.settings(environ)
        counts = count_changes(environ, plan or earlier, VARIABLES, own, also or {})
        return {**counts, **allocator_changes(environ)}

    def sizes_of(self, pool: "Pool") -> "dict[str, int]":
        from ..libraries.library import PER_THREAD

        return vars(self.thread) if pool.scope == PER_THREAD else self.our_sizes

    def note_our_sizes(self, pools: "Iterable[Pool]") -> None:
        for pool in pools:
            self.sizes_of(pool)[pool.key] = pool.read()

    def look_at_sizes(self, pools: "Iterable[Pool]", budget: int) -> None:
        """A pool is the job's if it has another size than we left it at, or than it loaded with."""
        for pool in pools:
            size, ours = pool.read(), self.sizes_of(pool).get(pool.key)
            if ours is None and str(size) != self.settings().get(OPENMP):
                mask = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
                ceilings = pool.most, USUAL_CEILING, len(mask) or os.cpu_count() or 1
                ours = size if size in (min(budget, most) for most in ceilings) else None
            if size != ours:
                self.chosen[pool.key] = size
            elif self.chosen.get(pool.key) != size:
                self.chosen.pop(pool.key, None)
