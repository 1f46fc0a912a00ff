"""The torch workloads. Each builder returns a function that does one step."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from train_example import TwoTowers, matching_pairs

Step = Callable[[], object]


def training(model: nn.Module, loss: Callable[[], Tensor]) -> Step:
    optimizer = torch.optim.Adam(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def regression(model: nn.Module, *shape: int) -> Step:
    batch = torch.randn(shape)
    return training(model, lambda: model(batch).square().mean())


def dssm() -> Step:
    model = TwoTowers()
    return training(model, lambda: model(*matching_pairs(256)))


def perceptron() -> nn.Module:
    return nn.Sequential(nn.Linear(572, 512), nn.ReLU(), nn.Linear(512, 512))


def mlp() -> Step:
    return regression(perceptron(), 64, 572)


def tiny() -> Step:
    """Too small to gain from a second thread."""
    return regression(nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32)), 64, 32)


def tiny_fed() -> Step:
    """The same, on batches from a DataLoader."""
    model = nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32))
    order = itertools.cycle(range(100))
    batches = iter(torch.utils.data.DataLoader(torch.randn(100, 64, 32), None, sampler=order))
    return training(model, lambda: model(next(batches)).square().mean())


def tiny_transformer() -> Step:
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return regression(nn.TransformerEncoder(layer, 6), 4, 8, 8)


def conv() -> Step:
    layers: list[nn.Module] = []
    for inputs, outputs in (3, 32), (32, 64):
        layers += nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    return regression(nn.Sequential(*layers, nn.Flatten(), nn.Linear(4096, 10)), 64, 3, 32, 32)


def wide_conv() -> Step:
    """Each activation takes 32 MiB."""
    layers = nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()
    head = nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    return regression(nn.Sequential(*layers, *head), 64, 3, 64, 64)


def transformer() -> Step:
    layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    return regression(nn.TransformerEncoder(layer, 2), 16, 64, 128)


def ragged() -> Step:
    """Two batches of 32 to 159 tokens. Their lengths change, but each step has the same work."""
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), 2)
    offsets = (step * 37 % 128 for step in itertools.count())
    lengths = (length for offset in offsets for length in (32 + offset, 159 - offset))
    train = training(model, lambda: model(torch.randn(16, next(lengths), 128)).square().mean())
    return lambda: (train(), train())


def batch_norm(*shape: int) -> Step:
    layer = nn.BatchNorm1d(shape[1])
    # Drawing every value would take longer than the measurement.
    batch, gradient = (torch.randn(997, *shape[1:])[torch.arange(shape[0]) % 997] for _ in range(2))
    batch.requires_grad_()

    def step() -> None:
        batch.grad = None
        layer(batch).backward(gradient)

    return step


class RaggedBatches(torch.utils.data.Dataset):
    """Batches of 128 to 1,151 rows, so that no two steps ask for the same block sizes."""

    def __getitem__(self, index: int) -> Tensor:
        return torch.randn(128 + index * 389 % 1024, 572)


def loader() -> Step:
    model = perceptron()
    batches = iter(
        torch.utils.data.DataLoader(
            RaggedBatches(), batch_size=None, sampler=itertools.count(), num_workers=2
        )
    )
    return training(model, lambda: model(next(batches)).square().mean())
