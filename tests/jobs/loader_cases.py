"""Scripts that --num-workers could get wrong. Each function is one, and returns what it saw.

It serves lines of `FOLDER WISH NAME [WORD...]` from stdin, each in a fork: torch loads only once.
"""

import concurrent.futures
import ctypes
import functools
import gc
import json
import multiprocessing
import os
import queue
import random
import signal
import socket
import sys
import threading
import time
import types
from pathlib import Path

import numpy
import psutil
import torch
from torch.utils import data
from torch.utils.data import DataLoader, get_worker_info

import cpuenv


class Slow:
    """Slow enough that the search wants more workers."""

    def __init__(self, read=lambda self, index: index, size=160, pause=0.005, **state):
        vars(self).update(state, read=read, size=size, pause=pause)

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        time.sleep(self.pause)
        return self.read(self, index)


def noisy(self, index):
    return numpy.array([index, torch.rand(1).item(), numpy.random.random(), random.random()])


def rows(loader, each_step=lambda batch: None):
    seen = []
    for batch in loader:
        seen += batch.tolist()
        each_step(batch)
    return seen


def until_decided(loader, each_step=lambda batch: None):
    """Epochs, until the count has moved or is said to stay. A busy machine needs more of them."""
    seen = []
    for _ in range(30):
        seen.append(rows(loader, each_step))
        if "too briefly" not in str(cpuenv.status()["loaders"][:1]):
            break
    return seen


def epochs_of(dataset, each_step=lambda batch: None, **options):
    return until_decided(DataLoader(dataset, 4, **options), each_step)


def children():
    return psutil.Process().children()


def scaled_in_place():
    def scale(self, index):
        self.values[index] /= 2
        return self.values[index, 0]

    loader = DataLoader(Slow(scale, 2000, 0, values=numpy.full((2000, 2), 100.0)), 8, num_workers=2)
    return [numpy.mean(rows(loader, lambda _: time.sleep(0.003))) for _ in range(5)]


def repeated(workers, way):
    samples, seen = Slow(noisy, 40), []
    loader = DataLoader(samples, 4, shuffle=True, num_workers=int(workers))
    torch.manual_seed(1)
    rows(loader)
    state = torch.get_rng_state()
    for _ in range(2):
        if way == "reseed":
            torch.manual_seed(1)
        elif way == "restore":
            torch.set_rng_state(state)
        seen.append(rows(loader))
        loader = DataLoader(samples, 4, shuffle=True, num_workers=int(workers))
    return seen


def seeded_by_init(rank):
    """As Lightning mixes in the rank, and as scripts fix their validation noise."""
    torch.manual_seed(0)
    init = lambda number: numpy.random.seed(int(rank) + number)  # noqa: E731
    loader = DataLoader(Slow(noisy, 24), 4, num_workers=2, worker_init_fn=init)
    return [rows(loader), rows(loader)]


def like_seeded_rank(rank):
    os.environ["RANK"] = rank
    torch.manual_seed(0)
    return rows(DataLoader(Slow(noisy, 24), 4, num_workers=2))


def new_generator_each_epoch():
    torch.manual_seed(0), numpy.random.seed(0), random.seed(0)
    samples = Slow(noisy, 24)
    return [
        rows(DataLoader(samples, 4, generator=torch.Generator().manual_seed(3))) for _ in range(3)
    ]


def generator_from_init():
    def init(_):
        get_worker_info().dataset.rng = numpy.random.default_rng(get_worker_info().seed)

    def flip_seldom(self, index):
        return -index if self.rng.random() < 0.01 else index

    torch.manual_seed(0)
    loader = DataLoader(Slow(flip_seldom, 400), 4, num_workers=2, worker_init_fn=init)
    return [rows(loader) for _ in range(2)]


def shards(kind):
    """Equal ones pass a trial, and fail only in a worker with a high number."""
    parts = [0, 0, 0] if kind == "equal" else [0, 1000]
    samples = Slow(lambda _, index: parts[get_worker_info().id] + index, 800)
    return rows(DataLoader(samples, 4, num_workers=2))


