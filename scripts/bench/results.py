"""A file of measurements that a stopped benchmark goes on with."""

from __future__ import annotations

import hashlib
import json
import sys
from pathlib import Path
from typing import Any

import cpuenv
from cpuenv.topology.model import read_model

Run = dict[str, Any]
Round = dict[str, Run]
"""One run of a workload for each rival, made one after another."""


def fingerprint() -> str:
    """Stands for cpuenv's code and this processor: figures do not carry over to others."""
    sources = sorted(Path(cpuenv.__file__).parent.rglob("*.py"))
    content = b"".join(path.read_bytes() for path in sources) + str(read_model()[0]).encode()
    return hashlib.sha256(content).hexdigest()[:12]


class Results:
    """A line is a whole round, so a ratio never compares runs from different sittings."""

    def __init__(self, path: Path) -> None:
        self.path, self.fingerprint = path, fingerprint()
        self.by_situation: dict[str, dict[str, list[Round]]] = {}
        lines = list(map(json.loads, path.read_text().splitlines())) if path.exists() else []
        usable = [line for line in lines if line.get("fingerprint") == self.fingerprint]
        for line in usable:
            self.rounds(line["situation"], line["workload"]).append(line["runs"])
        if stale := len(lines) - len(usable):
            print(f"{path}: {stale} rounds of other code or machines are left out", file=sys.stderr)

    def rounds(self, situation: str, workload: str) -> list[Round]:
        return self.by_situation.setdefault(situation, {}).setdefault(workload, [])

    def count(self, situation: str, workload: str, rivals: list[str]) -> int:
        return sum(runs.keys() >= set(rivals) for runs in self.rounds(situation, workload))

    def add(self, situation: str, workload: str, runs: Round) -> None:
        self.rounds(situation, workload).append(runs)
        line = {"fingerprint": self.fingerprint, "situation": situation, "workload": workload}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            file.write(json.dumps(line | {"runs": runs}) + "\n")
