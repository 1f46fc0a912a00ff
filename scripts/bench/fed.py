"""A loop whose step sleeps, in place of a GPU. Usage: LOADER WORKERS SECONDS [WORKERS' CLASS]."""

import functools
import json
import os
import sys
import time

import torch
from programs.photos import Photos
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

SAMPLES, BATCH, KERNELS = 1_000_000, 16, 10


class Remote(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return SAMPLES

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        time.sleep(0.02)
        return torch.zeros(3, 64, 64), index


def sleeping_step(seconds: float, batch: torch.Tensor) -> None:
    for _ in range(KERNELS):
        sum(range(1000))
        time.sleep(seconds / KERNELS)


def cpu_step(model: nn.Module, batch: torch.Tensor) -> None:
    model(batch).sum().backward()


def set_class(name: str, worker: int) -> None:
    if name == "nice":
        os.nice(19)
    else:
        os.sched_setscheduler(0, getattr(os, f"SCHED_{name.upper()}"), os.sched_param(0))


def main() -> None:
    name, workers, seconds, *scheduling = sys.argv[1:]
    model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3, 2))
    data, step = {
        "jpeg": (Photos(SAMPLES), functools.partial(sleeping_step, 0.02)),
        "latency": (Remote(), functools.partial(sleeping_step, 0.02)),
        "tiny": (TensorDataset(torch.rand(SAMPLES, 8)), functools.partial(sleeping_step, 0.002)),
        "cpu-model": (Photos(SAMPLES), functools.partial(cpu_step, model)),
    }[name]
    init = functools.partial(set_class, *scheduling) if scheduling else None
    loader = DataLoader(data, BATCH, num_workers=int(workers), worker_init_fn=init)
    times, stepping = [time.perf_counter()], 0.0
    for batch in loader:
        began = time.perf_counter()
        step(batch[0])
        times.append(time.perf_counter())
        stepping += times[-1] - began
        if times[-1] - times[0] > float(seconds):
            break
    steps, middle = len(times) - 1, len(times) // 2
    rates = {
        "whole": steps / (times[-1] - times[0]),
        "late": (steps - middle) / (times[-1] - times[middle]),
    }
    print(json.dumps({**rates, "step_ms": 1e3 * stepping / steps}))


if __name__ == "__main__":
    main()
