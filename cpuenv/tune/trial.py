"""Run the user's command under one plan, score it, and leave nothing of it behind."""

import contextlib
import ctypes
import math
import os
import re
import selectors
import signal
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TextIO

from ..doctor.counters import named_numbers
from ..job.program import Program
from ..launcher.execute import become
from ..launcher.spawn import become_rank, group_variables
from ..launcher.supervise import Supervisor, shell_status, signal_group
from ..steps.timing import RATE_FILE
from ..system import procfs
from ..system.tree import ProcessTree
from .candidates import Candidate
from .scores import Readings, numbers_in
from .search import Trial

PR_SET_CHILD_SUBREAPER = 36
POLL_SECONDS, EXIT_POLL_SECONDS, GRACE_SECONDS = 0.2, 0.002, 0.5
KEPT_LINES, LONGEST_LINE = 30, 1 << 16
WALL, METRIC, STEPS = "wall time", "metric", "step rate"


@dataclass
class Session:
    """What all the trials of one `cpuenv tune` share."""

    program: Program
    command: Sequence[str]
    spawn: bool
    metric: re.Pattern[str] | None
    minimize: bool
    budget: float
    supervisor: Supervisor
    rate_file: Path

    def __post_init__(self) -> None:
        self.deadline = time.monotonic() + self.budget - GRACE_SECONDS * min(1, self.budget / 10)
        self.window = min(max(self.budget / 100, 1.0), 20.0)
        self.basis = METRIC if self.metric else None  # else the first trial shows which it is
        if sys.platform == "linux":  # orphans, such as torchrun's workers, stay within our sight
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def run(self, candidate: Candidate, limit: float) -> Trial:
        self.rate_file.write_text("")
        with open(self.rate_file) as rates, selectors.DefaultSelector() as outputs:
            running = Running(self, rates, outputs)
            try:
                running.start(candidate)
                return running.follow(limit)
            finally:
                running.stop()


class Running:
    def __init__(self, session: Session, rates: TextIO, outputs: selectors.BaseSelector) -> None:
        self.session, self.rates, self.outputs = session, rates, outputs
        self.leaders: list[int] = []
        self.alive: set[int] = set()
        self.tree = ProcessTree(os.getpid())
        self.readings: dict[int, Readings] = defaultdict(Readings)
        self.unfinished: dict[int, bytes] = defaultdict(bytes)
        self.lines: deque[str] = deque(maxlen=KEPT_LINES)
        self.peak_bytes = 0
        self.started = time.monotonic()

    def start(self, candidate: Candidate) -> None:
        session, setup = self.session, candidate.setup
        # Unbuffered, or a running score would sit in Python's buffer until the job ends.
        extra = {RATE_FILE: str(session.rate_file), "PYTHONUNBUFFERED": "1"}
        job = setup, session.program, session.command
        starts: list[Callable[[], object]]
        if session.spawn:
            shared = group_variables(setup.plan.trainers) | extra
            starts = [
                partial(become_rank, *job, rank, shared) for rank in range(setup.plan.trainers)
            ]
        else:
            starts = [partial(become, *job, extra)]
        self.started = time.monotonic()
        for start in starts:
            reading, writing = os.pipe()
            self.outputs.register(reading, selectors.EVENT_READ)
            self.leaders.append(session.supervisor.start(partial(redirected, writing, start)))
            self.alive.add(self.leaders[-1])
            os.close(writing)

    def follow(self, limit: float) -> Trial:
        next_poll = self.started + EXIT_POLL_SECONDS * 10
        while True:
            # A closed output means that the exit is near, and its moment is the score.
            pause = (
                POLL_SECONDS
                if len(self.outputs.get_map()) >= len(self.alive)
                else EXIT_POLL_SECONDS
            )
            self.read_output(
                min(pause, max(0, min(next_poll, self.started + limit) - time.monotonic()))
            )
            status, now = self.collect_exits(), time.monotonic()
            if status or not self.alive:
                while self.read_output(0) and time.monotonic() < now + GRACE_SECONDS:
                    pass
                self.read_rates()
                return self.result(now, f"ended with status {status}" if status else None)
            if now >= next_poll:
                self.read_rates()
                self.measure_memory()
                next_poll = now + min(POLL_SECONDS, now - self.started)
            window = self.session.window
            if self.readings and all(
                each.is_enough(now, window) for each in self.readings.values()
            ):
                return self.result(now)
            if now >= self.started + limit:
                return Trial(now - self.started, output="\n".join(self.lines))

    def collect_exits(self) -> int:
        for pid in list(self.alive):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                self.alive.remove(pid)
                if status:
                    return shell_status(status)
        return 0

    def read_output(self, timeout: float) -> bool:
        ready = self.outputs.select(timeout)
        for key, _ in ready:
            data = os.read(key.fd, LONGEST_LINE)
            *lines, rest = re.split(rb"[\r\n]+", self.unfinished[key.fd] + (data or b"\n"))
            self.unfinished[key.fd] = rest[-LONGEST_LINE:]
            for line in (line.decode(errors="replace") for line in lines if line):
                self.lines.append(line)
                for value in numbers_in(line, self.session.metric) if self.session.metric else ():
                    self.readings[key.fd].add(value, time.monotonic())
            if not data:
                self.outputs.unregister(key.fd)
                os.close(key.fd)
        return bool(ready)

    def read_rates(self) -> None:
        if self.session.basis in (None, STEPS):
            for line in self.rates.readlines():
                with contextlib.suppress(ValueError, ZeroDivisionError):
                    pid, steps, seconds = line.split()
                    self.readings[int(pid)].add(int(steps) / float(seconds), time.monotonic())

    def members(self) -> list[int]:
        return [
            pid
            for pid in self.tree.refresh()
            if pid not in (os.getpid(), self.session.supervisor.guard)
        ]

    def measure_memory(self) -> None:
        statuses = (named_numbers(procfs.read(pid, "status")) for pid in self.members())
        self.peak_bytes = max(
            self.peak_bytes, sum(status.get(b"VmHWM", 0) for status in statuses) << 10
        )

    def result(self, now: float, failure: str | None = None) -> Trial:
        session, seconds = self.session, now - self.started
        session.basis = session.basis or (STEPS if self.readings else WALL)
        values = [each.settled() for each in self.readings.values()]
        if session.basis == WALL:
            score = len(self.leaders) / seconds
        elif values and all(0 < value < math.inf for value in values):
            score = sum(1 / value if session.minimize else value for value in values)
        else:
            missing = "printed no metric" if session.metric else "reported no step rate"
            score, failure = (
                0,
                failure or ("gave a metric that is not above 0" if values else missing),
            )
        return Trial(
            seconds, None if failure else score, failure, self.peak_bytes, "\n".join(self.lines)
        )

    def stop(self) -> None:
        held = signal.pthread_sigmask(
            signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
        )
        for pid in self.alive:
            signal_group(pid, signal.SIGTERM)
        deadline = time.monotonic() + GRACE_SECONDS
        while self.alive and time.monotonic() < deadline:
            self.collect_exits()
            time.sleep(EXIT_POLL_SECONDS)
        for pid in self.leaders:
            self.session.supervisor.sweep(pid)
        while (members := self.members() or list(self.alive)) and time.monotonic() < deadline + 10:
            for pid in members:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            for pid in members:
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(pid, 0)
            self.alive.clear()
        for key in list(self.outputs.get_map().values()):
            os.close(key.fd)
        signal.pthread_sigmask(signal.SIG_SETMASK, held)


def redirected(output: int, start: Callable[[], object]) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    start()
