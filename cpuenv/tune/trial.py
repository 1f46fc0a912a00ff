"""Run the user's command under one plan, score it, and leave nothing of it behind."""

import contextlib
import itertools
import math
import os
import re
import selectors
import signal
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ..doctor.observer import Observer
from ..job.program import Program
from ..launcher.shell import unset_changes
from ..launcher.start import Job
from ..launcher.supervise import Supervisor
from .candidates import Candidate
from .scores import Readings, numbers_in
from .search import Trial

POLL_SECONDS, GRACE_SECONDS, DRAIN_SECONDS = 0.2, 2.0, 0.5
KEPT_LINES, LONGEST_LINE, KEPT_BYTES = 30, 1 << 16, 1 << 20
WALL, METRIC, STEPS = "wall time", "metric", "step rate"


@dataclass
class Session:
    """What all the trials of one `cpuenv tune` or `compare` share."""

    program: Program
    command: Sequence[str]
    spawn: bool
    metric: re.Pattern[str] | None
    minimize: bool
    budget: float
    input_offset: int | None
    """Where each run begins to read our stdin, if that is a file."""

    def __post_init__(self) -> None:
        self.deadline = time.monotonic() + self.budget - DRAIN_SECONDS * min(1, self.budget / 10)
        self.window = min(max(self.budget / 100, 1.0), 20.0)
        self.basis = METRIC if self.metric else None  # else the first trial shows which it is
        self.is_ctrl_c = False
        self.whole_run_seconds = 0.0  # a job that ends within these is scored by its wall time

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def run(self, candidate: Candidate, limit: float, is_bare: bool = False) -> Trial:
        copies = candidate.setup.plan.trainers if self.spawn else 0
        setup = None if is_bare else candidate.setup
        job = Job(setup=setup, program=self.program, command=self.command, copies=copies)
        return self.run_job(job, limit, is_bare)

    def variables(self, is_bare: bool, observer: Observer) -> dict[str, str | None]:
        changes: dict[str, str | None] = {}
        if is_bare:  # the switch is for a script that calls apply()
            changes = {**unset_changes(os.environ), "CPUENV_OFF": "1"}
        if self.basis != WALL:
            # Unbuffered, or a running score would sit in Python's buffer until the job ends.
            changes |= {**observer.variables(), "PYTHONUNBUFFERED": "1"}
        return changes

    def run_job(self, job: Job, limit: float, is_bare: bool) -> Trial:
        while True:
            with contextlib.closing(Observer()) as observer, selectors.DefaultSelector() as outputs:
                starts = job.starts(self.variables(is_bare, observer))
                running = Running(self, starts, observer, outputs)
                trial = running.finish(limit)
            if running.job.ending:
                self.is_ctrl_c = (
                    running.job.reached_the_group and running.job.ending == signal.SIGINT
                )
                raise KeyboardInterrupt
            if not running.job.was_paused:
                return trial
            self.deadline += trial.seconds  # Ctrl-Z spoiled its timing