def shared_generator(step):
    generator = torch.Generator().manual_seed(0)
    loaders = [DataLoader(Slow(size=80), 4, True, num_workers=2, generator=generator) for _ in "ab"]
    seen = []
    for loader in loaders * 3:
        for _, batch in zip(range(12), loader):
            time.sleep(float(step))
            seen += batch.tolist()
    return seen


def prefetched(workers):
    torch.manual_seed(0)
    loader, batches = (
        DataLoader(Slow(size=200, pause=0.001), 2, num_workers=int(workers)),
        queue.Queue(),
    )
    iterator = iter(loader)
    thread = threading.Thread(target=lambda: [batches.put(batch) for batch in iterator])
    thread.start()
    draws = []
    while thread.is_alive():
        draws.append((torch.rand(1, dtype=torch.float64).item(), random.random()))
        time.sleep(0.0005)
    return [len({draw[n] for draw in draws}) == len(draws) for n in (0, 1)] + [batches.qsize()]


def persistent_and_changed(way):
    samples = Slow(lambda self, index: self.base + index, 400, base=0)
    loader = DataLoader(samples, 4, num_workers=1, persistent_workers=True)
    first = next(iter(loader)).tolist()
    samples.base = 1000
    if way == "reset":  # as Lightning does between fits
        assert isinstance(loader._iterator, data.dataloader._MultiProcessingDataLoaderIter)
        loader._iterator._shutdown_workers()
        assert not children()
        loader._iterator = None
    return [first, rows(loader)]


def dropped_with_a_bound_method():
    class Module:
        def __init__(self):
            options = {"num_workers": 2, "persistent_workers": True, "collate_fn": self.collate}
            self.loader = DataLoader(Slow(size=8), 4, **options)

        def collate(self, samples):
            return torch.tensor(samples)

    module = Module()
    rows(module.loader)
    before = len(children())
    del module
    gc.collect()
    return [before > 0, len(children())]


def sampler_with_a_position():
    class Resumable:
        position = 0

        def __iter__(self):
            for self.position in range(1, 801):
                yield self.position - 1

    sampler, positions = Resumable(), []
    loader = DataLoader(Slow(size=800), 4, sampler=sampler)
    for _ in zip(range(40), loader):
        positions.append(sampler.position)
    return positions


def own_sampler():
    class Backwards:
        def __iter__(self):
            yield from reversed(range(160))

    return epochs_of(Slow(), sampler=Backwards())[-1]


def reused_list():
    def batches():
        batch = []
        for index in range(160):
            batch.append(index)
            if len(batch) == 4:
                yield batch
                batch.clear()

    return rows(DataLoader(Slow(), batch_sampler=batches()))


def numpy_generator():
    class Shuffled:
        generator = numpy.random.default_rng(0)

        def __iter__(self):
            return iter(self.generator.permutation(40).tolist())

    loader = DataLoader(Slow(size=40), 4, sampler=Shuffled())
    return [next(iter(loader)).tolist(), rows(loader)]


def hangs(cause):
    options = {}
    if cause == "polars":
        import polars

        frame = polars.DataFrame({"n": range(200_000)})
        samples = Slow(lambda _, index: frame.filter(polars.col("n") == index).sort("n")["n"][0])
    elif cause == "threads":
        pool = concurrent.futures.ThreadPoolExecutor(1)
        samples = Slow(lambda _, index: pool.submit(int, index).result())
    elif cause == "tokenizer":
        import tokenizers

        os.environ["TOKENIZERS_PARALLELISM"] = "true"
        model = tokenizers.models.WordLevel({str(n): n for n in range(160)}, "0")
        encode = tokenizers.Tokenizer(model).encode_batch
        options["collate_fn"] = lambda texts: torch.tensor([each.ids[0] for each in encode(texts)])
        samples = Slow(lambda _, index: str(index))
    else:  # late, and with the interpreter's lock held, so that it cannot hand over its tensors
        trainer = os.getpid()
        stick = lambda: ctypes.PyDLL(None).sleep(999)  # noqa: E731
        samples = Slow(lambda _, n: stick() if n == 150 and os.getpid() != trainer else n)
    options.get("collate_fn", list)([samples[0], samples[1]])  # starts the library's threads
    return [epochs_of(samples, **options)[-1], len(children())]


