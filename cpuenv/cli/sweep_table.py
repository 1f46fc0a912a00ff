"""How a sweep's commands ended, as a table and as JSON."""

import contextlib
import os
import re
import signal
from pathlib import Path
from typing import Any

from ..cpulist import name_cpus
from ..errors import printable
from ..sweep.commands import Command
from ..sweep.folder import Outcome
from ..text import duration_text, size_text
from .layout import heading

JSON_VERSION = 1
MOST_ROWS, MOST_FAILURES_SHOWN, LAST_LINES, TAIL_BYTES = 100, 20, 5, 4096
LONGEST_TEXT = 200
COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
Results = list[tuple[Command, Outcome | None]]


def as_json(results: Results, folder: Path) -> dict[str, Any]:
    not_run: dict[str, Any] = {"status": None, "seconds": None, "cpus": [], "gpus": []}
    not_run.update(peak_bytes=None, log=None)
    jobs = []
    for command, outcome in results:
        facts = {**outcome._asdict(), "log": str(folder / outcome.log)} if outcome else not_run
        jobs.append(
            {"line": command.line, "command": command.text, **{n: facts[n] for n in not_run}}
        )
    return {"version": JSON_VERSION, "jobs": jobs}


def shortened(text: str) -> str:
    """The commands of a sweep differ at their ends, so the middle goes."""
    text = printable(text.replace("\t", " "))
    start, end = text[: LONGEST_TEXT // 3], text[-2 * LONGEST_TEXT // 3 :]
    return text if len(text) <= LONGEST_TEXT else f"{start}...{end}"


def place_text(cpus: list[int], gpus: list[str]) -> str:
    return name_cpus(cpus) + f", GPU {','.join(name[:12] for name in gpus)}" * bool(gpus)


def status_text(outcome: Outcome | None) -> str:
    if outcome is None or not outcome.status:
        return "ok" if outcome else "not run"
    with contextlib.suppress(ValueError):
        return signal.Signals(outcome.status - 128).name
    return f"status {outcome.status}"


def last_lines(log: Path) -> list[str]:
    with contextlib.suppress(OSError), open(log, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
        lines = COLOUR.sub("", file.read().decode(errors="replace")).splitlines()
        return [shortened(line) for line in lines if line.strip()][-LAST_LINES:]
    return []


def draw_rows(results: Results) -> list[str]:
    rows = [("line", "result", "time", "memory", "on", "command")]
    for command, outcome in results:
        seconds = duration_text(outcome.seconds) if outcome else "-"
        memory = size_text(outcome.peak_bytes) if outcome and outcome.peak_bytes else "-"
        where = place_text(outcome.cpus, outcome.gpus) if outcome else "-"
        text = shortened(command.text)
        rows.append((str(command.line), status_text(outcome), seconds, memory, where, text))
    widths = [max(map(len, column)) for column in zip(*rows)]
    title, *lines = (
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "><>><<", widths))
        for row in rows
    )
    return [heading(title.rstrip()), *map(str.rstrip, lines), ""] if results else []


def draw(results: Results, folder: Path, retry: str) -> list[str]:
    failed = [(command, outcome) for command, outcome in results if outcome and outcome.status]
    not_run = sum(outcome is None for _, outcome in results)
    is_long = len(results) > MOST_ROWS
    lines = draw_rows([*failed[:MOST_ROWS]] if is_long else results)
    for command, outcome in failed[:MOST_FAILURES_SHOWN]:
        log = folder / outcome.log
        lines.append(heading(f"line {command.line}, from {printable(str(log))}:"))
        lines += [*(f"  {line}" for line in last_lines(log) or ["(no output)"]), ""]
    counts = {"succeeded": len(results) - len(failed) - not_run, "failed": len(failed)}
    counts["did not run"] = not_run
    summary = ", ".join(f"{count:,} {words}" for words, count in counts.items() if count)
    lines.append(f"{summary}. The logs are in {printable(str(folder))}.")
    lines += ["--json lists every command."] * is_long
    return lines + ["To run what has not succeeded:", f"  {printable(retry)}"] * bool(
        failed or not_run
    )