class Running:
    def __init__(
        self,
        session: Session,
        starts: list[Callable[[], object]],
        observer: Observer,
        outputs: selectors.BaseSelector,
    ) -> None:
        self.session, self.observer, self.outputs = session, observer, outputs
        self.readings: dict[int, Readings] = defaultdict(Readings)
        self.unfinished: dict[int, bytes] = defaultdict(bytes)
        self.lines: deque[str] = deque(maxlen=KEPT_LINES)
        self.sources: dict[int, int] = {}
        self.stdout = bytearray()
        self.pipes = [(os.pipe(), os.pipe()) for _ in starts]  # each trainer's stdout and stderr
        self.job = Supervisor(
            [
                partial(redirected, session.input_offset, output[1], errors[1], start)
                for (output, errors), start in zip(self.pipes, starts)
            ],
            GRACE_SECONDS,
            "a trial has no time to save",
            closing=[writing for pair in self.pipes for _, writing in pair],
        )
        self.started = self.job.started
        for rank, pair in enumerate(self.pipes):
            for reading, _ in pair:
                outputs.register(reading, selectors.EVENT_READ, rank)
        outputs.register(self.job.signals.arrivals, selectors.EVENT_READ)

    def finish(self, limit: float) -> Trial:
        with self.job:
            trial = self.follow(limit)
            self.job.stop(lambda: self.read_output(0))
        for reading, _ in itertools.chain(*self.pipes):
            os.close(reading)
        return trial

    def follow(self, limit: float) -> Trial:
        next_poll = self.started + POLL_SECONDS / 10
        while True:
            self.read_output(max(0, min(next_poll, self.started + limit) - time.monotonic()))
            now = time.monotonic()
            self.job.wait(0)
            if self.job.ending or self.job.was_paused:
                return Trial(time.monotonic() - self.started)
            if (status := self.job.status) or not self.job.running:
                while self.read_output(0) and time.monotonic() < now + DRAIN_SECONDS:
                    pass
                self.observer.reports.read()
                self.read_rates()
                if now - self.started < self.session.whole_run_seconds:
                    self.session.basis = WALL
                trial = self.result(now, f"ended with status {status}" if status else None)
                return replace(trial, stdout=self.stdout.decode(errors="surrogateescape"))
            if now >= next_poll:
                self.observer.look(self.job)
                self.read_rates()
                next_poll = now + min(POLL_SECONDS, now - self.started)
            window = self.session.window
            may_stop = (
                self.session.basis != WALL and now - self.started > self.session.whole_run_seconds
            )
            if (
                may_stop
                and self.readings
                and all(each.is_enough(now, window) for each in self.readings.values())
            ):
                return self.result(now)
            if now >= self.started + limit:
                return Trial(now - self.started, output="\n".join(self.lines))

    def read_output(self, timeout: float) -> bool:
        ready = [
            key for key, _ in self.outputs.select(timeout) if key.fd != self.job.signals.arrivals
        ]
        for key in ready:
            data = os.read(key.fd, LONGEST_LINE)
            if key.fd == self.pipes[0][0][0] and len(self.stdout) < KEPT_BYTES:
                self.stdout += data[: KEPT_BYTES - len(self.stdout)]
            *lines, rest = re.split(rb"[\r\n]+", self.unfinished[key.fd] + (data or b"\n"))
            self.unfinished[key.fd] = rest[-LONGEST_LINE:]
            for line in (line.decode(errors="replace") for line in lines if line):
                self.lines.append(line)
                for value in numbers_in(line, self.session.metric) if self.session.metric else ():
                    self.readings[key.data].add(value, time.monotonic())
            if not data:
                self.outputs.unregister(key.fd)
        return bool(ready)

    def read_rates(self) -> None:
        rates, self.observer.reports.rates = self.observer.reports.rates, []
        for pid, source, steps, seconds in rates if self.session.basis in (None, STEPS) else ():
            if self.sources.setdefault(pid, source) != source:  # a better one has come
                self.sources[pid], self.readings[pid] = source, Readings()
            if seconds:
                self.readings[pid].add(steps / seconds, time.monotonic())

    def result(self, now: float, failure: str | None = None) -> Trial:
        session, seconds = self.session, now - self.started
        session.basis = session.basis or (STEPS if self.readings else WALL)
        values = [each.settled() for each in self.readings.values()]
        if session.basis == WALL:
            score = len(self.pipes) / seconds
        elif values and all(0 < value < math.inf for value in values):
            score = sum(1 / value if session.minimize else value for value in values)
        else:
            missing = "printed no metric" if session.metric else "reported no step rate"
            score, failure = (
                0,
                failure or ("gave a metric that is not above 0" if values else missing),
            )
        peak_bytes, output = self.observer.peak_bytes, "\n".join(self.lines)
        return Trial(seconds, None if failure else score, failure, peak_bytes, output)


def redirected(offset: int | None, output: int, errors: int, start: Callable[[], object]) -> None:
    if offset is None:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    else:
        os.lseek(0, offset, os.SEEK_SET)
    os.dup2(output, 1)
    os.dup2(errors, 2)
    start()
