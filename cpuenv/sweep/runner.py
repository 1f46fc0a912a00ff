"""Start commands as places become free, and record how each ends."""

import os
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

from ..errors import warn
from ..job.limits import free_bytes
from ..job.program import Program
from ..job.setup import Setup
from ..launcher.batch import BatchSupervisor, Exit
from ..launcher.execute import become
from ..policy.handoff import is_switched_off
from ..system.tree import proportional_bytes
from ..text import size_text
from .claims import GPU_CLAIMER, Claims, Place
from .commands import Command
from .devices import variables_for
from .folder import Folder, Outcome
from .memory import MemoryGate
from .slots import Layout

POLL_SECONDS, LONGEST_PAUSE, PAUSE_PER_COST = 0.2, 4.0, 300


@dataclass
class Running:
    command: Command
    place: Place
    log: str
    started: float
    bytes: int = 0
    peak_bytes: int = 0


class Runner:
    def __init__(
        self,
        commands: list[Command],
        layout: Layout,
        folder: Folder,
        shell: Program,
        gate: MemoryGate,
    ) -> None:
        self.pending, self.running = deque(commands), dict[int, Running]()
        self.layout, self.folder, self.shell, self.gate = layout, folder, shell, gate
        self.claims, self.plans = Claims(layout), lru_cache(1024)(self.plan)
        self.obstacle: tuple[str, str] | None = None  # the kind of thing that is missing, and more
        self.is_halted, self.sample_due = False, 0.0

    def run(
        self,
        supervisor: BatchSupervisor,
        on_end: Callable[[Command, Outcome], None],
        on_change: Callable[[], None],
    ) -> None:
        while self.running or not supervisor.is_over or self.has_more(supervisor):
            self.start_all_that_fit(supervisor)
            on_change()
            supervisor.handle_events(0 if supervisor.exits else POLL_SECONDS)
            while supervisor.exits:
                on_end(*self.finish(supervisor.exits.pop(0)))
            if time.monotonic() >= self.sample_due:
                self.sample_memory(supervisor)
        self.claims.leave_queues()
        supervisor.end_leftovers()

    def has_more(self, supervisor: BatchSupervisor) -> bool:
        return bool(self.pending) and not (supervisor.ending or self.is_halted)

    def start_all_that_fit(self, supervisor: BatchSupervisor) -> None:
        earlier, self.obstacle = self.obstacle, None
        while self.has_more(supervisor) and self.claims.idle and self.memory_has_room():
            if place := self.claims.take():
                self.start(supervisor, place)
            else:
                is_news = not earlier or earlier[0] != "claim"
                self.obstacle = ("claim", self.claims.obstacle()) if is_news else earlier
                return
        self.claims.leave_queues()

    def memory_has_room(self) -> bool:
        if not self.running:
            return True
        free, gate = free_bytes(), self.gate
        if gate.has_room([each.bytes for each in self.running.values()], free):
            return True
        seen = f"the largest command took {size_text(gate.largest)}"
        if not gate.has_succeeded:
            seen = "commands start in stages until their size is known"
        self.obstacle = (
            f"memory {gate.has_succeeded}",
            f"memory: {size_text(free)} is free, and {seen}",
        )
        return False

    def plan(self, cpus: tuple[int, ...], slot: int) -> Setup | None:
        devices = self.layout.slots[slot].devices
        return None if is_switched_off(os.environ) else self.layout.setup_on(list(cpus), devices)

    def start(self, supervisor: BatchSupervisor, place: Place) -> None:
        command, devices = self.pending[0], place.slot.devices
        setup = self.plans(tuple(place.cpus), self.layout.slots.index(place.slot))
        variables = variables_for(devices, self.layout.setup.machine, os.environ)
        try:
            name, log = self.folder.new_log(command.line)
            try:
                start = partial(become_command, setup, self.shell, command.text, variables, log)
                has_started = supervisor.add(command.line, start)
            finally:
                os.close(log)
        except OSError as error:
            self.stop_starting(f"cannot start line {command.line}", error)
            has_started = False
        if has_started:
            self.running[command.line] = Running(
                self.pending.popleft(), place, name, time.monotonic()
            )
        else:
            self.claims.give_back(place)

    def stop_starting(self, trouble: str, error: OSError) -> None:
        if not self.is_halted:
            warn(f"{trouble} ({error.strerror}), so no more commands start")
        self.is_halted = True

    def finish(self, exit_: Exit) -> tuple[Command, Outcome]:
        job, now = self.running.pop(exit_.line), time.monotonic()
        self.claims.give_back(job.place)
        peak = max(job.peak_bytes, exit_.resident_bytes)
        self.gate.see(peak, now)
        self.gate.has_succeeded |= not exit_.status
        outcome = Outcome(
            command=job.command.text,
            occurrence=job.command.occurrence,
            folder=self.folder.working,
            status=exit_.status,
            seconds=round(now - job.started, 3),
            cpus=job.place.cpus,
            gpus=[device.name for device in job.place.slot.devices],
            peak_bytes=peak or None,
            log=job.log,
        )
        try:
            self.folder.append(outcome._asdict())
        except OSError as error:
            self.stop_starting("cannot write the record", error)
        return job.command, outcome

    def sample_memory(self, supervisor: BatchSupervisor) -> None:
        started, now, pids = time.process_time(), time.monotonic(), defaultdict(list)
        for process, line in supervisor.family.members().items():
            pids[line].append(process.pid)
        for line, job in self.running.items():
            if now - job.started > POLL_SECONDS / 2:  # before its exec, it is a copy of us
                job.bytes = proportional_bytes(pids[line])
                job.peak_bytes = max(job.peak_bytes, job.bytes)
                self.gate.see(job.bytes, now)
        pause = PAUSE_PER_COST * (time.process_time() - started)
        self.sample_due = now + max(POLL_SECONDS, min(pause, LONGEST_PAUSE), pause / 10)


def become_command(
    setup: Setup | None, shell: Program, text: str, variables: dict[str, str], log: int
) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    # Without --norc, bash reads ~/.bashrc if it seems to have been started by ssh.
    flags = ["--norc"] * shell.path.endswith("bash")
    claimer = {GPU_CLAIMER: str(os.getpid())} if variables else {}
    words = [shell.path, *flags, "-c", "--", text]
    become(setup and setup._replace(claimer=os.getpid()), shell, words, {**variables, **claimer})
