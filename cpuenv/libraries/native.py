"""Native libraries whose pools are reached through their C functions.

threadpoolctl may be missing in the job's Python, is slow to load in each worker, and would lock
the job's other threads out of OpenBLAS.
"""

from __future__ import annotations

from ..hints import Collection
from . import openmp
from .library import PER_THREAD, PROCESS, Library, Pool


class Native(Library):
    files: tuple[str, ...] = ()  # how its file's name starts
    renamings: tuple[str, ...] = ("{}",)
    scope = PROCESS

    @classmethod
    def pools(cls, paths: Collection[str]) -> list[Pool]:
        return [cls.pool_at(p) for p in paths if p.rpartition("/")[2].startswith(cls.files)]

    @classmethod
    def pool_at(cls, path: str) -> Pool:
        import ctypes

        loaded = openmp.open_loaded(path)
        form = next((f for f in cls.renamings if hasattr(loaded, f.format(cls.functions[0]))), "{}")
        read, write = (loaded[form.format(name)] for name in cls.functions)
        write.argtypes = [ctypes.c_long]
        return Pool(
            name=cls.name,
            key=f"{cls.name}:{path}",
            read=read,
            write=write,
            scope=cls.scope,
            uses_openmp=cls.uses_openmp or hasattr(loaded, "omp_get_max_threads"),
            # Any call would start Intel's or LLVM's runtime.
            has_started=openmp.has_started if openmp.family(path) in ("Intel", "LLVM") else None,
        )


class OpenMP(Native):
    name, files = "openmp", ("libgomp", "libiomp", "libomp")
    functions = "omp_get_max_threads", "omp_set_num_threads"
    scope, uses_openmp = PER_THREAD, True
    always = ("OMP_NUM_THREADS",)


class MKL(Native):
    name, files = "mkl", ("libmkl_rt",)
    functions = "MKL_Get_Max_Threads", "MKL_Set_Num_Threads"
    uses_openmp = True
    always, overriding = ("MKL_NUM_THREADS",), ("MKL_DOMAIN_NUM_THREADS",)


class OpenBLAS(Native):
    name, files = "openblas", ("libopenblas", "libscipy_openblas")
    functions = "openblas_get_num_threads", "openblas_set_num_threads"
    # Builds rename their functions, so that several can load side by side.
    renamings = "{}", "{}64_", "{}_64", "scipy_{}", "scipy_{}64_", "scipy_{}_64"
    outranking = "OPENBLAS_NUM_THREADS", "OPENBLAS_DEFAULT_NUM_THREADS", "GOTO_NUM_THREADS"
    counts_the_mask = True


class BLIS(Native):
    name, files = "blis", ("libblis",)
    functions = "bli_thread_get_num_threads", "bli_thread_set_num_threads"
    outranking = ("BLIS_NUM_THREADS",)
    overriding = "BLIS_JC_NT", "BLIS_PC_NT", "BLIS_IC_NT", "BLIS_JR_NT", "BLIS_IR_NT"


class FlexiBLAS(Native):
    name, files = "flexiblas", ("libflexiblas.",)
    functions = "flexiblas_get_num_threads", "flexiblas_set_num_threads"


class AppleAccelerate(Library):
    unpinned = ("VECLIB_MAXIMUM_THREADS",)
