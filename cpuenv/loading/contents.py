"""Look through a dataset for what would go wrong in a copy of it, and notice when it changes."""

from __future__ import annotations

import ctypes
import io
import logging
import random
import socket
import sys
import zlib
from collections import deque
from collections.abc import Iterator
from functools import partial
from operator import is_
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

from ..errors import attempt
from ..system.source import is_installed

MOST_OBJECTS, ITEMS_SEARCHED, ITEMS_WATCHED, NUMBERS_WATCHED = 400, 16, 512, 2048
PLAIN = (str, bytes, int, float, complex, type(None), range, logging.Logger)
CONTAINERS = (list, tuple, set, frozenset, deque)
OWN_GENERATOR = "its own random generator, which workers would replay"


def is_the_scripts(thing: Any) -> bool:
    """Whether a class, a function or a module is the job's own, and no library's."""
    name = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
    path = getattr(sys.modules.get(name), "__file__", None) or ""
    return name == "__main__" or bool(path and not is_installed(path))


def names_in(code: CodeType) -> set[str]:
    inner = (names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def spread(items: Any, most: int) -> list[Any]:
    """Up to about `most` of a container's values."""
    if isinstance(items, (list, tuple)):
        return list(items[:: len(items) // most + 1])
    values = items.values() if hasattr(items, "values") else items
    return [value for value, _ in zip(values, range(most))]


def hazard(thing: Any) -> str | None:
    numpy, kind = sys.modules.get("numpy"), type(thing)
    generators: tuple[type, ...] = random.Random, torch.Generator
    shared = [random.random.__self__, torch.default_generator]  # type: ignore[attr-defined]
    if numpy:
        generators += numpy.random.Generator, numpy.random.RandomState
        shared.append(numpy.random.random.__self__)
    if isinstance(thing, generators):
        is_seeded_by_us = any(thing is each for each in shared)
        return None if is_seeded_by_us else OWN_GENERATOR
    if isinstance(thing, io.IOBase):
        is_harmless = (
            thing.closed or isinstance(thing, io.BytesIO) or thing in (sys.stdout, sys.stderr)
        )
        return None if is_harmless else "an open file, whose position workers would share"
    is_connection = kind.__name__.lower().endswith(("connection", "cursor"))
    if isinstance(thing, socket.socket) or is_connection or kind.__module__.startswith("h5py"):
        return f"an open {kind.__module__}.{kind.__name__}, which workers cannot share"
    if isinstance(thing, torch.Tensor) and not thing.is_cpu:
        return f"a tensor on the device {thing.device}"
    return "an iterator, which each worker would repeat" if hasattr(kind, "__next__") else None


def columns_of(table: Any) -> list[Any]:
    return [block.values for block in table._mgr.blocks]


def tensor_state(tensor: Any) -> tuple[int, ...]:
    """A write through `.data` or through a numpy view leaves the version as it was."""
    version = 0 if tensor.is_inference() else tensor._version
    if not (tensor.is_cpu and tensor.layout == torch.strided and tensor.data_ptr()):
        return (version,)
    storage = tensor.untyped_storage()  # `numpy()` would forbid the job to resize it
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    step = storage.nbytes() // NUMBERS_WATCHED | 1  # odd, to meet each byte of a number
    return version, tensor.data_ptr(), hash(memory[::step])


class Contents:
    """What can be reached from a dataset: attributes, items, and the globals in its code."""

    def __init__(self, *roots: object) -> None:
        self.hazards: list[str] = []
        self.watched: list[Any] = []  # containers, arrays and tensors
        self.variables: list[tuple[Any, str]] = []
        self.cells: list[Any] = []
        self.tables: list[Any] = []  # pandas's
        waiting = deque(roots)
        seen: dict[int, object] = {}
        while waiting and len(seen) < MOST_OBJECTS:
            thing = waiting.popleft()
            if not isinstance(thing, PLAIN) and id(thing) not in seen:
                seen[id(thing)] = thing
                self.hazards += filter(None, [hazard(thing)])
                waiting.extend(self.parts_of(thing))
        self.before = self.state()

    def parts_of(self, thing: Any) -> Iterator[Any]:
        if isinstance(thing, (dict, *CONTAINERS)):
            self.watched.append(thing)
            yield from spread(thing, ITEMS_SEARCHED)
        elif isinstance(thing, torch.Tensor) or type(thing).__name__ == "ndarray":
            self.watched.append(thing)
        elif isinstance(thing, getattr(sys.modules.get("pandas.core.generic"), "NDFrame", ())):
            self.tables.append(thing)  # its other attributes change as it is read
            yield from columns_of(thing)
        elif isinstance(thing, FunctionType):
            yield from self.parts_of_function(thing)
        elif isinstance(thing, partial):
            yield from (thing.func, thing.args, thing.keywords)
        elif isinstance(thing, (MethodType, staticmethod, classmethod)):
            yield from (thing.__func__, getattr(thing, "__self__", None))
        elif isinstance(thing, type):
            for kind in filter(is_the_scripts, thing.__mro__):
                names = [name for name in vars(kind) if name not in ("__init__", "_abc_impl")]
                yield from self.watch(vars(kind), names)
        elif not isinstance(thing, ModuleType):
            if isinstance(attributes := getattr(thing, "__dict__", None), dict):
                self.watched.append(attributes)
                yield from attributes.values()
            slots = (n for kind in type(thing).__mro__ for n in vars(kind).get("__slots__", ()))
            yield from (getattr(thing, name, None) for name in slots)
            yield from (type(thing), getattr(thing, "__self__", None) if callable(thing) else None)

    def parts_of_function(self, function: FunctionType) -> Iterator[Any]:
        if is_the_scripts(function):
            names = names_in(function.__code__)
            for value in self.watch(function.__globals__, names):
                is_module = isinstance(value, ModuleType) and is_the_scripts(value)
                yield from self.watch(vars(value), names) if is_module else [value]
            self.cells += function.__closure__ or ()
            yield from (cell.cell_contents for cell in function.__closure__ or ())
            yield function.__defaults__

    def watch(self, namespace: Any, names: Any) -> list[Any]:
        present = [name for name in names if name in namespace]
        self.variables += ((namespace, name) for name in present)
        return [namespace[name] for name in present]

    def state(self) -> tuple[list[Any], list[object]]:
        """Objects to compare by identity, and numbers to compare by value."""
        objects = [namespace.get(name) for namespace, name in self.variables]
        objects += (cell.cell_contents for cell in self.cells)
        objects += (column for table in self.tables for column in columns_of(table))
        numbers: list[object] = []
        for thing in self.watched:
            if isinstance(thing, torch.Tensor):
                numbers.append(tensor_state(thing))
            elif isinstance(thing, (dict, *CONTAINERS)):
                numbers.append(len(thing))
                objects += spread(thing, ITEMS_WATCHED) if thing else ()
            else:
                sample = thing.flat[:: thing.size // NUMBERS_WATCHED + 1]
                numbers.append(zlib.crc32(sample.tobytes()))
        return objects, numbers

    def has_changed(self) -> bool:
        with attempt(Exception):  # as when another thread changes it meanwhile
            (objects, numbers), (earlier, earlier_numbers) = self.state(), self.before
            return numbers != earlier_numbers or not all(map(is_, objects, earlier))
        return True
