"""Read what a job's Python processes write: their status, or only their step rates."""

import ast
import contextlib
import dataclasses
import tempfile
from typing import Any, NamedTuple

from .samples import Inside, Loader

FIELDS = {field.name for field in dataclasses.fields(Inside)}


class Rate(NamedTuple):
    pid: int
    source: int
    """Of the steps. A process moves on to a better one as it finds it."""
    steps: int
    seconds: float


class Reports:
    def __init__(self) -> None:
        self.file = tempfile.NamedTemporaryFile(prefix="cpuenv-")  # noqa: SIM115 (its observer closes it)
        self.latest: dict[int, Inside] = {}
        self.rates: list[Rate] = []
        self.unfinished = b""

    def read(self) -> None:
        *lines, self.unfinished = (self.unfinished + self.file.read()).split(b"\n")
        for line in lines:
            with contextlib.suppress(SyntaxError, ValueError):  # cut short by a full disk
                self.add(ast.literal_eval(line.decode()))

    def add(self, facts: dict[str, Any]) -> None:
        """A report may leave out what has not changed."""
        if "source" in facts:
            return self.rates.append(Rate(**facts))
        pid = facts["pid"]
        earlier = self.latest.pop(pid, None) or Inside(pid, facts["parent"], since=facts["at"])
        merged = {
            **{name: facts[name] for name in FIELDS.intersection(facts)},
            "parent": earlier.parent,  # it may be an orphan by now
            "problems": list(dict.fromkeys(earlier.problems + facts["problems"])),
            "loader_times": [Loader(**each) for each in facts["loader_times"]],
            "files": max(earlier.files, facts["files"]),
            "shared_bytes": max(earlier.shared_bytes, facts.get("shared_bytes", 0)),
        }
        if not facts.get("is_cpuenv"):
            self.latest[pid] = dataclasses.replace(earlier, **merged)
        return None
