"""Run small seeded programs with stock torch, and under --num-workers while the count changes.

Usage: FIRST_SEED PROGRAMS [SECONDS]. Prints what was covered, and fails if any seed differs.
"""

import collections
import gc
import itertools
import json
import random
import sys
import time
import traceback
import warnings

import numpy
import psutil
import torch
from torch.utils import data

import cpuenv
from cpuenv.loading import summary, trial

COVERED = collections.Counter()


class Samples:
    """Each sample is its index, a value, and three random numbers or none."""

    def __init__(self, kind, size, is_noisy):
        self.kind, self.is_noisy, self.epoch = kind, is_noisy, 0
        self.values = numpy.arange(size, dtype=float)

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        index, info = int(index), data.get_worker_info()
        if self.kind == "faulty" and index % 11 == 7:
            raise KeyError(index)
        if self.kind == "in place":
            self.values[index] += 1000
        value = self.values[index] + 100 * self.epoch
        if self.kind == "by worker" and info:
            value += [0.25, 0.5, 0.75][: info.num_workers][info.id]
        if self.kind == "own generator" and info:
            value += self.generator.random()
        draws = (
            [torch.rand(1).item(), numpy.random.normal(), random.random()] if self.is_noisy else []
        )
        return torch.tensor([index, value, *draws], dtype=torch.float64)


def give_generator(_):
    info = data.get_worker_info()
    info.dataset.generator = numpy.random.default_rng(info.seed)


def seed_by_number(number):
    numpy.random.seed(number)


class Own:
    """Samplers that scripts write."""

    def __init__(self, kind, size):
        self.kind, self.size, self.position, self.epoch = kind, size, 0, 0

    def __len__(self):
        return self.size

    def __iter__(self):
        order = torch.randperm(self.size)
        for place in range(self.size):
            if self.kind == "lazy" or (self.kind == "chunked" and place % 9 == 8):
                order = torch.randperm(self.size)
            if self.kind == "position":
                self.position += 1
            if self.kind == "failing" and place == 17:
                raise LookupError(place)
            index = random.randrange(self.size) if self.kind == "python" else order[place]
            yield index if self.kind == "tensor" else (int(index) + self.epoch) % self.size
        self.epoch += 1


def sampler_options(choose, samples, generator):
    size, own = (
        len(samples),
        ["plain", "lazy", "chunked", "position", "failing", "python", "tensor"],
    )
    return choose.choice(
        [
            {},
            {"shuffle": True},
            {"shuffle": True, "generator": generator},
            {"generator": generator},
            {"sampler": data.RandomSampler(samples, True, 70, generator)},
            {"sampler": data.RandomSampler(samples, num_samples=size + 9)},
            {"sampler": data.SubsetRandomSampler(range(size - 3))},
            {"sampler": data.WeightedRandomSampler([1] * size, size)},
            {"sampler": data.DistributedSampler(samples, 2, 1)},
            {"sampler": list(range(size))[::-1]},
            *({"sampler": Own(kind, size)} for kind in own),
        ]
    )


