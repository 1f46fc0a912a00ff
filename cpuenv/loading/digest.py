"""Reduce a batch to a few bytes, which are equal for equal batches in any process."""

from __future__ import annotations

import ctypes
import hashlib
import pickle
from types import SimpleNamespace
from typing import Any

import torch


class Digest(pickle.Pickler):
    """Pickling reaches every part of a batch that a worker would send."""

    def __init__(self, batch: Any) -> None:
        hasher = hashlib.blake2b(digest_size=16)
        super().__init__(SimpleNamespace(write=hasher.update), protocol=4)
        self.fast = True  # no memo, which would tell equal objects from identical ones
        self.mutable: dict[int, Any] = {}  # the batch's parts that can be changed, by address
        self.dump(batch)
        self.value = hasher.digest()

    def persistent_id(self, thing: Any) -> Any:
        """Note each part. Give tensors and arrays by value, since their layout may differ."""
        if isinstance(thing, torch.Tensor):
            return self.describe_tensor(thing)
        hashing: Any = type(thing).__hash__
        if hashing in (None, object.__hash__):  # what is hashed by value is constant
            self.mutable[id(thing)] = thing
        if type(thing).__name__ in ("ndarray", "memmap"):
            if thing.flags.writeable and thing.size:
                self.mutable[thing.ctypes.data] = thing
            values = thing.tolist() if thing.dtype.hasobject else thing.tobytes()
            return str(thing.dtype), thing.shape, values
        return None

    def describe_tensor(self, tensor: Any) -> Any:
        if tensor.layout != torch.strided or tensor.is_nested:
            return None  # pickle takes it apart into plain tensors
        facts = type(tensor).__name__, str(tensor.dtype), tuple(tensor.shape), tensor.requires_grad
        if not tensor.numel():
            return facts
        dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
        if not dense.data_ptr():  # a subclass that wraps other tensors
            return None
        self.mutable[tensor.data_ptr()] = tensor
        values = ctypes.string_at(dense.data_ptr(), dense.numel() * dense.element_size())
        return facts, values, vars(tensor)
