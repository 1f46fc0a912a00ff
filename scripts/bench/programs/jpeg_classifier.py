"""Decode and crop JPEGs in two workers, and train a small convolutional net on them."""

import torch
from photos import Photos
from torch import nn
from torch.utils.data import DataLoader

if __name__ == "__main__":
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layers: list[nn.Module] = []
    for inputs, outputs in (3, 16), (16, 32), (32, 64):
        layers += nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs)
        layers += nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 2))
    optimizer = torch.optim.SGD(model.to(device).parameters(), lr=0.01, momentum=0.9)
    for images, labels in DataLoader(Photos(1400), batch_size=32, shuffle=True, num_workers=2):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images.to(device)), labels.to(device)).backward()
        optimizer.step()
