"""Scripts that are more or less ready for workers. Usage: NAME [START_METHOD]. Prints batches."""

import json
import multiprocessing
import os
import random
import sqlite3
import sys
import threading
import time
from pathlib import Path

import numpy
import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

SCALE = 1


class Slow:
    def __init__(self, read=int, **state):
        self.read = read
        vars(self).update(state)

    def __len__(self):
        return 48

    def __getitem__(self, index):
        time.sleep(0.01)
        return self.read(index) if self.read is int else self.read(self, index)


def show(loader, after_each=lambda: None):
    batches = [(after_each(), batch.tolist())[1] for batch in loader]
    os.write(1, f"{json.dumps(batches)}\n".encode())


def plain():
    show(DataLoader(Slow(), 2))


def unpicklable():
    show(DataLoader(Slow(lock=threading.Lock()), 2))


def open_file():
    Path("data").write_bytes(bytes(range(48)))
    with open("data", "rb", buffering=0) as file:
        show(
            DataLoader(Slow(lambda _, n: (file.seek(n), time.sleep(0.002), file.read(1)[0])[2]), 2)
        )


def database():
    query = lambda self, n: self.base.execute("select ?", [n]).fetchone()[0]  # noqa: E731
    show(DataLoader(Slow(query, base=sqlite3.connect(":memory:")), 2))


def own_generator():
    draw = lambda self, _: self.steps[0]["noise"].random()  # noqa: E731
    show(DataLoader(Slow(draw, steps=[{"noise": numpy.random.default_rng(0)}]), 2))


def changed_attribute():
    data, steps = Slow(lambda self, n: n * self.scale, scale=1), iter(range(99))
    show(DataLoader(data, 2), lambda: setattr(data, "scale", 1 + next(steps) // 12))


def changed_array():
    data, steps = Slow(lambda self, n: self.values[n], values=numpy.arange(48)), iter(range(99))
    show(DataLoader(data, 2), lambda: next(steps) == 12 and data.values.fill(7))


def changed_global():
    steps = iter(range(99))
    show(
        DataLoader(Slow(lambda _, n: n * SCALE), 2),
        lambda: globals().update(SCALE=next(steps) // 12),
    )


def counter():
    def count(self, _):
        self.calls += 1
        return self.calls

    show(DataLoader(Slow(count, calls=0), 2))


def fails_in_a_worker():
    show(DataLoader(Slow(lambda self, n: n // (self.pid == os.getpid()), pid=os.getpid()), 2))


def batch_that_cannot_be_sent():
    class Batch(list):
        tolist = list.copy

    show(DataLoader(Slow(), 2, collate_fn=Batch))


def on_a_device():
    show(DataLoader(Slow(weights=torch.empty(1, device="meta")), 2))


def in_a_daemon():
    child = multiprocessing.Process(target=plain, daemon=True)
    child.start()
    child.join()


def stream():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(range(8))

    show(DataLoader(Stream(), 2))


def subclass():
    class Backwards(DataLoader):
        def __iter__(self):
            return reversed(list(super().__iter__()))

    show(Backwards(Slow(), 2))


def augmented(_, index):
    info = torch.utils.data.get_worker_info()
    draws = [torch.rand(1).item(), numpy.random.random(), random.random()]
    return numpy.array([index, info.num_workers if info else 0, torch.get_num_threads(), *draws])


def ranks():
    torch.manual_seed(0)
    sampler = DistributedSampler(data := Slow(augmented), 2, int(os.environ["RANK"]))
    show(DataLoader(data, None, sampler=sampler))


def seeded():
    torch.manual_seed(0)
    show(DataLoader(Slow(augmented), None, shuffle=True))


def slow_storage():
    data = torch.utils.data.ConcatDataset([Slow()] * 100)
    for _ in DataLoader(data, 8):
        time.sleep(0.02)


if sys.argv[1] == "unguarded":
    multiprocessing.set_start_method("spawn", force=True)
    plain()
elif __name__ == "__main__":
    if sys.argv[2:]:
        multiprocessing.set_start_method(sys.argv[2])
    globals()[sys.argv[1]]()
