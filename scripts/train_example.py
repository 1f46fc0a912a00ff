#!/usr/bin/env python3
"""Train a two-tower (DSSM) text matcher on generated data, and print how fast it goes.

    cpuenv run -- python scripts/train_example.py
    cpuenv run --trainers 2 --spawn -- python scripts/train_example.py

It uses DistributedDataParallel over gloo whenever WORLD_SIZE is above 1.
"""

from __future__ import annotations

import argparse
import os
import sys
import time

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

VOCABULARY = 30_000
WORDS_PER_TOPIC = 30
QUERY_WORDS = 8
DOCUMENT_WORDS = 32
SOFTMAX_SHARPNESS = 10.0


def matching_pairs(size: int) -> tuple[Tensor, Tensor]:
    """Return queries and documents as word ids. Each pair draws on one topic's words."""
    topics = torch.randint(VOCABULARY // WORDS_PER_TOPIC, (size, 1)) * WORDS_PER_TOPIC
    queries = topics + torch.randint(WORDS_PER_TOPIC, (size, QUERY_WORDS))
    documents = topics + torch.randint(WORDS_PER_TOPIC, (size, DOCUMENT_WORDS))
    return queries, documents


class TwoTowers(nn.Module):
    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.words = nn.EmbeddingBag(VOCABULARY, width)
        self.query_tower, self.document_tower = (
            nn.Sequential(nn.Linear(width, 300), nn.Tanh(), nn.Linear(300, width)) for _ in range(2)
        )

    def forward(self, queries: Tensor, documents: Tensor) -> Tensor:
        """Return the loss, with the batch's other documents as each query's negatives."""
        asked = functional.normalize(self.query_tower(self.words(queries)))
        offered = functional.normalize(self.document_tower(self.words(documents)))
        scores = SOFTMAX_SHARPNESS * asked @ offered.T
        return functional.cross_entropy(scores, torch.arange(len(queries)))


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=positive, default=100, help="default: 100")
    parser.add_argument("--batch", type=positive, default=256, help="default: 256")
    arguments = parser.parse_args()

    rank = int(os.environ.get("RANK", "0"))
    in_group = int(os.environ.get("WORLD_SIZE", "1")) > 1

    def say(text: str) -> None:
        # One write a line, so that the ranks' lines do not mix.
        sys.stdout.write(f"rank {rank}: {text}\n" if in_group else f"{text}\n")
        sys.stdout.flush()

    torch.manual_seed(rank)
    model: nn.Module = TwoTowers()
    if in_group:
        distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)

    cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else ["any"]
    say(f"threads {torch.get_num_threads()}, CPUs {','.join(map(str, cpus))}")
    started = time.perf_counter()
    for step in range(1, arguments.steps + 1):
        optimizer.zero_grad()
        loss = model(*matching_pairs(arguments.batch))
        loss.backward()
        optimizer.step()
        if step in (1, arguments.steps) or step % 50 == 0:
            rate = step * arguments.batch / (time.perf_counter() - started)
            say(f"step {step}: loss {loss.item():.3f}, {rate:.0f} samples/s")
    if in_group:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
