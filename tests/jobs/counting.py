"""What libraries make of the mask. Usage: NAME..."""

import ast
import importlib.util
import json
import os
import sys
import types
from pathlib import Path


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
    """Its own two functions under our patch: importing it all takes too long on emulated CPUs."""
    folder = importlib.util.find_spec("lightning").submodule_search_locations[0]
    source = ast.parse(Path(folder, "fabric/utilities/data.py").read_text())
    names = "suggested_max_num_workers", "_num_cpus_available"
    source.body = [node for node in source.body if getattr(node, "name", "") in names]
    module = types.ModuleType("data")
    module.os = os
    exec(compile(source, "data.py", "exec"), vars(module))
    sys._cpuenv.imports.library("lightning").count_all_ranks_cpus(module)
    return module.suggested_max_num_workers(2)


print(json.dumps({name: globals()[name]() for name in sys.argv[1:]}))