class Program:
    def __init__(self, seed, wish, force, may_draw=True):
        self.choose, self.force, self.wish = random.Random(seed), force, wish
        self.seen, self.noise = [], []
        self.generator = torch.Generator().manual_seed(seed)
        self.reseed(seed)
        # Only the search promises to keep away from a count that would change the data.
        kinds = ["plain", "plain", "faulty", "changing", "steered"]
        self.needs_search = self.choose.random() < 0.25
        self.kinds = ["in place", "by worker", "own generator"] if self.needs_search else kinds
        self.loaders = [self.make_loader(may_draw) for _ in range(2)]

    def make_loader(self, may_draw):
        choose = self.choose
        kind, workers = choose.choice(self.kinds), choose.choice([0, 0, 1, 2, 3])
        is_noisy = choose.random() < 0.5
        samples = Samples(kind, choose.randint(8, 40), is_noisy and may_draw)
        options = sampler_options(choose, samples, self.generator)
        size = choose.choice([None, 1, 2, 3])
        options["drop_last"] = bool(size) and choose.random() < 0.3
        if workers:
            options["persistent_workers"] = choose.random() < 0.4
            options["prefetch_factor"] = choose.choice([1, 2, 4])
            options["worker_init_fn"] = choose.choice([None, seed_by_number])
        if kind == "own generator":
            options["worker_init_fn"] = give_generator
        return data.DataLoader(samples, size, num_workers=workers, **options)

    @property
    def moves_generators(self):
        """The one draw in an epoch that the manual allows for."""
        return any(
            each.generator and each.dataset.is_noisy and not each.num_workers
            for each in self.loaders
        )

    @property
    def needs_copies(self):
        """Its own workers hide the loop's changes, which a fixed count of 0 cannot."""
        return any(
            each.num_workers and each.dataset.kind in ("changing", "steered")
            for each in self.loaders
        )

    def reseed(self, seed):
        torch.manual_seed(seed), random.seed(seed), numpy.random.seed(seed)

    def step(self, iterator, loader):
        """Take one batch. Return whether there may be more."""
        try:
            batch = next(iterator)
        except StopIteration:
            return False
        except LookupError as error:
            self.seen.append((type(error).__name__, str(error).split()[-1]))
        else:
            rows = batch.view(-1, batch.shape[-1])
            self.seen.append(rows[:, :2].tolist())
            self.noise.append(rows[:, 2:].tolist())
        self.seen.append(getattr(loader.sampler, "position", None))
        if self.choose.random() < 0.3:
            self.seen.append([torch.rand(1).item(), numpy.random.normal(), random.gauss(0, 1)])
        if loader.dataset.kind == "steered" and self.choose.random() < 0.1:
            loader.dataset.epoch += 1
        if self.force:
            self.force(self, iterator)
        return True

    def begin(self, loader):
        try:
            return iter(loader)
        except LookupError as error:  # from a sampler that is read ahead
            self.seen.append(("in iter", str(error)))
            return iter(())

    def loop(self, loader, most=999, inside=lambda: None):
        iterator = self.begin(loader)
        for _ in range(most):
            if not self.step(iterator, loader):
                break
            inside()

    def act(self):
        choose = self.choose
        first, second = choose.sample(self.loaders, 2)
        way = choose.choice(["whole", "whole", "break", "peek", "nest", "zip", "reseed", "restore"])
        if way == "reseed":
            self.reseed(7)
        if way == "restore":
            saved = torch.get_rng_state()
            self.loop(first)
            torch.set_rng_state(saved)
        if way == "nest":
            self.loop(first, 4, lambda: self.loop(second, 2))
        elif way == "zip":
            pairs = [(self.begin(each), each) for each in (first, second)]
            while all(self.step(*pair) for pair in pairs):
                pass
        else:
            self.loop(first, {"break": choose.randint(2, 12), "peek": 1}.get(way, 999))
        if first.dataset.kind == "changing":
            first.dataset.epoch += 1
        if hasattr(first.sampler, "set_epoch"):
            first.sampler.set_epoch(choose.randrange(9))

    def run(self):
        for _ in range(5):
            self.act()
            gc.collect()  # torch's exceptions hold its iterators in cycles
            states = [torch.get_rng_state().tolist(), self.generator.get_state().tolist()]
            numpys = numpy.random.get_state()
            self.seen.append(
                hash((str(states), numpys[1].tobytes(), numpys[2:], str(random.getstate())))
            )
            if not any(each.persistent_workers for each in self.loaders):
                self.seen.append(("children", len(psutil.Process().children())))
        self.loaders.clear()
        gc.collect()
        self.seen.append(("children", len(psutil.Process().children())))
        return self


def changer(seed):
    choose = random.Random(seed)

    def force(program, iterator):
        count = getattr(iterator, "count", None)
        time.sleep(0.002)  # or the epoch would be over before a new worker is ready
        if count and count.may_change and choose.random() < 0.3:
            fewest = count.fewest if count.is_auto or program.needs_copies else 0
            count.wanted = choose.randint(fewest, 5)
            if count.search:
                count.search.begin(count.wanted)
                count.search.is_settled = choose.random() < 0.5
        if count:
            COVERED["batches"] += 1
            COVERED["at another count"] += count.outcome.workers != count.scripts
            COVERED[f"{'auto' if count.is_auto else 'fixed'} changes"] += (
                vars(iterator).get("last", count.outcome.workers) != count.outcome.workers
            )
            iterator.last = count.outcome.workers

    return force


def under(seed, wish, force=None):
    with cpuenv.apply(num_workers=wish):
        return Program(seed, wish, force).run()


def assert_equal(seed, wish, ours, theirs):
    for place, (one, other) in enumerate(itertools.zip_longest(ours, theirs)):
        assert one == other, f"seed {seed}, under {wish}, event {place}: {one} is not {other}"


def compare(seed):
    plan = Program(seed, None, None)
    # Without workers, a dataset's draws would move the trainer's generators.
    reference = Program(seed, None, None, may_draw=False).run()
    runs = [under(seed, "auto", changer(seed))]
    if not plan.needs_search:
        runs.append(under(seed, seed % 4 or 4 * plan.needs_copies))
        runs.append(under(seed, 4, changer(seed + 1)))
    else:
        runs.append(under(seed, "auto", changer(seed + 1)))
    for run in runs:
        assert_equal(
            seed, run.wish, run.seen, (runs[0] if plan.moves_generators else reference).seen
        )
        assert_equal(seed, run.wish, run.noise, runs[0].noise)
    COVERED["programs"] += 1


def main(first, programs, seconds=float("inf")):
    warnings.simplefilter("ignore")
    summary.tell = lambda line: COVERED.update(["lines"])
    trial.MOST_BATCHES = 3  # these epochs are short
    gc.freeze()
    deadline = time.monotonic() + seconds
    differing = []
    for seed in itertools.takewhile(
        lambda _: time.monotonic() < deadline, range(first, first + programs)
    ):
        try:
            compare(seed)
        except Exception:
            differing.append(seed)
            print(f"seed {seed}: {traceback.format_exc()}", file=sys.stderr)
    print(json.dumps(COVERED))
    sys.exit(f"these seeds differ: {differing}" if differing else 0)


main(*map(int, sys.argv[1:]))
