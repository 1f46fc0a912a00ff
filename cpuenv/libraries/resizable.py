"""Libraries with a pool of their own that Python can resize, and that need no patch."""

from __future__ import annotations

from ..hints import Any
from ..system import procfs
from .library import Library, Pool


class NumExpr(Library):
    name = module = "numexpr"
    functions = "get_num_threads", "set_num_threads", "MAX_THREADS"
    outranking = ("NUMEXPR_NUM_THREADS",)


class Arrow(Library):
    name, module, functions = "arrow", "pyarrow", ("cpu_count", "set_cpu_count")


class OpenCV(Library):
    """In a forked process, a pool that shrinks waits for ever for the parent's threads."""

    name, module, functions = "opencv", "cv2", ("getNumThreads", "setNumThreads")
    by_mask = ("OPENCV_FOR_THREADS_NUM",)
    largest = 0

    @classmethod
    def pool_in(cls, module: Any) -> Pool:
        pool = super().pool_in(module)

        def write(threads: int) -> None:
            cls.largest = max(cls.largest, pool.read())
            would_hang = threads < cls.largest and procfs.is_fork()
            pool.write(0 if threads == 1 or would_hang else threads)  # 0 leaves its threads alone

        return pool._replace(write=write)