def unsendable(cause):
    weight = torch.ones(1, requires_grad=True)

    def collate(samples):
        batch = torch.tensor(samples)
        if cause == "gradient":
            return batch * weight
        return types.SimpleNamespace(tolist=batch.tolist if samples[0] < 700 else lambda: samples)

    return rows(DataLoader(Slow(size=800), 4, collate_fn=collate))


def cached_file():
    numpy.arange(4000, dtype="int32").tofile("rows")

    @functools.lru_cache
    def opened():
        return open("rows", "rb", buffering=0)

    def read(_, index):
        opened().seek(4 * index)
        time.sleep(0.001)
        return int.from_bytes(opened().read(4), "little")

    opened()
    return rows(DataLoader(Slow(read, 2000, 0), 8))


def raw_socket():
    """The dataset asks a server through a descriptor, which no inspection can see."""
    ours, servers = socket.socketpair()
    asked = []

    def serve():
        while question := servers.recv(1):
            asked.append(question[0])
            servers.send(question)

    threading.Thread(target=serve, daemon=True).start()
    number = ours.detach()
    seen = epochs_of(Slow(lambda _, n: (os.write(number, bytes([n])), os.read(number, 1)[0])[1]))
    return [seen[-1], asked == [index for epoch in seen for index in epoch]]


HIDDEN = ctypes.c_int(0)


def changed_by_the_loop(what, start=0):
    """Returns how many batches were stale."""
    import pandas

    frame, tensor, steps = pandas.DataFrame({"n": [0] * 8}), torch.zeros(8), [0]
    address = ctypes.addressof(HIDDEN)
    read = {
        "column": lambda self, _: self.frame["n"].iloc[0],
        "data": lambda self, _: self.tensor[0].item(),
        "native": lambda *_: ctypes.c_int.from_address(address).value,
    }[what]
    stale = 0
    for step, batch in enumerate(DataLoader(Slow(read, 600, frame=frame, tensor=tensor), 4)):
        stale += batch.tolist() != steps * 4
        if step >= int(start):
            steps[0] = step + 1
            if what == "column":
                frame["n"] = steps[0]
            elif what == "data":
                tensor.data.fill_(steps[0])
            else:
                HIDDEN.value = steps[0]
    return stale


def updated_objects():
    items = [types.SimpleNamespace(uses=0) for _ in range(800)]
    for batch in DataLoader(Slow(lambda _, index: items[index], 800), 4, collate_fn=list):
        for item in batch:
            item.uses += 1
    return sum(item.uses for item in items)


def with_workers(action):
    """Run an epoch, and act once the loader has workers of ours."""
    has_acted = []

    def each_step(_):
        if not has_acted and cpuenv.status()["loaders"][0]["workers"] and children():
            has_acted.append(action() or True)

    loader = DataLoader(Slow(size=400), 4)
    while not has_acted:
        seen = rows(loader, each_step)
    return seen


def signalled(name):
    def save(*_):
        with open("saves", "a") as file:
            print(os.getpid(), file=file)

    signal.signal(getattr(signal, name), save)
    seen = with_workers(lambda: os.killpg(0, getattr(signal, name)))
    return [seen, Path("saves").read_text().split() == [str(os.getpid())]]


def worker_gets(name):
    return with_workers(
        lambda: [each.send_signal(getattr(signal, name)) for each in children()[:1]]
    )


def own_worker_killed():
    try:
        loader = DataLoader(Slow(), 4, num_workers=2)
        rows(loader, lambda batch: batch[0] == 0 and children()[0].kill())
    except RuntimeError as error:
        return "DataLoader worker (pid" in str(error)


