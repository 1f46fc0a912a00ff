"""One trainer of the benchmark. It connects to the driver, and times the workloads it is sent.

Each runs in a fork made before any tensor work. That gives it a fresh heap and fresh thread pools
without importing torch again, so that rivals can take turns within seconds of each other.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import resource
import socket
import sys
from pathlib import Path

# Imported before the fork: each takes longer than a measurement.
import lightgbm  # noqa: F401
import lightning  # noqa: F401
import models  # noqa: F401
import optuna  # noqa: F401
import sklearn.cluster
import sklearn.ensemble  # noqa: F401
import torch._dynamo  # noqa: F401
from workloads import WORKLOADS, Step, run_for


def keep_busy_until_all(step: Step, folder: Path, event: str, trainers: int) -> None:
    """Go on working until every trainer reaches `event`, so that none is timed alone."""
    (folder / f"{event}.{os.getpid()}").touch()
    while len(list(folder.glob(f"{event}.*"))) < trainers:
        step()


def measure(workload: str, folder: str, trainers: int, seconds: float) -> None:
    step = WORKLOADS[workload]()
    run_for(step, seconds / 2)
    keep_busy_until_all(step, Path(folder), "warm", trainers)
    before = resource.getrusage(resource.RUSAGE_SELF)
    steps, elapsed = run_for(step, seconds)
    after = resource.getrusage(resource.RUSAGE_SELF)
    result = {
        "rate": steps / elapsed,
        "peak_mib": after.ru_maxrss / 1024,
        "faults_per_step": (after.ru_minflt - before.ru_minflt) / steps,
        "kernel_seconds_per_second": (after.ru_stime - before.ru_stime) / elapsed,
        "preemptions_per_second": (after.ru_nivcsw - before.ru_nivcsw) / elapsed,
    }
    Path(folder, f"{os.getpid()}.json").write_text(json.dumps(result))
    keep_busy_until_all(step, Path(folder), "done", trainers)
    for worker in multiprocessing.active_children():  # a pool that is dropped at exit can hang
        worker.kill()
    os._exit(0)


def main() -> None:
    with socket.socket(socket.AF_UNIX) as driver:
        driver.connect(sys.argv[1])
        for order in driver.makefile():
            worker = multiprocessing.get_context("fork").Process(
                target=measure, kwargs=json.loads(order)
            )
            worker.start()
            worker.join()
            driver.sendall(b"!" if worker.exitcode else b".")


if __name__ == "__main__":
    main()
