"""Change the workers at random batches, and compare with fixed counts and with torch's own."""

import random

import numpy
import torch
from torch.utils.data import DataLoader, SubsetRandomSampler

import cpuenv

FAULTY = 13


class Noisy:
    def __init__(self, size, fails):
        self.size, self.fails, self.epoch = size, fails, 0

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if self.fails and index == FAULTY:
            raise KeyError(index)
        rows = torch.rand(2, 100_000)  # more threads would sum these in another order
        sums = float(rows.sum()), float(rows[0] @ rows[1])
        return torch.tensor([index, self.epoch, *sums, numpy.random.random(), random.random()])


class Lazy:
    """Draws each index from the trainer's generator."""

    def __iter__(self):
        return (int(torch.randint(20, [])) for _ in range(20))


def batches(case, counts):
    """`counts` gives the workers to want after each batch."""
    choose = random.Random(case)
    torch.manual_seed(case), random.seed(case), numpy.random.seed(case)
    data, size = Noisy(choose.randint(20, 40), case % 3 == 0), choose.choice([None, 1, 3])
    order = [
        {"shuffle": True},
        {"sampler": SubsetRandomSampler(range(20))},
        {},
        {"sampler": Lazy()},
    ]
    order += [{"shuffle": True, "generator": torch.Generator().manual_seed(1)}] * 2
    options = {"drop_last": bool(size and case % 2), "persistent_workers": choose.random() < 0.5}
    loader, seen = DataLoader(data, size, num_workers=1, **options, **order[case % 6]), []
    assert case % 6 == 3 or len(iter(loader)) == len(loader)
    for epoch in range(3):
        data.epoch = 0 if loader.persistent_workers else epoch
        iterator, last = iter(loader), choose.choice([5, 99])
        for _ in range(last):
            try:
                seen.append(next(iterator).view(-1, 6))
            except KeyError:
                seen.append(torch.full((1, 6), -1.0))
            except StopIteration:
                break
            if counts:
                iterator.count.wanted = counts()
        seen.append(torch.full((1, 6), (torch.rand(1) + random.random()).item()))
    return torch.cat(seen)


for case in range(6):
    bare, results = batches(case, None), []
    for fixed in 0, 3:
        with cpuenv.apply(num_workers=fixed):
            results.append(batches(case, None))
    changes = random.Random(case)
    with cpuenv.apply(num_workers=2):
        results.append(batches(case, lambda: changes.choice([0, 0, 1, 2, 4])))  # noqa: B023
    assert all(each.equal(results[0]) for each in results), case
    assert case % 6 == 3 or results[0][:, :2].equal(bare[:, :2]), case
    draws = results[0][results[0][:, 0] >= 0][:, 4]
    assert len(draws.unique()) == len(draws), case
print("same")
