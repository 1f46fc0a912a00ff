"""Choose allocator settings. By default glibc hands large tensors back to the kernel, and the job
faults them in again at every step. docs/performance.md has the measurements behind the values.
"""

from __future__ import annotations

from ..hints import Mapping
from ..record import Record
from .notes import SURPRISE, WARNING, Notes

ADDED = "_CPUENV_MALLOC"  # what cpuenv put in the two lists below, so that it can take it out
TUNABLES, PRELOAD = "GLIBC_TUNABLES", "LD_PRELOAD"
TORCH_HUGE_PAGES = "THP_MEM_ALLOC_ENABLE"
ALLOCATOR_NAMES = ("malloc", "libasan", "libtsan", "liblsan", "libhoard", "libscudo")
# Never `mxfast`: without fast bins, a library that reads a small block after freeing it crashes.
# Nor `tcache_count`: a lower one slows tiny operations, or fragments some jobs' heaps more.
GLIBC_SETTINGS = {
    "mmap_threshold": 32 << 20,  # more fragments the heap, and glibc before 2.35 rejects it
    "trim_threshold": 1 << 30,
    # Python asks glibc only for larger blocks, so its growing lists stay out of the thread cache.
    "tcache_max": 512,
}
OLD_VARIABLES = {
    "mmap_threshold": "MALLOC_MMAP_THRESHOLD_",
    "trim_threshold": "MALLOC_TRIM_THRESHOLD_",
}
FIRST_WITH_TUNABLES, FIRST_WITH_HUGETLB = (2, 26), (2, 35)
# With any finite decay, jemalloc 5.3.0 purges blocks over 8 MiB at once, whatever the threshold.
JEMALLOC_SETTINGS = "oversize_threshold:0,dirty_decay_ms:-1"


class Software(Record):
    """What the command runs on. The defaults stand for a machine that cannot be asked."""

    glibc: tuple[int, ...] | None = FIRST_WITH_HUGETLB
    huge_pages_on_request: bool = True
    libraries: dict[str, str] = {}  # noqa: RUF012
    """The path of each allocator that can be preloaded."""
    obstacles: dict[str, str] = {}  # noqa: RUF012
    """Why each of the others that are installed cannot."""
    linked_allocator: str | None = None
    is_running: bool = False


def entries(environ: Mapping[str, str], name: str) -> list[str]:
    return environ.get(name, "").replace(":", " ").split()


def users_own(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the environment without what an earlier cpuenv added for the allocator."""
    own, added = dict(environ), entries(environ, ADDED)
    if added:
        for name in TUNABLES, PRELOAD:
            own[name] = ":".join(entry for entry in entries(environ, name) if entry not in added)
        for name in (TUNABLES, PRELOAD, ADDED, *added):
            if name not in (TUNABLES, PRELOAD) or not own[name]:
                own.pop(name, None)
    return own


def other_allocator(libraries: list[str]) -> str | None:
    names = (path.rpartition("/")[2] for path in libraries)
    return next(
        (
            name
            for name in names
            if name.startswith("lib") and any(part in name for part in ALLOCATOR_NAMES)
        ),
        None,
    )


def refuses_huge_pages(environ: Mapping[str, str]) -> bool:
    return "0" in (environ.get(n, "").strip() for n in ("NUMPY_MADVISE_HUGEPAGE", TORCH_HUGE_PAGES))


def glibc_settings(own: Mapping[str, str]) -> dict[str, int]:
    """Return our settings, less those that the user has made."""
    taken = {
        entry.partition("=")[0].replace("glibc.malloc.", "") for entry in entries(own, TUNABLES)
    }
    taken |= {setting for setting, variable in OLD_VARIABLES.items() if variable in own}
    return {name: value for name, value in GLIBC_SETTINGS.items() if name not in taken}


def tune_glibc(software: Software, own: Mapping[str, str]) -> dict[str, str]:
    settings, version = glibc_settings(own), software.glibc or ()
    env = {}
    if software.huge_pages_on_request and not refuses_huge_pages(own):
        if version >= FIRST_WITH_HUGETLB and "glibc.malloc.hugetlb" not in own.get(TUNABLES, ""):
            settings["hugetlb"] = 1
        if (version < FIRST_WITH_HUGETLB or software.is_running) and TORCH_HUGE_PAGES not in own:
            env[TORCH_HUGE_PAGES] = "1"
    if version < FIRST_WITH_TUNABLES:
        env.update(
            {OLD_VARIABLES[name]: str(settings[name]) for name in OLD_VARIABLES if name in settings}
        )
        return {**env, ADDED: ":".join(env)}
    tunables = [f"glibc.malloc.{name}={value}" for name, value in settings.items()]
    return {
        **env,
        TUNABLES: ":".join(entries(own, TUNABLES) + tunables),
        ADDED: ":".join([*env, *tunables]),
    }


def preload(name: str, path: str, own: Mapping[str, str]) -> dict[str, str]:
    env = (
        {"MALLOC_CONF": JEMALLOC_SETTINGS}
        if name == "jemalloc" and "MALLOC_CONF" not in own
        else {}
    )
    return {**env, PRELOAD: ":".join([*entries(own, PRELOAD), path]), ADDED: ":".join([*env, path])}


def choose(wish: str, software: Software, own: Mapping[str, str], notes: Notes) -> dict[str, str]:
    def tell(choice: str) -> None:
        notes.add(f"allocator: {choice}")

    if wish == "system":
        return {}
    if other := other_allocator(entries(own, PRELOAD)) or software.linked_allocator:
        kind = SURPRISE * (wish != "auto")
        notes.add(f"allocator: {other}, which the command already uses, is left as it is", kind)
        return {}
    if wish in software.libraries:
        tell(f"{wish} is preloaded, as asked")
        return preload(wish, software.libraries[wish], own)
    if wish not in ("auto", "glibc"):
        notes.add(
            f"{wish} is not used: {software.obstacles.get(wish, 'it is not installed')}", WARNING
        )
    if software.glibc is None:
        tell("left as it is, because the command does not use glibc")
        return {}
    tell("glibc is tuned to keep freed memory (--malloc system turns that off)")
    return tune_glibc(software, own)


def allocator_variables(
    wish: str, software: Software, environ: Mapping[str, str], notes: Notes
) -> tuple[dict[str, str], list[str]]:
    """Return the variables to set, and those to remove."""
    own = users_own(environ)
    ours_before = {name: environ[name] for name in environ if environ[name] != own.get(name)}
    loaded = other_allocator(entries(environ, ADDED)) if PRELOAD in ours_before else None
    if software.is_running and ours_before and (wish == "auto" or wish in (loaded or "glibc")):
        notes.add("allocator: as cpuenv set it earlier")
        return ours_before, []
    env = {name: own[name] for name in ours_before if name in own}
    env.update(choose(wish, software, own, notes))
    return env, [name for name in ours_before if name not in env]
