"""A sweep's progress on stderr: a live block in a terminal, and elsewhere a line for each event."""

from __future__ import annotations

import contextlib
import os
import time

from ..errors import printable, say
from ..sweep.commands import Command
from ..sweep.folder import Outcome
from ..sweep.runner import Runner
from ..text import duration_text
from .layout import WIDTH
from .sweep_table import place_text, shortened, status_text

REDRAW_SECONDS = 0.25


class SweepProgress:
    def __init__(self, runner: Runner, is_quiet: bool) -> None:
        self.runner, self.is_quiet, self.total = runner, is_quiet, len(runner.pending)
        self.is_live = os.isatty(2) and os.environ.get("TERM") != "dumb" and not is_quiet
        self.ended = self.failed = 0
        self.seconds = self.due = 0.0
        self.told: set[str] = set()

    def __enter__(self) -> SweepProgress:
        return self

    def __exit__(self, *_: object) -> None:
        self.draw([])

    def tell(self, message: str) -> None:
        if not self.is_quiet:
            self.draw([])
            say(message)

    def tell_of_end(self, command: Command, outcome: Outcome) -> None:
        self.ended, self.failed = self.ended + 1, self.failed + bool(outcome.status)
        self.seconds += 0 if outcome.status else outcome.seconds
        if outcome.status or not self.is_live:
            self.tell(
                f"[{self.ended}/{self.total}] line {command.line}: {status_text(outcome)} after"
                f" {duration_text(outcome.seconds)}: {shortened(command.text)}"
            )

    def update(self) -> None:
        kind, obstacle = self.runner.obstacle or ("", "")
        if kind and kind not in self.told:
            self.told.add(kind)
            self.tell(f"waiting for {obstacle}")
        if self.is_live and (now := time.monotonic()) >= self.due:
            self.due = now + REDRAW_SECONDS
            self.draw(self.block(now, obstacle))

    def block(self, now: float, obstacle: str) -> list[str]:
        jobs, succeeded = self.runner.running.values(), self.ended - self.failed
        head = f"{succeeded:,} done, {self.failed:,} failed, {len(jobs)} running"
        head += f", {len(self.runner.pending):,} to go"
        if succeeded and jobs:
            usual = self.seconds / succeeded
            rests = [max(0, usual - (now - job.started)) for job in jobs]
            left = max(*rests, (sum(rests) + usual * len(self.runner.pending)) / len(jobs))
            head += f"; about {duration_text(max(1, left))} left"
        lines = [head, *[f"waiting for {obstacle}"] * bool(obstacle)]
        for job in jobs:
            where = place_text(job.place.cpus, [device.name for device in job.place.slot.devices])
            age = duration_text(max(1, now - job.started))
            lines.append(f"{job.command.line:>6} {age:>8}  {where}  {job.command.text}")
        return lines

    def draw(self, lines: list[str]) -> None:
        """The cursor returns to the block's top, so that any other message overwrites it."""
        with contextlib.suppress(OSError):
            if self.is_live and os.tcgetpgrp(2) == os.getpgrp():
                columns, rows = os.get_terminal_size(2)
                shown = [
                    printable(line)[: (columns or WIDTH) - 1] for line in lines[: (rows or 24) - 2]
                ]
                # Wrapping is off meanwhile, since wide letters take two columns.
                block = "".join(f"\n{line}" for line in shown) + f"\x1b[{len(shown)}A" * bool(shown)
                os.write(2, f"\r\x1b[J\x1b[?7l{block}\x1b[?7h\r".encode())
