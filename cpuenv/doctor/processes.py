"""Read the facts about a process that are not counters."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from ..job.ranks import find_launch
from ..libraries import openmp
from ..libraries.catalog import COUNT_VARIABLES, VARIABLES
from ..policy import kmp
from ..policy.allocator import other_allocator
from ..policy.handoff import read_handoff
from ..policy.variables import BINDING_VARIABLES
from ..policy.waiting import VARIABLES as WAIT_VARIABLES
from ..system import procfs
from .counters import named_numbers
from .samples import Process

# The only variables that a report may show. Whole names, since a prefix could match a secret.
SHOWN = {
    *COUNT_VARIABLES,
    *BINDING_VARIABLES,
    *VARIABLES.overriding,
    *WAIT_VARIABLES,
    *(kmp.VARIABLE, "OMP_DYNAMIC", "MKL_DYNAMIC", "OMP_THREAD_LIMIT", "NUMEXPR_MAX_THREADS"),
    *("GLIBC_TUNABLES", "MALLOC_CONF", "MALLOC_ARENA_MAX", "THP_MEM_ALLOC_ENABLE"),
    *("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"),
}
GPU_DEVICE = re.compile(r"/dev/(nvidia\d|nvidia-uvm|kfd|dri/renderD|accel|dxg)")


def shown_settings(environ: Mapping[str, str]) -> dict[str, str]:
    settings = {name: environ[name] for name in sorted(SHOWN.intersection(environ))}
    if allocator := other_allocator(openmp.preloads(environ)):
        settings["LD_PRELOAD"] = allocator
    return settings


def holds_gpu(pid: int) -> bool:
    for descriptor in procfs.numbered(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            if GPU_DEVICE.match(os.readlink(f"/proc/{pid}/fd/{descriptor}")):
                return True
    return False


def memory_by_node(pid: int) -> dict[int, int]:
    """Count anonymous memory only: libraries lie wherever they were first read."""
    sizes: Counter[int] = Counter()
    for line in procfs.read(pid, "numa_maps").splitlines():
        if b" anon=" in line and (page := re.search(rb"kernelpagesize_kB=(\d+)", line)):
            for node, pages in re.findall(rb" N(\d+)=(\d+)", line):
                sizes[int(node)] += int(pages) * int(page[1]) << 10
    return dict(sizes)


def known_environment(pid: int) -> dict[str, str] | None:
    """None if it is off limits, or if the process has written over it, as setproctitle does."""
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            raw = file.read()
    except OSError:
        return None
    return None if b"\0\0" in raw or (raw and b"=" not in raw) else procfs.environment_at_exec(pid)


def command_of(pid: int) -> tuple[str, ...]:
    return tuple(os.fsdecode(procfs.read(pid, "cmdline")).removesuffix("\0").split("\0"))


def cpuenvs_arguments(words: Sequence[str]) -> Sequence[str] | None:
    """Return what follows `cpuenv`, if that is the program which these words run."""
    names = list(map(os.path.basename, words[:3]))
    if names and names[0].startswith("python"):
        start = 3 if names[1:] == ["-m", "cpuenv"] else 2 if names[1:2] == ["cpuenv"] else 0
        return words[start:] if start else None
    return words[1:] if names[:1] == ["cpuenv"] else None


def shared_dirty_bytes(pid: int) -> int | None:
    kibibytes = named_numbers(procfs.read(pid, "smaps_rollup")).get(b"Shared_Dirty")
    return None if kibibytes is None else kibibytes << 10


def read_process(pid: int, parent: int, with_libraries: bool, with_nodes: bool) -> Process | None:
    """Return None for one that has ended, so that what was read earlier stands."""
    environ = known_environment(pid)
    libraries = procfs.loaded_libraries(pid) if with_libraries else []
    launch, handoff = find_launch(environ or {}), read_handoff(environ or {})
    details = holds_gpu(pid), memory_by_node(pid) if with_nodes else {}
    if (command := command_of(pid)) == ("",):
        return None
    return Process(
        pid=pid,
        parent=parent,
        name=procfs.name_of(pid),
        command=command,
        settings=None if environ is None else shown_settings(environ),
        rank=launch.rank if launch else None,
        is_worker=procfs.is_fork(pid) or "--multiprocessing-fork" in command,
        runtimes=openmp.runtimes_among(libraries),
        holds_gpu=details[0],
        options=handoff.options if handoff and handoff.base else None,
        is_retitled=command[-2:] == ("", "") or (" " in command[0] and "/" not in command[0]),
        memory_by_node=details[1],
        files=procfs.open_files(pid),
    )
