"""What libraries make of the mask. Usage: NAME..."""

import json
import sys


def dask():
    from distributed import LocalCluster
    from distributed.worker_memory import parse_memory_limit

    # Its plan, without starting a worker: that takes minutes on emulated CPUs.
    from distributed.deploy.utils import nprocesses_nthreads  # isort: skip

    workers, threads = nprocesses_nthreads()
    logger = sys.modules[LocalCluster.__module__].logger
    return workers, threads, parse_memory_limit("auto", threads, logger=logger)


def joblib():
    from joblib import cpu_count

    return cpu_count(only_physical_cores=True)


def lightning():
    from lightning.fabric.utilities import suggested_max_num_workers

    return suggested_max_num_workers(2)


print(json.dumps({name: globals()[name]() for name in sys.argv[1:]}))
