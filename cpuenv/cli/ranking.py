"""What `cpuenv tune` found, as a table and as JSON."""

import math
import shlex
from collections.abc import Sequence
from typing import Any

from ..cpulist import format_list
from ..text import counted, size_text
from ..tune.candidates import Candidate, Options, flags_for
from ..tune.search import Search
from ..tune.statistics import level
from ..tune.trial import METRIC, STEPS, WALL, Session
from .layout import heading, wrapped

JSON_VERSION = 1
USUAL_TRIALS = 40
WITHOUT = "without cpuenv"


def label(candidate: Candidate) -> str:
    return " ".join(flags_for(candidate.options)) or "default"


def as_seen(score: float, session: Session) -> float:
    """Scores are rates. Show a time or a cost the way round that the user knows it."""
    return 1 / score if (session.basis == WALL or session.minimize) and not session.spawn else score


def winning_flags(search: Search, session: Session) -> list[str]:
    if search.winner is None:
        return []
    return flags_for({**search.space.fixed, **search.winner.options}) + ["--spawn"] * session.spawn


def as_json(search: Search, session: Session) -> dict[str, Any]:
    gain = search.gain if search.winner else None
    return {
        "version": JSON_VERSION,
        "flags": winning_flags(search, session),
        "speedup": gain.ratio if gain else 1.0,
        "interval": [gain.low, gain.high] if gain else None,
        "complete": search.has_tried_all,
        "score": session.basis,
        "trials": [
            {
                "flags": flags_for({**search.space.fixed, **candidate.options}),
                "score": trial.score and as_seen(trial.score, session),
                "seconds": trial.seconds,
                "peak_bytes": trial.peak_bytes,
                "failure": trial.failure,
            }
            for candidate, trial in search.trials
        ],
    }


def draw_table(search: Search, session: Session) -> list[str]:
    tried = list(dict.fromkeys(candidate for candidate, _ in search.trials))
    sound = [each for each in tried if each.scores and not each.failure]
    if not sound:
        return []
    unit = {WALL: "runs/s" if session.spawn else "seconds", METRIC: "metric", STEPS: "steps/s"}
    lines = [heading(f"{unit[session.basis or WALL]:>10}  speed  runs    memory  plan")]
    rows = [(level(e.scores), len(e.scores), e.peak_bytes, label(e)) for e in sound]
    if (bare := search.bare) and bare.score:
        rows.append((math.log(bare.score), 1, bare.peak_bytes, WITHOUT))
    for its_level, runs, peak, name in sorted(rows, reverse=True):
        score = as_seen(math.exp(its_level), session)
        speed = math.exp(its_level - level(search.default.scores))
        memory = size_text(peak) if peak else "-"
        shown = f"{score:,.0f}" if 1e3 <= score < 1e8 else f"{score:.4g}"
        lines.append(wrapped(name, f"{shown:>10} {speed:5.2f}x {runs:5} {memory:>9}  "))
    if bare and not bare.score:
        lines.append(wrapped(f"{WITHOUT}: {bare.failure or 'far slower'}", f"{'failed':>10}  "))
    return lines + [
        wrapped(f"{label(e)}: {e.failure}", f"{'failed':>10}  ") for e in tried if e.failure
    ]


def enough_budget(search: Search) -> int:
    used = sum(trial.seconds for _, trial in search.trials)
    return 10 * math.ceil(max(USUAL_TRIALS * search.usual_seconds, 1.5 * used) / 10)


def apply_call(options: Options) -> str:
    values = {name: format_list(v) if name == "cpus" else v for name, v in options.items()}
    return f"cpuenv.apply({', '.join(f'{name}={value!r}' for name, value in values.items())})"


def draw_verdict(
    search: Search, session: Session, command: Sequence[str], is_complete: bool
) -> list[str]:
    gain, winner, options = search.gain, search.winner, search.space.fixed
    interval = f"(99% interval {gain.low:.2f} to {gain.high:.2f})" if gain else ""
    if winner and gain:
        options = {**options, **winner.options}
        verdict = f"{label(winner)} is {gain.ratio:.2f} times as fast as the default {interval}."
        if winner.peak_bytes and search.default.peak_bytes:
            ours, usual = size_text(winner.peak_bytes), size_text(search.default.peak_bytes)
            verdict += f" Peak memory: {ours}, against {usual}."
    elif gain:
        verdict = (
            f"No clear gain: in fresh runs, {label(search.best)} came to {gain.ratio:.2f} times"
            f" the default {interval}. Keep the default."
        )
    elif not search.has_compared and not search.has_tried_all:
        verdict = "Nothing was compared with the default."
    elif search.best is not search.default:
        lead = math.exp(search.lead(search.best, search.default))
        verdict = f"{label(search.best)} led with {lead:.2f} times the default, but is unconfirmed."
    elif not is_complete or search.ran_out_of_time:
        verdict = (
            f"No gain showed in {counted(len(search.trials), 'trial')}, but plans are untried."
        )
    else:
        verdict = "No plan was faster than the default by more than the noise. Keep the default."
    if search.ran_out_of_time:
        verdict += f" The budget cut the search short; --budget {enough_budget(search)} would do."
    line = ["cpuenv", "run", *flags_for(options), *["--spawn"] * session.spawn, "--", *command]
    lines = ["", wrapped(verdict, ""), "", f"  {shlex.join(line)}", f"  {apply_call(options)}"]
    if "LD_PRELOAD" in (winner or search.default).setup.plan.env:
        lines.append("  (apply() cannot preload an allocator, so it may gain less)")
    return lines
