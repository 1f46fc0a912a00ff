"""Workers that use memory and then idle. Usage: KIND START_METHOD. Prints the tree's MiB."""

import ctypes
import gc
import multiprocessing
import os
import resource
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import numpy

WORKERS = 4
# A full collection that happens to come due just after the forks makes every process copy the
# pages that they shared: 150 MiB with torch, which would pass for freed memory that was kept.
gc.disable()


def use_memory(_=None):
    arrays = [numpy.ones(500_000) for _ in range(75)]
    time.sleep(0.1)  # so that each task goes to another worker
    return len(arrays)


def leave_only_small_holes():
    """As chance can. The block of a growing list then comes from the top, between the arrays."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = libc.sbrk.restype = ctypes.c_size_t
    for block in [libc.malloc(200) for _ in range(60)][::2]:
        libc.free(ctypes.c_void_p(block))
    end = libc.sbrk(0)
    while libc.malloc(608) < end:  # the size of a list of 65 to 76
        pass


def use_memory_and_idle(done):
    leave_only_small_holes()
    use_memory()
    done.release()
    time.sleep(600)


def faults_of_a_loop():
    use_memory()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(5):
        use_memory()
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


class Samples:
    def __len__(self):
        return WORKERS

    __getitem__ = staticmethod(use_memory)


def start_threads(stay):
    """Each gets an arena of its own, which holds all that it frees."""
    everyone = threading.Barrier(9)

    def work():
        blocks = [bytearray(b"x") * (1 << 20) for _ in range(55)]
        everyone.wait()
        del blocks
        time.sleep(600 * stay)

    if stay:
        ctypes.CDLL("libgomp.so.1")  # as a job that has the monitor
    threads = [threading.Thread(target=work, daemon=True) for _ in range(8)]
    for thread in threads:
        thread.start()
    everyone.wait()
    for thread in threads:
        thread.join(0.2 if stay else None)
    return threads


def start(kind, context):
    if kind == "pool":
        workers = context.Pool(WORKERS)
        workers.map(use_memory, range(WORKERS), 1)
    elif kind == "executor":
        workers = ProcessPoolExecutor(WORKERS, context)
        list(workers.map(use_memory, range(WORKERS)))
    elif kind == "joblib":
        from joblib import Parallel, delayed

        workers = Parallel(WORKERS)(delayed(use_memory)() for _ in range(WORKERS))
    elif kind == "loader":
        from torch.utils.data import DataLoader

        workers = DataLoader(Samples(), num_workers=WORKERS, persistent_workers=True)
        list(workers)
    elif kind.endswith("threads"):
        workers = start_threads(stay=kind == "idle-threads")
    else:
        workers = context.Semaphore(0)
        for _ in range(WORKERS):
            context.Process(target=use_memory_and_idle, args=[workers], daemon=True).start()
            workers.acquire()
    return workers


if __name__ == "__main__":
    from cpuenv.system.tree import ProcessTree, proportional_bytes

    kind, context = sys.argv[1], multiprocessing.get_context(sys.argv[2])
    if kind == "training":
        with context.Pool(1) as pool:
            print(pool.apply(faults_of_a_loop))
    else:
        running, sizes = start(kind, context), []
        while len(sizes) < 10 or sizes[-1] < sizes[-10] - 4:
            time.sleep(0.1)
            sizes.append(proportional_bytes(ProcessTree(os.getpid()).refresh()) >> 20)
        print(sizes[-1])
