"""A dataset of JPEGs: random crops of the two photographs that come with scikit-learn."""

import importlib.util
import random
from pathlib import Path

import numpy
import torch
from PIL import Image

FOLDER = Path(importlib.util.find_spec("sklearn").origin).parent / "datasets/images"


class Photos(torch.utils.data.Dataset):
    def __init__(self, count: int) -> None:
        self.count, self.paths = count, sorted(FOLDER.glob("*.jpg"))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        left, top = random.randrange(300), random.randrange(100)
        with Image.open(self.paths[index % 2]) as photo:
            crop = photo.crop((left, top, left + 320, top + 320)).resize((64, 64))
        return torch.from_numpy(numpy.array(crop)).permute(2, 0, 1) / 255, index % 2
