"""A loop whose step sleeps, in place of a GPU. Usage: LOADER WORKERS SECONDS [WORKERS' CLASS]."""

import functools
import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Iterator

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


def start_slowly(worker: int) -> None:
    time.sleep(0.6)


def steps_of(name: str, workers: int, init: object) -> Iterator[Callable[[], None]]:
    """The loop's steps, without end. `workers` is for the loader that is being measured."""
    model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3, 2))
    usual = functools.partial(sleeping_step, 0.02)
    make_data, step = {
        "jpeg": (lambda: Photos(SAMPLES), usual),
        "latency": (Remote, usual),
        "tiny": (
            lambda: TensorDataset(torch.rand(SAMPLES, 8)),
            functools.partial(sleeping_step, 0.002),
        ),
        "cpu-model": (lambda: Photos(SAMPLES), functools.partial(cpu_step, model)),
        "slow-start": (lambda: Photos(8 * BATCH), usual),
        "validation": (lambda: Photos(BATCH // 2), usual),
    }[name]
    init = start_slowly if name == "slow-start" else init
    size = BATCH // 4 if name == "validation" else BATCH
    loader = DataLoader(make_data(), size, num_workers=workers, worker_init_fn=init)
    training = iter(DataLoader(range(SAMPLES), BATCH)) if name == "validation" else iter(())
    yield lambda: None
    while True:
        for batch in itertools.islice(training, 5):
            yield functools.partial(step, batch)
        for batch in loader:
            yield functools.partial(step, batch[0])


def main() -> None:
    name, workers, seconds, *scheduling = sys.argv[1:]
    init = functools.partial(set_class, *scheduling) if scheduling else None
    loop = steps_of(name, int(workers), init)
    next(loop)()  # makes the data, which is no part of the time
    times, stepping = [time.perf_counter()], 0.0
    whole_epoch = {"slow-start": 8, "validation": 7}.get(name, 1)
    for step in loop:
        began = time.perf_counter()
        step()
        times.append(time.perf_counter())
        stepping += times[-1] - began
        if times[-1] - times[0] > float(seconds) and (len(times) - 1) % (2 * whole_epoch) == 0:
            break
    steps, middle = len(times) - 1, len(times) // 2
    rates = {
        "whole": steps / (times[-1] - times[0]),
        "late": (steps - middle) / (times[-1] - times[middle]),
    }
    print(json.dumps({**rates, "step_ms": 1e3 * stepping / steps}))


if __name__ == "__main__":
    main()
