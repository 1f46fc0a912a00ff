"""cpuenv compare"""

import json
import os
import signal
import sys

import click

from ..errors import BadUsage, Failure, say
from ..job.program import inspect_program, locate
from ..job.setup import resolve, resolve_group
from ..launcher.signals import suffer
from ..launcher.start import Job
from ..policy.handoff import is_switched_off
from ..policy.request import gather_options
from ..tune.candidates import flags_for
from ..tune.comparison import CommandFailed, Comparison, Side
from ..tune.trial import Session
from . import comparison_table
from .options import (
    TAKES_A_COMMAND,
    claim_option,
    grace_option,
    json_option,
    plan_options,
    quiet_option,
    spawn_option,
)
from .progress import Progress
from .trials import INTERRUPTED, open_session, show_output, trial_options

HURTS, FAILED = 1, 2


@click.command(
    context_settings=TAKES_A_COMMAND, short_help="Measure a command with cpuenv and without."
)
@trial_options
@plan_options
@spawn_option
@grace_option
@claim_option
@json_option
@quiet_option
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
def compare(
    command: tuple[str, ...],
    metric: str | None,
    minimize: bool,
    budget: float,
    spawn: bool,
    grace: float,
    claim: bool,
    as_json: bool,
    quiet: bool,
    **given: object,
) -> int:
    """Run COMMAND several times, in turns with cpuenv and without, and print one table.

    A job that ends within an eighth of the budget is scored by its whole wall time. A longer one
    is scored by --metric or its step rate, and each run is then ended after a few seconds.

    \b
    Examples:
      cpuenv compare -- python train.py
      cpuenv compare --budget 60 --threads auto -- python train.py

    Exit status: 1 if cpuenv is clearly slower by over 5%, 2 if the command failed, else 0.
    """
    if not command:
        raise BadUsage("no command to compare; try: cpuenv compare -- python train.py")
    if spawn and claim:
        raise BadUsage("--spawn and --claim do not go together")
    if is_switched_off(os.environ):
        raise BadUsage("CPUENV_OFF is set, so there is nothing to compare")
    try:
        program = inspect_program(locate(command[0]))
    except Failure as error:
        raise Failure(str(error), FAILED) from None
    setup = resolve_group(given, "--spawn", program) if spawn else resolve(given, program=program)
    # A real `cpuenv run`, so that its start-up counts.
    itself = sys.argv[:1] if os.path.basename(sys.argv[0]) == "cpuenv" else ["-m", "cpuenv"]
    run = [sys.executable, *itself, "run", "-q", "--grace", str(grace)]
    run += [*flags_for(gather_options(given, {})), *["--spawn"] * spawn, *["--claim"] * claim]
    launched = Job(program=inspect_program(sys.executable), command=[*run, "--", *command])
    # Under --spawn both sides need the copies, which CPUENV_OFF still starts.
    copies = [*run, "--trainers", str(setup.plan.trainers), "--", *command]
    bare = launched._replace(command=copies) if spawn else Job(program=program, command=command)
    with open_session(program, command, False, metric, minimize, budget) as session:
        say(f"this runs the command several times, side effects included, for up to {budget:g} s")
        sides = Side("without cpuenv", bare, is_bare=True), Side("with cpuenv", launched)
        comparison = Comparison(*sides, session)
        is_complete = run_comparison(comparison, session, quiet)
    if all(side.scores for side in sides):
        lines = [json.dumps(comparison_table.as_json(comparison))]
        click.echo("\n".join(lines if as_json else comparison_table.draw(comparison, setup)))
    elif is_complete:
        raise Failure(
            f"--budget {budget:g} is too small: the command neither ended nor gave a running score"
            " in time. Raise it, shorten the job, or give --metric",
            FAILED,
        )
    if session.is_ctrl_c:
        suffer(signal.SIGINT)  # so that a shell's loop ends
    return HURTS * comparison.hurts if is_complete else INTERRUPTED


def run_comparison(comparison: Comparison, session: Session, quiet: bool) -> bool:
    def announce(side: Side) -> None:
        if not quiet:
            progress(f"run {comparison.runs + 1}, {session.seconds_left():.0f} s left: {side.name}")

    try:
        with Progress() as progress:
            comparison.run(announce)
    except KeyboardInterrupt:
        say(f"interrupted after {comparison.runs} of its runs")
        return False
    except CommandFailed as failed:
        show_output(failed.trial)
        message = f"{failed.side.name}, the command {failed.trial.failure}"
        if failed.side.is_bare and failed.side.trials:
            message += ", although its first run worked: it may not be repeatable"
        raise Failure(message, FAILED) from None
    return True
