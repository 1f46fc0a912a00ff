"""Time matrix products, one JSON object a line. It runs as a process of its own, so that a crash
or hang in torch cannot take the report with it. Arguments: the thread counts to try.
"""

import json
import sys
import time
from collections.abc import Callable

CPU_SIZE, GPU_SIZE = 1024, 4096
SECONDS, ROUNDS = 0.2, 3


def emit(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def gigaflops(product: Callable[[], object], size: int) -> float:
    product()
    started, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < SECONDS:
        product()
        count += 1
    return 2 * size**3 * count / elapsed / 1e9


def time_gpu() -> None:
    import torch

    if not torch.cuda.is_available():
        emit(gpu=None, built_for_gpu=bool(torch.version.cuda or torch.version.hip))
        return
    matrix = torch.rand(GPU_SIZE, GPU_SIZE, device="cuda")
    speed = gigaflops(lambda: (matrix @ matrix, torch.cuda.synchronize()), GPU_SIZE)
    emit(gpu=torch.cuda.get_device_name(), count=torch.cuda.device_count(), gflops=speed)


def main(counts: list[int]) -> None:
    try:
        import torch as library

        matrix, set_threads = library.rand(CPU_SIZE, CPU_SIZE), library.set_num_threads
    except ImportError:
        try:
            import numpy as library
        except ImportError:
            emit(library=None)
            return
        from threadpoolctl import threadpool_limits

        matrix, set_threads = library.ones((CPU_SIZE, CPU_SIZE), "float32"), threadpool_limits
    emit(library=library.__name__, version=library.__version__)
    for round_ in range(ROUNDS):
        for threads in counts:
            set_threads(threads)
            emit(threads=threads, gflops=gigaflops(lambda: matrix @ matrix, CPU_SIZE))
        if round_ == 0 and library.__name__ == "torch":
            time_gpu()


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])))
