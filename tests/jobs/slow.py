"""Jobs that are slow, or fail, as users have reported. Usage: NAME [FIX]

FIX is a line of Python from doctor, which the job runs where a user would paste it.
Each job prints a digest of its samples.
"""

import collections
import copy
import gc
import json
import multiprocessing  # noqa: F401 (for a fix)
import os
import pickle
import resource
import sys
import threading
import time
import zlib

import numpy

NAME, FIX = sys.argv[1], "".join(sys.argv[2:])
SAMPLES = []
if NAME != "late":
    import torch
    from torch.utils.data import DataLoader, IterableDataset
else:
    IterableDataset = object


def optimizer():
    return torch.optim.SGD([torch.zeros(1)])


def loader_of(dataset, **options):
    return eval(FIX) if FIX.startswith("DataLoader") else DataLoader(dataset, **options)


def train(batches, seconds):
    for batch in batches:
        SAMPLES.append(int(batch))
        time.sleep(seconds)


class Stream(IterableDataset):
    def __iter__(self):
        scope = {"torch": torch, "files": list(range(40))}
        if "get_worker" in FIX:
            exec(FIX, scope)
        for item in scope["files"]:
            time.sleep(0.04)
            yield item


def stream():
    train(loader_of(Stream()), 0.03)


def stream_and_quick_steps():
    train(loader_of(Stream(), num_workers=4 * bool(FIX)), 0.002)
    SAMPLES.sort()


class Remote:
    def __init__(self, length, seconds):
        self.length, self.seconds = length, seconds

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return index + torch.rand(()) / 2


def augmented():
    train(loader_of(Remote(40, 0.04)), 0.01)


def latency():
    train(loader_of(Remote(300, 0.05), num_workers=2), 0.001)


def slow_storage():
    train(loader_of(Remote(1, 4), num_workers=1), 0)


def restarts():
    validation, steps = loader_of(range(2), num_workers=4), optimizer()
    for step in range(100):
        time.sleep(0.01)
        steps.step()
        if step % 5 == 0:
            SAMPLES.extend(map(int, validation))


class Rows:
    def __init__(self):
        rows = [{"n": n, "boxes": [float(n + m) for m in range(12)]} for n in range(200_000)]
        self.rows = rows
        exec(FIX, globals(), locals())

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row = pickle.loads(self.rows[index]) if FIX else self.rows[index]
        return int(sum(row["boxes"]))


def rows():
    options = {"batch_size": 2000, "collate_fn": sum, "shuffle": True, "persistent_workers": True}
    torch.manual_seed(0)
    loader = DataLoader(Rows(), num_workers=2, **options)
    for _ in range(3):
        train(loader, 0.005)


def join_ranks():
    model = torch.nn.Linear(8, 8)
    if "WORLD_SIZE" in os.environ:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    return model, torch.optim.SGD(model.parameters()), int(os.environ.get("RANK", "0"))


def garbage():
    """The ranks keep unequal amounts, so that they collect at different steps."""
    model, steps, rank = join_ranks()
    annotations = [[n] for n in range(400_000 + 150_000 * rank)]
    recent = collections.deque(maxlen=4)
    exec(FIX)
    for step in range(200):
        recent.append([[n] for n in range(8_000)])
        SAMPLES.append(annotations[step][0])
        time.sleep(0.01)
        model(torch.ones(8)).sum().backward()
        steps.step()


def spinning():
    steps, x = optimizer(), torch.ones(100_000)
    for _ in range(1000):
        SAMPLES.append(int((x * 2)[0]))
        time.sleep(0.003)
        steps.step()


class Locked:
    lock = threading.Lock()

    def __getitem__(self, index):
        with self.lock:
            return index


def forked_lock():
    exec(FIX)
    Locked.lock.acquire()  # as another thread might hold it at the fork
    train(DataLoader(Locked(), sampler=range(9), num_workers=1, timeout=5 + 60 * bool(FIX)), 0.1)


def tokenizer():
    os.environ["TOKENIZERS_PARALLELISM"] = "true"
    exec(FIX)
    import tokenizers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a"))
    words.encode_batch(["a"] * 999)
    how = {"collate_fn": lambda texts: len(words.encode_batch(texts)), "timeout": 5}
    train(DataLoader(["a"] * 999, 99, num_workers=1, **how), 0.1)


def late():
    os.environ["OMP_NUM_THREADS"] = "1"
    x = numpy.ones((300, 300))
    for _ in range(200):
        SAMPLES.append(int((x @ x)[0, 0]))
        time.sleep(0.002)


def hoarding():
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    scope = {"kept": [], "copy": copy}
    for scope["batch"] in DataLoader(range(1500), num_workers=2):
        exec(FIX or "kept.append(batch)", scope)
    SAMPLES.extend(map(int, scope["kept"]))


def age():
    with open("/proc/self/stat") as file:
        ticks = int(file.read().rpartition(")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")


def planted():
    """Prints the shares of its wall time, by its own clock."""
    (model, steps, rank), spent = join_ranks(), collections.Counter()

    def timed(part, work, *arguments):
        started = time.perf_counter()
        result = work(*arguments)
        spent[part] += time.perf_counter() - started
        return result

    loader = DataLoader(Remote(10, 0.08), num_workers=int(FIX or 0))
    gc.disable()
    spent["start_up"] = age()
    for _ in range(3):
        batches = timed("data", iter, loader)
        while timed("data", next, batches, None) is not None:
            timed("compute", time.sleep, 0.02 + 0.08 * rank)
            timed("ranks", model(torch.ones(8)).sum().backward)
            steps.step()
        for _ in range(3):
            timed("gc", gc.collect)
    shares = {part: seconds / age() for part, seconds in spent.items()}
    os.write(1, json.dumps(shares).encode() + b"\n")


if __name__ == "__main__":
    globals()[NAME]()
    os.write(1, f"{len(SAMPLES)} samples, digest {zlib.crc32(repr(SAMPLES).encode())}\n".encode())
    if NAME != "late" and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
