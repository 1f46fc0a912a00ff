"""Train a network of MobileNetV2's shape."""

import torch
from images import normalized_conv, train
from torch import nn

# Each stage's expansion, width, blocks and stride.
STAGES = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1)]
STAGES += [(6, 160, 3, 2), (6, 320, 1, 1)]


def activated_conv(*shape: int) -> nn.Module:
    return nn.Sequential(normalized_conv(*shape), nn.ReLU6(inplace=True))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, expansion: int, stride: int) -> None:
        super().__init__()
        hidden, self.is_residual = inputs * expansion, inputs == outputs
        expand = activated_conv(inputs, hidden, 1) if expansion > 1 else nn.Identity()
        depthwise = activated_conv(hidden, hidden, 3, stride, hidden)
        self.layers = nn.Sequential(expand, depthwise, normalized_conv(hidden, outputs, 1))

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return batch + self.layers(batch) if self.is_residual else self.layers(batch)


torch.manual_seed(0)
layers, inputs = [activated_conv(3, 32, 3, 2)], 32
for expansion, width, blocks, stride in STAGES:
    for block in range(blocks):
        layers.append(InvertedResidual(inputs, width, expansion, 1 if block else stride))
        inputs = width
head = activated_conv(320, 1280, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)
train(nn.Sequential(*layers, *head), steps=3)
