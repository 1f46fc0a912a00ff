"""The trainer's side of one worker process."""

from __future__ import annotations

import contextlib
import inspect
import multiprocessing
import os
import pickle
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from multiprocessing import util
from typing import Any, NamedTuple

from torch._utils import ExceptionWrapper
from torch.utils.data import _utils

from ..errors import signals_blocked, tolerate
from . import isolation
from .link import Link, Order, Reply, Role, last_line
from .pinning import Pinner
from .seeding import Seeds

GRACE_SECONDS = 5.0  # for the batch that a worker is fetching as it is told to end, as in torch
DIED = "a worker died"
LOOP_PARAMETERS = tuple(inspect.signature(_utils.worker._worker_loop).parameters)


class LoopArguments(NamedTuple):
    """All that torch's loop for a worker takes, in any version that we know."""

    dataset: Any
    dataset_holder: list[Any]
    index_queue: Link
    data_queue: Link
    done_event: Link
    auto_collation: bool
    collate_fn: Any
    drop_last: bool
    base_seed: int
    init_fn: Any
    worker_id: int
    num_workers: int
    dataset_kind: int = 0
    persistent_workers: bool = False
    shared_seed: None = None


class Recipe(NamedTuple):
    """What all of one iterator's workers start from."""

    context: Any
    dataset: Any
    auto_collation: bool
    collate: Callable[[Any], Any]
    drop_last: bool
    init: Callable[[int], None] | None
    pinner: Pinner | None


class Request:
    """An order that a worker has, until its reply comes."""

    def __init__(self, worker: Worker, workers: int) -> None:
        self.worker, self.workers = worker, workers  # the loader had that many at the time
        self.replies: queue.SimpleQueue[Reply] = queue.SimpleQueue()

    def reply(self, timeout: float) -> Reply | None:
        with tolerate(queue.Empty):
            return self.replies.get(timeout=timeout)
        return None


class Worker:
    """Each has a connection of its own, so that one that dies or stalls holds up no other."""

    def __init__(self, number: int, is_added: bool, seeds: Seeds, pinner: Pinner | None) -> None:
        """Its thread keeps it alive, so it must hold nothing that leads back to the loader."""
        self.number, self.is_added, self.seeds, self.pinner = number, is_added, seeds, pinner
        self.sending = threading.RLock()
        self.requests: deque[Request] = deque()
        self.parent, self.began = os.getpid(), time.perf_counter()
        self.start_seconds: float | None = None  # until it was ready
        self.start_cpu = 0.0
        self.is_ready = threading.Event()
        self.deadline: float | None = None  # once it has been told to end

    def start(self, recipe: Recipe, kind: type[Link], seed: int, workers: int) -> None:
        method = recipe.context.get_start_method()
        is_forked = self.is_added and method == "fork"
        shared = isolation.open_descriptors() if is_forked else {}
        is_main = threading.current_thread() is threading.main_thread()
        self.connection, other_end = multiprocessing.Pipe()
        util.register_after_fork(self.connection, type(self.connection).close)
        role = Role(self.is_added, shared, self.parent if is_forked and is_main else 0)
        link = kind(other_end, recipe.init, role)
        arguments = LoopArguments(
            dataset=recipe.dataset,
            dataset_holder=[recipe.dataset],
            index_queue=link,
            data_queue=link,
            done_event=link,
            auto_collation=recipe.auto_collation,
            collate_fn=recipe.collate,
            drop_last=recipe.drop_last,
            base_seed=seed - self.number,  # the loop adds the worker's number
            init_fn=link.set_up,
            worker_id=self.number,
            num_workers=workers,
        )
        self.process = recipe.context.Process(
            target=_utils.worker._worker_loop,
            args=tuple(getattr(arguments, name) for name in LOOP_PARAMETERS),
            daemon=True,
        )
        # A fork server that started here would keep the signals blocked for the job's children.
        may_block = self.is_added and method != "forkserver"
        with other_end, signals_blocked() if may_block else contextlib.nullcontext():
            self.process.start()
        if self.is_added:  # it ignores SIGTERM, with which multiprocessing ends daemons
            self.process._popen.terminate = self.process._popen.kill
            self.at_exit = util.Finalize(None, self.end_and_join, exitpriority=1)
        else:
            _utils.signal_handling._set_worker_pids(id(self), (self.process.pid,))
            _utils.signal_handling._set_SIGCHLD_handler()

    def listen(self) -> None:
        """Call this once all workers have started: a fork is safest with no other thread."""
        threading.Thread(target=self.receive, name="cpuenv batches", daemon=True).start()
        self.seeds.when_known(self.send)

    def receive(self) -> None:
        """A thread, since unpickling a tensor waits for the worker that has sent it."""
        with contextlib.suppress(EOFError, OSError):
            self.start_cpu, fingerprints = self.connection.recv()
            if self.number == 0:
                self.seeds.learn(fingerprints)
            self.start_seconds = time.perf_counter() - self.began
            self.is_ready.set()
            while True:
                reply = self.unpack(self.connection.recv_bytes())
                self.requests.popleft().replies.put(reply)
                del reply
        self.deadline = self.deadline or time.perf_counter() + GRACE_SECONDS
        self.is_ready.set()
        while self.requests:
            self.requests.popleft().replies.put(Reply(trouble=DIED))

    def unpack(self, pickled: bytes) -> Reply:
        try:
            reply: Reply = pickle.loads(pickled)
        except Exception as error:
            return Reply(trouble=f"a worker's batch cannot be received ({last_line(error)})")
        if not self.pinner or reply.trouble or isinstance(reply.batch, ExceptionWrapper):
            return reply
        try:
            return reply._replace(batch=self.pinner.pin_in_thread(reply.batch))
        except Exception:
            return reply._replace(batch=ExceptionWrapper(where="in pin memory thread"))

    def ask(self, order: Order, workers: int) -> Request:
        request = Request(self, workers)
        if not order.packed:
            request.replies.put(Reply(trouble="its indices cannot be pickled"))
            return request
        self.requests.append(request)
        if self.deadline or not self.send(order):
            request.replies.put(Reply(trouble=DIED))
        return request

    def send(self, message: Order | list[int] | None) -> bool:
        with self.sending, tolerate(OSError):
            self.connection.send(message)
            return True
        return False

    def end(self, grace: float = GRACE_SECONDS) -> None:
        """Tell it to end after its present batch, which may be writing a cache."""
        if not self.is_added:  # or torch's handler of SIGCHLD would raise
            with tolerate(ValueError):
                _utils.signal_handling._remove_worker_pids(id(self))
        if self.deadline is None:
            self.deadline = time.perf_counter() + grace
            self.send(None)
        if not grace:
            self.process.kill()

    def join(self, may_wait: bool = True) -> bool:
        """After `end`. Return whether the process is gone."""
        left = (self.deadline or 0) - time.perf_counter()
        self.process.join(max(0, left) if may_wait else 0)
        if self.process.is_alive():
            if left > 0 and not may_wait:
                return False
            self.process.kill()
            self.process.join()
        if self.is_added:
            self.at_exit.cancel()
        return True

    def end_and_join(self) -> None:
        self.end()
        self.join()
