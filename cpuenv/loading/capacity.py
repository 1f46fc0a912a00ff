"""How many workers fit the machine's limits."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import torch

from ..errors import tolerate
from ..job.limits import free_bytes, read_limits
from ..system import procfs
from ..topology.root import LiveRoot
from .contents import Contents

MOST_WORKERS = 64
SPARE_BYTES, SPARE_FILES, FILES_A_WORKER = 256 << 20, 64, 6
COPIED_BY_A_FORK = 0.25  # of the trainer's memory, as Python writes to the objects that it reads
SPARSE_ENTRY_BYTES = 24  # a value and two indices


class BatchSize(NamedTuple):
    bytes: int = 1
    tensors: int = 0
    is_on_device: bool = False


def size_of(batch: Any) -> BatchSize:
    parts = Contents(batch).watched
    tensors = [each for each in parts if isinstance(each, torch.Tensor)]
    arrays = [each for each in parts if type(each).__name__ == "ndarray"]
    size = sum(map(bytes_in, tensors)) + sum(each.nbytes for each in arrays)
    return BatchSize(size or 1, len(tensors), not all(each.is_cpu for each in tensors))


def bytes_in(tensor: Any) -> int:
    if "sparse" in str(tensor.layout):
        return int(tensor._nnz() * SPARSE_ENTRY_BYTES)
    return int(tensor.numel() * tensor.element_size())


def most_workers(workers: int, batch: BatchSize, ahead: int, is_fork: bool, trainers: int) -> int:
    """Take at most half of what is free, so that all ranks may do the same at once.

    There are `workers` now, and each fetches `ahead` batches ahead.
    """
    trainers_memory = int(procfs.status_field("self", "RssAnon") or 0) << 10
    batches = ahead * batch.bytes
    each = (COPIED_BY_A_FORK if is_fork else 1) * trainers_memory + batches
    room = [(free_bytes() - SPARE_BYTES) / each / trainers / 2]
    if hasattr(os, "statvfs"):
        with tolerate(OSError):
            space = os.statvfs("/dev/shm")
            free = space.f_bavail * space.f_frsize
            room.append((free / trainers / 2 - 2 * batch.bytes) / batches)
    if files := read_limits(LiveRoot()).files:
        unused = files - len(procfs.numbered("/proc/self/fd")) - SPARE_FILES
        room.append(unused / 2 / (FILES_A_WORKER + ahead * batch.tensors))
    return max(0, min(MOST_WORKERS, workers + int(min(room))))
