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
import threading
import time
from pathlib import Path

# Imported before the fork: each takes longer than a measurement.
import lightgbm  # noqa: F401
import models  # noqa: F401
import sklearn.cluster
import sklearn.ensemble  # noqa: F401
import stable_baselines3  # noqa: F401
import torch._dynamo  # noqa: F401
import xgboost  # noqa: F401
from workloads import WORKLOADS, Step, run_for

from cpuenv.system.tree import ProcessTree, proportional_bytes

LATE_SECONDS, IDLE_SECONDS = 2.0, 0.5


def keep_busy_until_all(step: Step, folder: Path, event: str, trainers: int) -> None:
    """Go on working until every trainer reaches `event`, so that none is timed alone."""
    (folder / f"{event}.{os.getpid()}").touch()
    while len(list(folder.glob(f"{event}.*"))) < trainers:
        step()


def tree_mib() -> float:
    return proportional_bytes(ProcessTree(os.getpid()).refresh()) / 2**20


def peak_mib(step: Step, seconds: float) -> float:
    """Sampling slows a job, so this is done after the timing."""
    sizes, is_over = [tree_mib()], threading.Event()

    def sample() -> None:
        while not is_over.wait(0.01):
            sizes.append(tree_mib())

    threading.Thread(target=sample, daemon=True).start()
    run_for(step, seconds)
    is_over.set()
    return max(sizes)


def measure(
    workload: str,
    folder: str,
    trainers: int,
    seconds: float,
    is_late: bool,
    counts: bool,
    weighs: bool,
) -> None:
    step = WORKLOADS[workload]()
    run_for(step, 0 if is_late else seconds / 2)
    if is_late:
        time.sleep(LATE_SECONDS)
    keep_busy_until_all(step, Path(folder), "warm", trainers)
    before = resource.getrusage(resource.RUSAGE_SELF)
    steps, elapsed = run_for(step, seconds)
    after = resource.getrusage(resource.RUSAGE_SELF)
    result = {
        "rate": steps / elapsed,
        "faults_per_step": (after.ru_minflt - before.ru_minflt) / steps,
        "kernel_seconds_per_second": (after.ru_stime - before.ru_stime) / elapsed,
        "preemptions_per_second": (after.ru_nivcsw - before.ru_nivcsw) / elapsed,
    }
    keep_busy_until_all(step, Path(folder), "done", trainers)
    if weighs:
        result["peak_mib"] = peak_mib(step, seconds / 2)
        time.sleep(IDLE_SECONDS)
        result["idle_mib"] = tree_mib()
    if counts:
        Path(folder, f"{os.getpid()}.json").write_text(json.dumps(result))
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
