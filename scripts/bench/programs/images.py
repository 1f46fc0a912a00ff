"""A training loop on made-up images of ImageNet's size."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def train(model: nn.Module, steps: int, batch_size: int = 32) -> None:
    device, count = "cuda" if torch.cuda.is_available() else "cpu", steps * batch_size
    pixels = torch.randint(256, (count, 3, 224, 224), dtype=torch.uint8)
    data = TensorDataset(pixels, torch.randint(1000, (count,)))
    optimizer = torch.optim.SGD(model.to(device).parameters(), lr=0.01, momentum=0.9)
    for images, labels in DataLoader(data, batch_size, shuffle=True):
        loss = nn.functional.cross_entropy(model(images.to(device) / 255), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(loss.item())


def normalized_conv(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))
