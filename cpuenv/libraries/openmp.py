"""The OpenMP runtimes: which are loaded or within reach, and how to undo their binding."""

from __future__ import annotations

import os
import sys

from ..errors import attempt, tolerate
from ..hints import Iterable, Mapping
from ..policy import kmp
from ..policy.variables import BINDING_VARIABLES
from ..system import procfs

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ctypes

FAMILIES = {"libgomp": "GNU", "libiomp": "Intel", "libomp": "LLVM"}


def family(path: str) -> str | None:
    # conda-forge installs LLVM's runtime under all three names, as links.
    stem = os.path.basename(os.path.realpath(path) if "/" in path else path)
    return FAMILIES.get(stem.replace("-", ".").partition(".")[0].rstrip("0123456789"))


def runtimes_among(libraries: Iterable[str]) -> dict[str, str]:
    """Map each OpenMP runtime's path to its family."""
    return {path: name for path in libraries if "omp" in path and (name := family(path))}


def binding_runtimes(process: int | str = "self") -> list[str]:
    """Return the loaded runtimes that can bind threads."""
    runtimes = runtimes_among(procfs.loaded_libraries(process))
    return [path for path, name in runtimes.items() if name != "GNU"]


def gnu_runtimes() -> list[str]:
    runtimes = runtimes_among(procfs.loaded_libraries())
    return [path for path, name in runtimes.items() if name == "GNU"]


def clashing(runtimes: Mapping[str, str]) -> list[str]:
    """Intel's and LLVM's runtimes abort if a second one starts, and any call may start one."""
    paths = [path for path, name in runtimes.items() if name != "GNU"]
    return paths if len(paths) > 1 else []


def preloads(environ: Mapping[str, str]) -> list[str]:
    return environ.get("LD_PRELOAD", "").replace(":", " ").split()


def families_in_reach(
    environ: Mapping[str, str], prefixes: list[str], needed: list[str]
) -> set[str]:
    """Guess which runtimes a program may use, from its libraries and those installed beside it."""
    certain = set(runtimes_among([*preloads(environ), *needed]).values()) - {"GNU"}
    if certain:
        return certain
    folders = [f"{prefix}/lib" for prefix in prefixes if prefix != "/usr"]
    folders += filter(None, environ.get("LD_LIBRARY_PATH", "").split(":"))
    names = ("libiomp5.so", "libomp.so", "libomp.so.5")
    paths = (f"{folder}/{name}" for folder in folders for name in names)
    return set(runtimes_among(filter(os.path.exists, paths)).values())


def open_loaded(path: str) -> ctypes.CDLL:
    import ctypes

    return ctypes.CDLL(path, mode=os.RTLD_NOLOAD)


def needs_openmp(path: str) -> bool:
    """Whether a loaded library, or one that it needs, is an OpenMP runtime."""
    with attempt(Exception):  # such as a Python without ctypes
        return hasattr(open_loaded(path), "GOMP_barrier")
    return False


def has_started() -> bool:
    """Whether a loaded runtime of Intel's or LLVM's has probably read the mask already."""
    mark = f"__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}"
    return os.path.exists(f"/dev/shm/{mark}") or "torch" in sys.modules


def run_empty_team(path: str, threads: int) -> None:
    """Make a runtime start its workers. It keeps them for later teams."""
    import ctypes

    with tolerate(Exception):
        open_loaded(path).GOMP_parallel(ctypes.CDLL(None).getpid, None, threads, 0)


def binding_in_force(environ: Mapping[str, str], runtimes: Mapping[str, str]) -> str | None:
    """Name the variable, if any, under which a loaded runtime narrows the main thread."""
    for name in BINDING_VARIABLES:
        if runtimes and environ.get(name, "").strip().lower() not in ("", "false"):
            return name
    return kmp.VARIABLE if kmp.binds(environ) and set(runtimes.values()) - {"GNU"} else None


def place_cpus(paths: Iterable[str]) -> set[int]:
    """Return the CPUs of the runtimes' places: the mask as it was when they started."""
    import ctypes

    cpus: set[int] = set()
    for path in paths:
        try:
            runtime = open_loaded(path)
            for place in range(runtime.omp_get_num_places()):
                ids = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
                runtime.omp_get_place_proc_ids(place, ids)
                cpus.update(ids)
        except (OSError, AttributeError):
            continue
    return cpus
