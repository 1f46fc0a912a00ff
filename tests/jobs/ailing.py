"""Jobs with one fault each, that end by themselves. Usage: NAME [ARGUMENT]"""

import concurrent.futures
import ctypes
import multiprocessing
import os
import sys
import threading
import time
from pathlib import Path


def train(dataset, work, seconds=2.5, **loading):
    launched = time.monotonic()
    import torch

    optimizer, started = torch.optim.SGD([torch.zeros(1)]), None
    # doctor looks at an older job more seldom, and on a busy machine the start takes long.
    seconds = max(seconds, 0.75 * (time.monotonic() - launched))
    for _ in torch.utils.data.DataLoader(dataset, None, sampler=range(10**6), **loading):
        work()
        optimizer.step()
        started = started or time.monotonic()
        if time.monotonic() > started + seconds:
            break


class Remote:
    def __getitem__(self, _):
        time.sleep(0.2)
        return 1


def slow_dataset(workers):
    train(Remote(), lambda: time.sleep(0.025), num_workers=int(workers))


def starved():
    train(Remote(), lambda: print("ready", flush=True), 500, num_workers=8)


class Large:
    def __getitem__(self, _):
        return sys.modules["torch"].zeros(1 << 20)


def large_batches():
    train(Large(), lambda: time.sleep(0.05), 1.5, num_workers=2, timeout=2)


def straggler():
    import torch

    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(20):
        time.sleep(0.1 * torch.distributed.get_rank())
        model(torch.ones(8)).sum().backward()
        optimizer.step()
    torch.distributed.destroy_process_group()


def pool():
    """No fault: the parent has nothing to do but wait."""
    with concurrent.futures.ProcessPoolExecutor(2) as workers:
        deadline = time.monotonic() + 4
        while time.monotonic() < deadline:
            list(workers.map(sum, [range(1_000_000)] * 4))
            Path(__file__).read_text()


def team():
    ctypes.CDLL("libgomp.so.1").GOMP_parallel(ctypes.CDLL(None).getpid, None, 0, 0)


def hangs():
    team()
    (child := multiprocessing.get_context("fork").Process(target=team)).start()
    time.sleep(4)
    child.kill()


def threads():
    """Two threads, each with an OpenMP team."""
    from sklearn.metrics import pairwise_distances_argmin

    def work():
        while True:
            pairwise_distances_argmin(data, data)

    data = __import__("numpy").ones((3000, 50))
    for _ in range(2):
        threading.Thread(target=work, daemon=True).start()
    time.sleep(5)
    os._exit(0)


globals()[sys.argv[1]](*sys.argv[2:])
