"""Train ResNet-18."""

import torch
from images import normalized_conv, train
from torch import nn


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = normalized_conv(inputs, outputs, 3, stride)
        self.second = normalized_conv(outputs, outputs, 3)
        self.shortcut = normalized_conv(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(batch).relu_()).add_(self.shortcut(batch)).relu_()


torch.manual_seed(0)
widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
stem = normalized_conv(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
train(nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head), steps=4)
