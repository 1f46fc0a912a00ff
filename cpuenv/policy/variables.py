"""The variables that make every thread pool use the planned count."""

from __future__ import annotations

from ..text import whole_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from ..topology.machine import Machine
    from .plan import Notes

NO_BINDING = "none"  # not "disabled", with which Intel's runtime aborts in forked children
ALWAYS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
# These pools ignore OMP_NUM_THREADS, and size themselves by the mask.
SIZED_BY_MASK = (
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "TF_NUM_INTRAOP_THREADS",
    "PJRT_NPROC",
)
# Without a count, onnxruntime pins its workers itself, outside the mask.
ONNX_RUNTIME = "ORT_INTRA_OP_NUM_THREADS"
# Needless, but they outrank OMP_NUM_THREADS, so an inherited one is rewritten.
STRONGER = (
    "OPENBLAS_NUM_THREADS",
    "OPENBLAS_DEFAULT_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
COUNT_VARIABLES = (*ALWAYS, *SIZED_BY_MASK, ONNX_RUNTIME, *STRONGER)
OVERRIDING = ("MKL_DOMAIN_NUM_THREADS", *(f"BLIS_{n}_NT" for n in ("JC", "PC", "IC", "JR", "IR")))
BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")
NUMEXPR_CEILING = 64  # above its ceiling, numexpr prints an error and runs one thread


def kmp_affinity(machine: Machine) -> str:
    return f"granularity=fine,compact,{int(machine.hyperthreading)},0"


def count_variables(
    machine: Machine, threads: int, mask_size: int, pins: bool, environ: Mapping[str, str]
) -> dict[str, str]:
    names = [*ALWAYS, *(name for name in COUNT_VARIABLES if name in environ)]
    if threads != mask_size:
        names += SIZED_BY_MASK
    if pins or threads != mask_size:
        names.append(ONNX_RUNTIME)
    if not machine.can_pin:
        names.append("VECLIB_MAXIMUM_THREADS")
    env = dict.fromkeys(names, str(threads))
    env["OMP_DYNAMIC"] = "FALSE"
    if threads != mask_size or "TF_NUM_INTEROP_THREADS" in environ:
        env["TF_NUM_INTEROP_THREADS"] = str(min(threads, 2))
    ceiling = whole_number(environ.get("NUMEXPR_MAX_THREADS"))
    if ceiling or threads > NUMEXPR_CEILING:
        env["NUMEXPR_NUM_THREADS"] = str(min(threads, ceiling or NUMEXPR_CEILING))
    if threads > len(machine.cores):
        env["MKL_DYNAMIC"] = "FALSE"  # or MKL, and with it torch, stops at the physical cores
    return env


def harmful_variables(threads: int, environ: Mapping[str, str], notes: Notes) -> list[str]:
    causes = dict.fromkeys(BINDING_VARIABLES, "it would confine later threads to one place")
    causes.update(dict.fromkeys(OVERRIDING, "it would override the thread count"))
    if (whole_number(environ.get("OMP_THREAD_LIMIT")) or 0) < threads:
        causes["OMP_THREAD_LIMIT"] = "it would cap the thread count"
    if not whole_number(environ.get("NUMEXPR_MAX_THREADS")):
        causes["NUMEXPR_MAX_THREADS"] = "it is not a count"
    harmful = [name for name in causes if name in environ]
    notes.reasons += (f"{name} is removed: {causes[name]}" for name in harmful)
    return harmful
