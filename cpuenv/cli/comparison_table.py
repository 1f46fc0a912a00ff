"""What `cpuenv compare` found, as a Markdown table and as JSON."""

import math
from collections.abc import Iterator
from typing import Any

from ..errors import printable
from ..job.setup import Setup
from ..job.summary import headline
from ..text import counted, duration_text, size_text
from ..topology.model import read_model
from ..tune.candidates import flags_for
from ..tune.comparison import Comparison, Side, changed_words
from ..tune.statistics import level
from ..tune.trial import METRIC, STEPS, WALL
from .layout import wrapped

JSON_VERSION = 1
START_UP_SECONDS = 0.3
LONGEST_WORD = 24
NOTABLE_MEMORY_RATIO, NOTABLE_BYTES = 1.1, 32 << 20
SPEEDS = {WALL: "Speed of a whole run", STEPS: "Speed of the steps", METRIC: "Speed by the metric"}
GAINS = {
    WALL: "a whole run is {:.2f} times as fast with cpuenv",
    STEPS: "the step rate, which leaves out the start and the end, is {:.2f} times as high",
    METRIC: "the metric is {:.2f} times as good with cpuenv",
}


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
    basis = str(comparison.session.basis)
    scores = (score_text(side, comparison) for side in (ours, bare))
    rows = {
        f"cpuenv compare, {counted(comparison.runs, 'run')}": "With cpuenv, against without",
        SPEEDS[basis]: f"{comparison.speedup:.2f} times ({interval})",
        basis.capitalize(): " against ".join(scores),
        "Peak memory (PSS)": f"{size_text(ours.peak_bytes)} against {size_text(bare.peak_bytes)}",
        "Output": output_text(changes),
        "Machine": f"{printable(read_model()[0])}, {cpus}",
        "Plan": headline(setup, pins=True) + f" ({flags})" * bool(flags),
    }
    left, right = (max(map(len, column)) for column in (rows, rows.values()))
    lines = [f"| {name:{left}} | {text:{right}} |" for name, text in rows.items()]
    lines.insert(1, f"|{'-' * (left + 2)}|{'-' * (right + 2)}|")
    return [*lines, "", wrapped(verdict(comparison, setup), "")]


def costs(comparison: Comparison, setup: Setup) -> Iterator[str]:
    bare, ours = comparison.bare, comparison.ours
    more = ours.peak_bytes - bare.peak_bytes
    if more > NOTABLE_BYTES and ours.peak_bytes > NOTABLE_MEMORY_RATIO * bare.peak_bytes:
        yield f"it takes {size_text(more)} more memory"
    if changed_words(bare.outputs, ours.outputs):
        cause = "another thread count"
        if workers := setup.options.get("num_workers"):
            cause = (
                f"--num-workers {workers}, which seeds a dataset's random numbers in its own way"
            )
        elif setup.request.adapts:
            cause = "--threads auto, which changes the thread count as the job runs"
        yield f"its output differs, as it can with {cause}"


def verdict(comparison: Comparison, setup: Setup) -> str:
    gain, against = comparison.gain, ", and ".join(costs(comparison, setup))
    if gain and gain.is_clear:
        speed = GAINS[str(comparison.session.basis)].format(gain.ratio)
        return f"Weigh it: {speed}; but {against}." if against else f"Keep it: {speed}."
    return f"{verdict_without_a_gain(comparison, setup)}." + f" Also, {against}." * bool(against)


def verdict_without_a_gain(comparison: Comparison, setup: Setup) -> str:
    gain, bare, ours = comparison.gain, comparison.bare, comparison.ours
    if gain is None:
        return "No measurable difference in speed in so few runs: a larger --budget would tell"
    if not comparison.hurts:
        return "No measurable difference in speed" + " beyond 5%" * (gain.high < 1)
    lost = math.exp(-level(ours.scores)) - math.exp(-level(bare.scores))
    flag = "--cores physical" if setup.plan.threads > len(setup.machine.cores) else "--threads auto"
    if comparison.session.basis == WALL and lost < START_UP_SECONDS:
        return (
            f"cpuenv hurts this job by {duration_text(lost)}, which may be only its start-up:"
            f" try {flag}, or a longer job"
        )
    return f"cpuenv hurts this job: try {flag} or --malloc system, or let `cpuenv tune` search"
