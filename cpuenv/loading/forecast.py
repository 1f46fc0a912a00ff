"""Learn a sampler's next indices from a forked copy of it, which leaves the real one untouched."""

from __future__ import annotations

import io
import itertools
import os
import pickle
import random
import signal
from collections.abc import Iterator
from multiprocessing import Pipe
from typing import Any

import torch

from ..errors import attempt, signals_blocked, tolerate
from ..system.lifetime import die_with
from . import isolation
from .contents import Contents

FIRST_WAIT_SECONDS = 5.0
UNREADABLE = "its sampler cannot be read ahead"
KEEPS_POSITION = "its sampler keeps its position, which a checkpoint may save"


def make_tensor(values: Any, dtype: Any, device: str) -> Any:
    return torch.tensor(values, dtype=dtype, device=device)


class IndexPickler(pickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        """A tensor's own pickle holds an address, and all of the tensor that it is a view of."""
        if type(thing) is not torch.Tensor:
            return NotImplemented
        return make_tensor, (thing.tolist(), thing.dtype, str(thing.device))


def pack(indices: Any) -> bytes:
    """Pickle indices, so that equal ones give equal bytes. Empty if they cannot be pickled."""
    if type(indices) is list and set(map(type, indices)) == {int}:  # the usual case, done quickly
        return pickle.dumps(indices, 4)
    pickler = IndexPickler(stream := io.BytesIO(), protocol=4)
    pickler.fast = True  # no memo, which would tell equal objects from identical ones
    with attempt(Exception):
        pickler.dump(indices)
        return stream.getvalue()
    return b""


class Forecast:
    def __init__(self, sampler: Any, iterator: Iterator[Any], position: int) -> None:
        self.sampler, self.iterator = sampler, iterator
        self.position = position  # of the next batch that the copy sends
        self.pid, self.parent, self.has_ended = 0, os.getpid(), False

    def start(self) -> str | None:
        """Return why there can be no forecast, if so."""
        if not hasattr(os, "fork"):
            return UNREADABLE
        descriptors, state = isolation.open_descriptors(), random.getstate()
        self.reader, writer = Pipe(duplex=False)
        with signals_blocked():  # for good, in the copy
            self.pid = os.fork()
            if not self.pid:
                try:
                    self.reader.close()
                    isolation.separate(descriptors, may_write=False)
                    die_with(self.parent)
                    random.setstate(state)  # a fork seeds it anew
                    self.send_all(writer)
                finally:
                    os._exit(0)
        writer.close()
        with tolerate(EOFError):
            if self.reader.poll(FIRST_WAIT_SECONDS):
                return self.reader.recv_bytes().decode() or None
        return UNREADABLE

    def send_all(self, writer: Any) -> None:
        """Runs in the copy. The first message is the obstacle, or empty."""
        contents = Contents(self.sampler)
        packed = map(pack, self.iterator)
        first = next(packed, b"")
        has_changed = contents.has_changed()
        second = next(packed, b"")
        # A change at the last batch is the sampler's step to its next epoch.
        writer.send_bytes(KEEPS_POSITION.encode() if has_changed and second else b"")
        for each in itertools.takewhile(bool, itertools.chain([first, second], packed)):
            writer.send_bytes(each)  # blocks while the pipe is full

    def at(self, position: int) -> bytes | None:
        """The packed indices of that batch, if the copy has got so far."""
        try:
            while self.pid and self.position <= position and self.reader.poll():
                packed = self.reader.recv_bytes()
                self.position += 1
                if self.position > position:
                    return packed
        except EOFError:
            self.has_ended = True
            self.stop()
        return None

    def stop(self) -> None:
        if self.pid and self.parent == os.getpid():
            pid, self.pid = self.pid, 0
            with tolerate(OSError):  # the job may have waited for it already
                if os.waitpid(pid, os.WNOHANG) == (0, 0):
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)
