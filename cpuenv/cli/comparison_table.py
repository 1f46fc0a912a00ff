"""What `cpuenv compare` found, as a Markdown table and as JSON."""

import math
from typing import Any

from ..errors import printable
from ..job.setup import Setup
from ..job.summary import headline
from ..text import counted, duration_text, size_text
from ..topology.model import read_model
from ..tune.candidates import flags_for
from ..tune.comparison import Comparison, Side, changed_words
from ..tune.statistics import level
from ..tune.trial import STEPS, WALL
from .layout import wrapped

JSON_VERSION = 1
START_UP_SECONDS = 0.3
LONGEST_WORD = 24


def as_json(comparison: Comparison) -> dict[str, Any]:
    gain, bare, ours = comparison.gain, comparison.bare, comparison.ours
    changes = changed_words(bare.outputs, ours.outputs)
    return {
        "version": JSON_VERSION,
        "speedup": comparison.speedup,
        "interval": [gain.low, gain.high] if gain else None,
        "score": comparison.session.basis,
        "runs": comparison.runs,
        "peak_bytes": {"with": ours.peak_bytes, "without": bare.peak_bytes},
        "same_output": None if changes is None else not changes,
    }


def score_text(side: Side, comparison: Comparison) -> str:
    score, session = math.exp(level(side.scores)), comparison.session
    if session.basis == WALL:
        return f"{1 / score:.2f} s"
    if session.basis == STEPS:
        return f"{score:,.1f} steps/s"
    return f"{1 / score if session.minimize else score:.4g}"


def output_text(changes: list[tuple[str, str]] | None) -> str:
    if not changes:
        return "not compared: no whole runs that agree" if changes is None else "the same"
    before, after = (
        f"`{printable(word)[:LONGEST_WORD].replace('`', ' ').replace('|', ' ')}`"
        if word
        else "nothing"
        for word in changes[0]
    )
    return f"differs: {after} for {before}"


def draw(comparison: Comparison, setup: Setup) -> list[str]:
    gain, bare, ours, machine = comparison.gain, comparison.bare, comparison.ours, setup.machine
    interval = f"99% interval {gain.low:.2f} to {gain.high:.2f}" if gain else "no interval"
    changes, flags = changed_words(bare.outputs, ours.outputs), " ".join(flags_for(setup.options))
    limit = f", quota {machine.quota:g}" if machine.quota else ""
    cpus = f"{counted(len(machine.online), 'CPU')}, {counted(len(machine.cores), 'core')}{limit}"
    scores = (score_text(side, comparison) for side in (ours, bare))
    rows = {
        f"cpuenv compare, {counted(comparison.runs, 'run')}": "With cpuenv, against without",
        "Speed": f"{comparison.speedup:.2f} times ({interval})",
        str(comparison.session.basis).capitalize(): " against ".join(scores),
        "Peak memory": f"{size_text(ours.peak_bytes)} against {size_text(bare.peak_bytes)}",
        "Output": output_text(changes),
        "Machine": f"{printable(read_model()[0])}, {cpus}",
        "Plan": headline(setup, pins=True) + f" ({flags})" * bool(flags),
    }
    left, right = (max(map(len, column)) for column in (rows, rows.values()))
    lines = [f"| {name:{left}} | {text:{right}} |" for name, text in rows.items()]
    lines.insert(1, f"|{'-' * (left + 2)}|{'-' * (right + 2)}|")
    but = "; its output differs, as it can with another thread count" * bool(changes)
    return [*lines, "", wrapped(f"{verdict(comparison, setup)}{but}.", "")]


def verdict(comparison: Comparison, setup: Setup) -> str:
    gain, bare, ours = comparison.gain, comparison.bare, comparison.ours
    if gain is None:
        return "No measurable difference in so few runs: a larger --budget would tell"
    if gain.is_clear:
        return f"Keep it: this job runs {gain.ratio:.2f} times as fast with cpuenv"
    if not comparison.hurts:
        return "No measurable difference" + " beyond 5%" * (gain.high < 1)
    lost = math.exp(-level(ours.scores)) - math.exp(-level(bare.scores))
    flag = "--cores physical" if setup.plan.threads > len(setup.machine.cores) else "--threads auto"
    if comparison.session.basis == WALL and lost < START_UP_SECONDS:
        return (
            f"cpuenv hurts this job by {duration_text(lost)}, which may be only its start-up:"
            f" try {flag}, or a longer job"
        )
    return f"cpuenv hurts this job: try {flag} or --malloc system, or let `cpuenv tune` search"
