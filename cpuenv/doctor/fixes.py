"""Write the commands that findings offer."""

import dataclasses
import itertools
import re
import shlex
from collections.abc import Sequence

from ..policy.request import OPTIONS
from .processes import SHOWN, cpuenvs_arguments
from .samples import LOADER_NAME, Finding, Process, Window

LONGEST_COMMAND = 200
PLACEHOLDER = "COMMAND"
ASSIGNMENT = re.compile(r"(?<![\w.-])([A-Za-z_]\w*)=")
TAKE_A_VALUE = {"--grace", *(option.flag for option in OPTIONS.values())}


def first_of(window: Window) -> Process:
    return next(iter(window.processes.values()), Process(0))


def split_run(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the flags of `cpuenv run`, if these words are that, and the command."""
    arguments = list(cpuenvs_arguments(words) or ())
    if arguments[:1] != ["run"]:
        return [], list(words)
    end = 1
    while end < len(arguments) and arguments[end].startswith("-") and arguments[end] != "--":
        end += 1 + (arguments[end] in TAKE_A_VALUE)
    return arguments[1:end], arguments[end + (arguments[end : end + 1] == ["--"]) :]


def job_command(window: Window) -> str:
    """Return the job's command line, unless it is unknown, unwieldy or could show a variable."""
    first = first_of(window)
    line = "" if first.is_retitled else shlex.join(split_run(first.command)[1])
    sets_variables = not SHOWN.issuperset(ASSIGNMENT.findall(line))
    is_fit = 0 < len(line) <= LONGEST_COMMAND and line.isprintable() and not sets_variables
    return line if is_fit else PLACEHOLDER


def options_among(words: Sequence[str]) -> dict[str, str]:
    pairs = dict(itertools.pairwise(part for word in words for part in word.split("=", 1)))
    return {name: pairs[option.flag] for name, option in OPTIONS.items() if option.flag in pairs}


def options_in_force(window: Window) -> dict[str, str] | None:
    """Those that the job was started with, or None if it runs without cpuenv."""
    planned = (each.options for each in window.processes.values() if each.options is not None)
    options, is_spawned = next(planned, None), spawns(window)
    if options is None:
        return None
    if claims(window):  # its plan is for one trainer, on what it has claimed
        return options_among(run_flags(window))
    return {n: v for n, v in options.items() if n in OPTIONS and not (is_spawned and n == "rank")}


def run_flags(window: Window) -> list[str]:
    return [*window.run_flags, *split_run(first_of(window).command)[0]]


def spawns(window: Window) -> bool:
    return "--spawn" in run_flags(window)


def claims(window: Window) -> bool:
    return "--claim" in run_flags(window)


def trainers_of(window: Window) -> int:
    workers = [process for process in window.working if process.name != LOADER_NAME]
    return len({process.rank for process in workers} - {None}) or len(workers)


def line_for(window: Window, verb: str, options: dict[str, str], must_claim: bool = False) -> str:
    words = [
        word for name in OPTIONS if name in options for word in (OPTIONS[name].flag, options[name])
    ]
    switches = ["--spawn"] * spawns(window) + ["--claim"] * (claims(window) or must_claim)
    start = shlex.join(["cpuenv", *verb.split(), *words, *switches])
    return f"{start} -- {job_command(window)}"


def rerun(window: Window, **changes: object) -> str:
    """Return the `cpuenv run` line with these changes, or "" if the job has all that already.

    A job without a plan gets a share for each process that works. None removes an option.
    """
    now, trainers = options_in_force(window), trainers_of(window)
    base = now if now is not None else {"trainers": str(trainers)} if trainers > 1 else {}
    options = {name: str(v) for name, v in {**base, **changes}.items() if v is not None}
    return "" if options == now else line_for(window, "run", options)


def with_a_fix(finding: Finding, window: Window) -> Finding:
    """Where no rule has a change to offer, say so, and offer a closer look."""
    if finding.fix:
        return finding
    look = line_for(window, "check --seconds 30", options_in_force(window) or {})
    unknown = "doctor knows no setting that would help; this shows what each process really runs."
    return dataclasses.replace(finding, fix=look, advice=f"{unknown} {finding.advice}")


def one_fix_for_all(findings: Sequence[Finding], window: Window) -> str:
    """Merge the findings' `cpuenv run` lines. Where they disagree, the worst finding wins."""
    lines = [rerun(window) if each.code == "stacked" else each.fix for each in findings]
    flags = [split_run(shlex.split(line))[0] for line in lines if line.startswith("cpuenv run ")]
    if len(set(map(tuple, flags))) < 2:
        return ""
    now, options = options_in_force(window) or {}, dict[str, str]()
    for words in flags:
        given = options_among(words)
        options = {n: v for n, v in given.items() if now.get(n) != v} | options
    is_claimed = any("--claim" in words for words in flags) and not spawns(window)
    return line_for(window, "run", now | options, is_claimed)