def timed_out():
    try:
        rows(DataLoader(Slow(size=2, pause=1), num_workers=1, timeout=0.1))
    except RuntimeError as error:
        return str(error)


def trainer_killed():
    def die():
        Path("workers").write_text(" ".join(str(each.pid) for each in children()))
        os.kill(os.getpid(), signal.SIGKILL)

    with_workers(die)


def pids_of_fetchers(workers):
    samples = Slow(lambda *_: os.getpid(), 16)
    pids = set(rows(DataLoader(samples, 2, num_workers=workers, worker_init_fn=int)))
    return len(pids - {os.getpid()})


def in_joblib():
    import joblib

    def task(workers):
        import cpuenv

        with cpuenv.apply(num_workers=2):
            return pids_of_fetchers(workers)

    counts = joblib.Parallel(2)(joblib.delayed(task)(workers) for workers in (0, 1))
    joblib.externals.loky.get_reusable_executor().shutdown()
    return counts


def on_a_stand_in_device(workers):
    """Stands in for CUDA as the default device, and for pinning memory."""
    devices, accelerator = [], torch.accelerator
    accelerator.is_available, accelerator.current_device_index = lambda: True, lambda: 3
    accelerator.current_accelerator = lambda: torch.device("xpu")
    accelerator.set_device_index = devices.append
    torch.Tensor.pin_memory = lambda batch: batch + 0.5
    generators, draw = [], torch.Tensor.random_
    torch.Tensor.random_ = lambda self, generator: (generators.append(generator), draw(self))[1]
    seen = rows(DataLoader(Slow(size=16), 4, num_workers=int(workers), pin_memory=True))
    return [seen, generators, set(devices) <= {3}]


def searched(where):
    options = {}
    if where == "sparse":
        options["collate_fn"] = lambda samples: torch.tensor(samples).to_sparse()
    else:
        del os.statvfs
    loader = DataLoader(Slow(size=4000), 4, **options)
    return any(cpuenv.status()["loaders"][0]["workers"] for _ in loader)


def slow_to_start():
    def init(_):
        with open("starts", "a") as file:
            print(get_worker_info().seed, file=file)
        time.sleep(0.6)

    loader = DataLoader(Slow(size=32), 4, num_workers=2, worker_init_fn=init)
    for _ in range(8):
        rows(loader, lambda _: time.sleep(0.02))
    seeds = Path("starts").read_text().split()
    return [len(seeds), len(set(seeds))]


def left_alone(kind):
    if kind == "stream":
        import datasets

        stream = datasets.Dataset.from_dict({"n": range(8)}).to_iterable_dataset(num_shards=4)
        return [batch["n"].tolist() for batch in DataLoader(stream, 2)]
    from torchdata.stateful_dataloader import StatefulDataLoader

    return rows(StatefulDataLoader(Slow(size=8), 2))


def several_loaders():
    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(range(4))

    parts = data.random_split(Slow(size=1000), [900, 100])
    training, validation = (DataLoader(part, 4) for part in parts)
    until_decided(training, lambda _: cpuenv.status()["loaders"][1:] or rows(DataLoader(Stream())))
    rows(validation)
    for _ in range(20):
        rows(DataLoader(list(range(4)), 2))
    os.write(2, b"the end\n")
    return cpuenv.status()["loaders"]


def start_method_left_open():
    multiprocessing.set_start_method(None, force=True)
    count = pids_of_fetchers(0)
    multiprocessing.set_start_method("spawn")
    return count


def run_case(folder, wish, name, *words):
    os.setsid()
    os.chdir(folder)
    for number, stream in (1, "out"), (2, "err"):
        os.dup2(os.open(stream, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    Path("pid").write_text(str(os.getpid()))
    if wish != "bare":
        cpuenv.apply(num_workers=wish)
    print(json.dumps(globals()[name](*words)))


if __name__ == "__main__":
    for line in sys.stdin:
        case = multiprocessing.get_context("fork").Process(target=run_case, args=line.split())
        case.start()
        case.join(200)
        case.kill()
        case.join()
        print(case.exitcode, flush=True)
