"""Ask a job's Python processes for their status, and read what they write."""

import ast
import contextlib
import dataclasses
import os
import signal
import tempfile
import time
from collections.abc import Iterable
from typing import cast

from ..job.environment import path_with_hook
from ..policy.handoff import REPORTS
from .samples import Inside

FIELDS = {field.name for field in dataclasses.fields(Inside)}
SHORTEST_PAUSE, LONGEST_PAUSE, PAUSE_PER_PROCESS = 0.2, 2.0, 0.05


class Reports:
    def __init__(self) -> None:
        self.file = tempfile.NamedTemporaryFile(prefix="cpuenv-")  # noqa: SIM115 (see __exit__)
        self.latest: dict[int, Inside] = {}
        self.listening: set[int] = set()
        self.unanswered: set[int] = set()
        self.unfinished = b""
        self.started = self.due = time.monotonic()

    def __enter__(self) -> "Reports":
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def variables(self) -> dict[str, str]:
        """What makes a command's processes report."""
        path = path_with_hook(os.environ)
        return {REPORTS: self.file.name, **({"PYTHONPATH": path} if path else {})}

    def ask(self, members: Iterable[int], at_once: bool = False) -> None:
        """Ask once until the answer comes: each signal would wake a hung process."""
        self.read()
        now = time.monotonic()
        if at_once or now >= self.due:
            asked = self.listening.intersection(members) - (set() if at_once else self.unanswered)
            pause = min(LONGEST_PAUSE, max(SHORTEST_PAUSE, (now - self.started) / 4))
            self.due = now + max(pause, PAUSE_PER_PROCESS * len(asked))
            self.send_to(asked)

    def send_to(self, asked: set[int]) -> None:
        """The lock keeps a process from taking the signal for itself meanwhile."""
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.lockf(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.read()
            for pid in asked & self.listening:
                self.unanswered.add(pid)
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGURG)
            fcntl.lockf(self.file, fcntl.LOCK_UN)

    def read(self) -> None:
        *lines, self.unfinished = (self.unfinished + self.file.read()).split(b"\n")
        for line in lines:
            with contextlib.suppress(SyntaxError, ValueError):  # cut short by a full disk
                self.add(ast.literal_eval(line.decode()))

    def add(self, facts: dict[str, object]) -> None:
        pid = cast(int, facts["pid"])
        self.unanswered.discard(pid)
        (self.listening.add if facts["listens"] else self.listening.discard)(pid)
        if "at" not in facts:  # it was asked at a bad moment
            return
        seen = Inside(**{name: facts[name] for name in FIELDS.intersection(facts)})  # type: ignore[arg-type]
        earlier = self.latest.pop(seen.pid, None) or dataclasses.replace(seen, since=seen.at)
        if not facts.get("is_cpuenv"):
            self.latest[seen.pid] = dataclasses.replace(
                seen,
                since=earlier.since,
                parent=earlier.parent,  # it may be an orphan by now
                problems=list(dict.fromkeys(earlier.problems + seen.problems)),
                shared_bytes=max(earlier.shared_bytes, seen.shared_bytes),
            )
