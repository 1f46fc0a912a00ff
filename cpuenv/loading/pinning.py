"""`pin_memory`, for the threads that receive batches."""

from __future__ import annotations

import threading
from typing import Any

import torch
from torch.utils.data import _utils

from ..libraries.library import PER_THREAD
from ..libraries.pools import known_pools


class Pinner:
    """Make this in the trainer's thread: the current device is that thread's."""

    def __init__(self, device: str | None) -> None:
        self.device, self.thread = device, threading.local()
        if hasattr(getattr(torch, "accelerator", None), "set_device_index"):
            self.index = torch.accelerator.current_device_index()
            self.select = torch.accelerator.set_device_index
        else:
            module = getattr(torch, torch.device(device or "cuda").type)
            self.index, self.select = module.current_device(), module.set_device
        self.pools = [p for p in known_pools() if p.key != p.name and p.scope == PER_THREAD]

    def pin(self, batch: Any) -> Any:
        return _utils.pin_memory.pin_memory(batch, self.device)

    def pin_in_thread(self, batch: Any) -> Any:
        if not vars(self.thread):
            self.select(self.index)
            torch.get_num_threads()  # in a new thread, its first call sets the count
            for pool in self.pools:  # or each thread's copying would start a team
                pool.write(1)
            self.thread.is_set_up = True
        return self.pin(batch)
