"""Read the status that a job's Python processes write."""

import ast
import contextlib
import dataclasses
import os
import tempfile

from ..job.environment import path_with_hook
from ..policy.handoff import REPORTS
from .samples import Inside

FIELDS = {field.name for field in dataclasses.fields(Inside)}


class Reports:
    def __init__(self) -> None:
        self.file = tempfile.NamedTemporaryFile(prefix="cpuenv-")  # noqa: SIM115 (see __exit__)
        self.latest: dict[int, Inside] = {}
        self.unfinished = b""

    def __enter__(self) -> "Reports":
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def variables(self) -> dict[str, str]:
        """What makes a command's processes report."""
        path = path_with_hook(os.environ)
        return {REPORTS: self.file.name, **({"PYTHONPATH": path} if path else {})}

    def read(self) -> None:
        *lines, self.unfinished = (self.unfinished + self.file.read()).split(b"\n")
        for line in lines:
            with contextlib.suppress(SyntaxError, ValueError):  # cut short by a full disk
                self.add(ast.literal_eval(line.decode()))

    def add(self, facts: dict[str, object]) -> None:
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
