"""Find out which allocator settings a program can take."""

from __future__ import annotations

import os
import stat
import sys

from ..policy.allocator import PRELOAD, Software, other_allocator
from ..system import procfs
from ..topology.root import LiveRoot
from .program import Program

FILE_NAMES = {
    "tcmalloc": ("libtcmalloc_minimal.so.4", "libtcmalloc.so.4", "libtcmalloc.so"),
    "jemalloc": ("libjemalloc.so.2", "libjemalloc.so"),
}
SYSTEM_PREFIXES = ("/", "/usr")
# An environment's packages may need its own, newer, copies of these.
COMPILER_RUNTIMES = ("libstdc++.so.6", "libgcc_s.so.1")


def glibc_version() -> tuple[int, ...] | None:
    try:
        version = (os.confstr("CS_GNU_LIBC_VERSION") or "").split()[1]
        return tuple(map(int, version.split(".")[:2]))
    except (AttributeError, ValueError, OSError, IndexError):
        return None


def system_software() -> Software:
    mode = LiveRoot().text("sys/kernel/mm/transparent_hugepage/enabled") or ""
    return Software(
        glibc=glibc_version(),
        huge_pages_on_request="[madvise]" in mode,
        linked_allocator=other_allocator((LiveRoot().text("etc/ld.so.preload") or "").split()),
    )


def running_software() -> Software:
    # TBB's allocator is loaded for its own use, and leaves malloc alone.
    loaded = [path for path in procfs.loaded_libraries() if "libtbbmalloc." not in path]
    return system_software()._replace(
        is_running=True,
        linked_allocator=other_allocator(loaded),
        obstacles=dict.fromkeys(FILE_NAMES, "only `cpuenv run` can preload it"),
    )


def software_for(program: Program, wish: str) -> Software:
    software = system_software()
    if "musl" in program.binary.loader:
        software = software._replace(glibc=None)
    libraries, obstacles = {}, {}
    prefixes = [*program.prefixes, *filter(None, [os.environ.get("CONDA_PREFIX")])]
    prefixes = [prefix for prefix in prefixes if prefix not in SYSTEM_PREFIXES]
    for path in installed_copies(wish, prefixes) if wish in FILE_NAMES else ():
        obstacle = why_not(path, program, prefixes)
        if obstacle is None:
            libraries[wish] = path
            break
        obstacles[wish] = obstacle
    return software._replace(
        libraries=libraries,
        obstacles=obstacles,
        linked_allocator=software.linked_allocator or other_allocator(program.binary.needed),
    )


def installed_copies(name: str, prefixes: list[str]) -> list[str]:
    if sys.platform != "linux":
        return []
    folders = [f"{prefix}/lib" for prefix in prefixes]
    folders += filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    triplet = getattr(sys.implementation, "_multiarch", f"{os.uname().machine}-linux-gnu")
    folders += "/usr/local/lib", f"/usr/lib/{triplet}", "/usr/lib64", "/usr/lib"
    paths = (f"{folder}/{file}" for folder in folders for file in FILE_NAMES[name])
    return list(filter(os.path.isfile, paths))


def why_not(path: str, program: Program, prefixes: list[str]) -> str | None:
    from ..system.elf import read_binary

    library, binary = read_binary(path), program.binary
    if not binary.loader or os.stat(program.interpreter).st_mode & (stat.S_ISUID | stat.S_ISGID):
        return "nothing can be preloaded into this command"
    if library.kind != binary.kind or ("libc.so.6" in library.needed) == ("musl" in binary.loader):
        return f"{path} was built for another system than the command"
    if not any(path.startswith(f"{prefix}/lib/") for prefix in prefixes):
        for own in (f"{prefix}/lib/{name}" for prefix in prefixes for name in COMPILER_RUNTIMES):
            if os.path.basename(own) in library.needed and os.path.exists(own):
                return f"it would displace {own}; install it in that environment"
    if " " in path or ":" in path or not loads(path, program):
        return f"{path} does not load into the command"
    return None


def loads(path: str, program: Program) -> bool:
    """Ask the command's own loader, which lists the libraries without running anything."""
    loader, (reading, writing) = program.binary.loader, os.pipe()
    with open(reading, "rb") as output:
        try:
            pid = os.posix_spawn(
                loader,
                [loader, "--list", os.path.realpath(program.interpreter)],
                {**os.environ, PRELOAD: path},
                file_actions=[(os.POSIX_SPAWN_DUP2, writing, stream) for stream in (1, 2)],
            )
        except (OSError, ValueError):
            return False
        finally:
            os.close(writing)
        listing = output.read()
    try:
        failed = os.waitpid(pid, 0)[1] != 0
    except ChildProcessError:  # SIGCHLD is ignored
        failed = not listing
    return not failed and b"not found" not in listing and b"ERROR" not in listing
