"""Give each batch seeds of its own, so that it is the same wherever it is fetched."""

from __future__ import annotations

import ctypes
import hashlib
import pickle
import random
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

MT19937_BYTES = 625 * 4  # its words, and its position among them
BATCHES_WATCHED = 8  # at the start of an epoch, to learn which generators fetching draws from


def number_from(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=7).digest(), "little")


class TorchGenerator:
    def __init__(self) -> None:
        self.save = torch.default_generator.get_state
        self.restore = torch.default_generator.set_state
        self.seed = torch.default_generator.manual_seed  # torch.manual_seed would seed the GPUs too

    def fingerprint(self) -> int:
        return number_from(bytes(self.save().tolist()))

    def draw(self) -> None:
        torch.rand((), generator=torch.default_generator, device="cpu")


class PythonGenerator:
    def __init__(self) -> None:
        self.save, self.restore, self.seed = random.getstate, random.setstate, random.seed
        self.draw = random.random

    def fingerprint(self) -> int:
        return number_from(pickle.dumps(self.save()))


class NumpyGenerator:
    """Copies the usual algorithm's state as bytes: `get_state` and `set_state` take 0.2 ms."""

    def __init__(self, module: Any) -> None:
        self.module, self.draw = module, module.random
        self.algorithm: Any = None
        self.memory: Any = None

    def seed(self, seed: int) -> None:
        self.module.seed(seed % 2**32)

    def save(self) -> Any:
        if (algorithm := self.draw.__self__._bit_generator) is not self.algorithm:
            self.algorithm, self.memory = algorithm, None
            if type(algorithm) is self.module.MT19937:
                address = algorithm.ctypes.state_address
                self.memory = (ctypes.c_char * MT19937_BYTES).from_address(address)
        if self.memory is None:
            return self.module.get_state(legacy=False)
        # Normal numbers come in pairs. If one is left over, taking it does not move the state.
        words, normal = self.memory.raw, self.module.standard_normal()
        spare = normal if self.memory.raw == words else None
        return words, spare

    def restore(self, state: Any) -> None:
        if isinstance(state, dict):
            return self.module.set_state(state)  # type: ignore[no-any-return]
        words, spare = state
        if spare is None:
            self.module.seed(0)  # drops any spare that the fetch has left
        else:
            self.module.set_state(("MT19937", [0] * 624, 0, 1, spare))
        self.memory.raw = words

    def fingerprint(self) -> int:
        return number_from(pickle.dumps(self.module.get_state(legacy=False)))


GENERATORS: list[Any] = [TorchGenerator(), PythonGenerator()]
if "numpy" in sys.modules:  # torch imports it wherever it is installed
    GENERATORS.append(NumpyGenerator(sys.modules["numpy"].random))


def fingerprints() -> list[int]:
    """One number for the present state of each global generator."""
    return [generator.fingerprint() for generator in GENERATORS]


def seed_generators(keys: Sequence[int], batch: int) -> None:
    """`keys` has a number for each generator, and `batch` tells this batch from the others."""
    for place, generator in enumerate(GENERATORS):
        # Without `place`, torch and numpy could get one seed, and would draw the same bits.
        generator.seed(hash((keys[place], batch, place)) % 2**62)


def drawn_from(before: Sequence[int]) -> set[int]:
    """The places of the generators that have moved since they had these fingerprints."""
    return {place for place, now in enumerate(fingerprints()) if now != before[place]}


class Seeds:
    """The keys of one iterator's batches. They come from what torch's own seeds come from."""

    def __init__(self, loader: Any, base_seed: int) -> None:
        self.base_seed, self.lock = base_seed, threading.Lock()
        # A `worker_init_fn` may seed by rank, or by a constant. Then worker 0 tells the keys.
        is_known = not (loader.num_workers and loader.worker_init_fn)
        self.keys = [base_seed] * len(GENERATORS) if is_known else []
        self.listeners: list[Callable[[list[int]], object]] = []
        # Here the base seed is all that the loader's generator gives. The rest, bare, comes from
        # the trainer's generators, which fetching moves on.
        self.uses_trainers = not loader.num_workers and loader.generator is not None
        self.drawn: set[int] = set()

    def when_known(self, listener: Callable[[list[int]], object]) -> None:
        with self.lock:
            if not self.keys:
                return self.listeners.append(listener)
        listener(self.keys)

    def learn(self, keys: list[int]) -> None:
        with self.lock:
            self.keys = self.keys or keys
            listeners, self.listeners = self.listeners, []
        for listener in listeners:
            listener(self.keys)

    def take_trainers_keys(self) -> None:
        self.keys = [hash((self.base_seed, each)) for each in fingerprints()]

    def wants_draws(self, position: int) -> bool:
        return self.uses_trainers and position < BATCHES_WATCHED

    def note_draws(self, places: Iterable[int]) -> None:
        """Move the trainer's generators that a fetch has used, once, so that epochs differ."""
        for place in set(places) - self.drawn:
            self.drawn.add(place)
            GENERATORS[place].draw()
