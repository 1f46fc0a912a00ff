"""A worker's side of its connection to the trainer. Torch's own loop runs the worker."""

from __future__ import annotations

import os
import pickle
import queue
import threading
import time
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import torch
from torch._utils import ExceptionWrapper

from ..errors import tolerate
from ..system.lifetime import die_with
from ..system.schedstat import times_of
from . import isolation
from .contents import OWN_GENERATOR, Contents
from .digest import Digest
from .seeding import drawn_from, fingerprints, seed_generators


class Order(NamedTuple):
    packed: bytes
    seed: int
    wants_draws: bool


class Ready(NamedTuple):
    """A worker's first message."""

    cpu_seconds: float
    fingerprints: list[int]
    """Of the generators, as the job's `worker_init_fn` has left them."""


class Reply(NamedTuple):
    batch: Any = None
    """Or torch's wrapper of an exception."""
    loading: float = 0.0
    """Seconds, less those that the worker queued for a CPU."""
    loading_cpu: float = 0.0
    draws: Any = ()
    """The places of the global generators that the fetch drew from."""
    trouble: str | None = None
    """Why there is no batch."""
    hazard: str | None = None
    """What a trial's worker has found."""


class Role(NamedTuple):
    is_added: bool
    """The script would not have this worker."""
    shared: dict[int, int]
    """The descriptors that an added worker got from the job."""
    parent: int
    """The trainer's id if its main thread forked the worker, since the kernel goes by threads."""


def clocks() -> tuple[float, float]:
    """This thread's time, less its queueing for a CPU; and its CPU time."""
    return time.perf_counter() - times_of("thread-self")[1], time.thread_time()


def last_line(error: object) -> str:
    text = error.exc_msg if isinstance(error, ExceptionWrapper) else repr(error)
    return str(text).strip().splitlines()[-1][:200]


class Link:
    """Serves torch's loop as its queue of indices, its queue of batches and its event to end."""

    may_write = True

    def __init__(self, connection: Any, init: Callable[[int], None] | None, role: Role) -> None:
        self.connection, self.init, self.role = connection, init, role
        self.keys: list[int] = []
        self.is_ending = False
        self.next: list[Order | None] = []

    def set_up(self, worker_id: int) -> None:
        """Runs as the `worker_init_fn`."""
        if self.role.is_added:
            isolation.ignore_signals()
            isolation.separate(self.role.shared, self.may_write)
            if self.role.parent:
                die_with(self.role.parent)
        self.orders: queue.SimpleQueue[Order | None] = queue.SimpleQueue()
        threading.Thread(target=self.receive, name="cpuenv orders", daemon=True).start()
        try:
            if self.init:
                self.init(worker_id)
        finally:
            self.send(Ready(time.process_time(), fingerprints() if self.init else []))

    def receive(self) -> None:
        """A thread, so that the trainer never waits to send, and its death is seen at once.

        Orders may come before the generators' keys, and then wait for those.
        """
        early: list[Order] = []
        try:
            while (message := self.connection.recv()) is not None:
                if isinstance(message, Order):
                    early.append(message)
                else:
                    self.keys = message
                while self.keys and early:
                    self.orders.put(early.pop(0))
        except (EOFError, OSError):
            os._exit(0)
        self.is_ending = True
        self.orders.put(None)

    def send(self, message: Any) -> None:
        pickled = ForkingPickler.dumps(message)
        with tolerate(OSError):  # the trainer has ended
            self.connection.send_bytes(pickled)

    def poll(self, timeout: float = 0) -> bool:
        if not self.next:
            with tolerate(queue.Empty):
                self.next.append(self.orders.get(timeout=timeout))
        return bool(self.next)

    @property
    def _reader(self) -> Link:
        """As a real queue has, for the patch that gives memory back while no order waits."""
        return self

    def get(self, timeout: float) -> tuple[int, Any] | None:
        if not self.poll(timeout):
            raise queue.Empty
        if (order := self.next.pop()) is None:
            return None
        indices = pickle.loads(order.packed)
        seed_generators(self.keys, order.seed)
        self.order, self.generators = order, order.wants_draws and fingerprints()
        self.began = clocks()
        return 0, indices

    def put(self, result: tuple[int, Any]) -> None:
        loading, cpu = (now - then for now, then in zip(clocks(), self.began))
        draws = drawn_from(self.generators) if self.generators else ()
        reply = Reply(result[1], max(loading, cpu), cpu, draws=draws)
        try:
            self.send(reply._replace(hazard=self.hazard_in(reply.batch)))
        except Exception as error:
            self.send(Reply(trouble=f"a worker failed to send its batch ({last_line(error)})"))

    def hazard_in(self, batch: Any) -> str | None:
        return None

    def is_set(self) -> bool:
        return self.is_ending

    def cancel_join_thread(self) -> None:
        pass

    def close(self) -> None:
        pass


HOLDS_OWN_OBJECTS = "its batches hold the dataset's own objects, which the loop may change"


class TrialLink(Link):
    """Writes nothing, and looks for what a comparison of batches would miss."""

    may_write = False
    first: tuple[int, Digest] | None = None

    def hazard_in(self, batch: Any) -> str | None:
        if isinstance(batch, ExceptionWrapper):
            return None
        if self.first is None:
            ForkingPickler.dumps(batch)  # moves its tensors to shared memory, and so elsewhere
            self.first = self.order.seed, Digest(batch)
            # The job's `worker_init_fn` may have given the dataset one.
            if OWN_GENERATOR in Contents(torch.utils.data.get_worker_info().dataset).hazards:
                return f"it holds {OWN_GENERATOR}"
        elif self.first[0] == self.order.seed:
            in_both = self.first[1].mutable.keys() & Digest(batch).mutable.keys()
            # Classes and other constants are in a copy too.
            if in_both - Digest(pickle.loads(pickle.dumps(batch))).mutable.keys():
                return HOLDS_OWN_OBJECTS
        return None
