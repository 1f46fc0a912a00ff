"""cpuenv tune"""

import json
import os
import signal

import click

from ..errors import BadUsage, Failure, say
from ..job.program import inspect_program, locate
from ..launcher.signals import suffer
from ..tune.candidates import Candidate, Space, space_for
from ..tune.search import DefaultFailed, Search
from ..tune.trial import Session
from . import ranking
from .options import TAKES_A_COMMAND, json_option, plan_options, quiet_option, spawn_option
from .progress import Progress
from .trials import INTERRUPTED, open_session, show_output, trial_options

RUNS_TO_SPARE_ONE = 4


@click.command(
    context_settings=TAKES_A_COMMAND, short_help="Measure the best settings for a command."
)
@trial_options
@plan_options
@spawn_option
@json_option
@quiet_option
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
def tune(
    command: tuple[str, ...],
    metric: str | None,
    minimize: bool,
    budget: float,
    spawn: bool,
    as_json: bool,
    quiet: bool,
    **given: object,
) -> int:
    """Run COMMAND many times under different plans, and print the best flags.

    The score is --metric, else the step rate (torch, LightGBM, XGBoost or cpuenv.watch), else the
    wall time. With either of the first two, trials stop after a few seconds. Options that you give
    stay fixed.

    \b
    Examples:
      cpuenv tune -- python train.py --steps 200
      cpuenv tune --metric '([0-9.]+) samples/s' -- python train.py
      cpuenv tune --spawn --budget 600 -- python train.py
    """
    if not command:
        raise BadUsage("no command to tune; try: cpuenv tune -- python train.py")
    program = inspect_program(locate(command[0]))
    space = space_for(given, program, spawn)
    with open_session(program, command, spawn, metric, minimize, budget) as session:
        say(f"this runs the command many times, side effects included, for up to {budget:g} s")
        if space.splits and not quiet:
            say("trainers' scores are added up; by wall time, each copy must do the same work")
        search, is_complete = run_search(space, session, quiet, with_bare=not as_json)
    if as_json:
        click.echo(json.dumps(ranking.as_json(search, session)))
    else:
        lines = ranking.draw_table(search, session) + ranking.draw_verdict(
            search, session, command, is_complete
        )
        text = "\n".join(lines)  # written as bytes, since the command's words may be any
        click.echo(os.fsencode(text if os.isatty(1) else click.unstyle(text)))
    if session.is_ctrl_c:
        suffer(signal.SIGINT)  # so that a shell's loop ends
    return 0 if is_complete else INTERRUPTED


def run_search(space: Space, session: Session, quiet: bool, with_bare: bool) -> tuple[Search, bool]:
    def announce(candidate: Candidate) -> None:
        if not quiet:
            left = max(0, session.seconds_left())
            progress(
                f"trial {len(search.trials) + 1}, {left:.0f} s left: {ranking.label(candidate)}"
            )

    def run_bare() -> None:
        if with_bare and session.seconds_left() > RUNS_TO_SPARE_ONE * search.usual_seconds:
            if not quiet:
                progress(f"{session.seconds_left():.0f} s left: without cpuenv")
            search.bare = session.run(space.default, 3 * search.usual_seconds + 2, is_bare=True)

    search = Search(space, session, announce)
    try:
        with Progress() as progress:
            search.run(run_bare)
    except KeyboardInterrupt:
        say("interrupted; this is what is known so far")
        return search, False
    except DefaultFailed as failed:
        show_output(failed.trial)
        raise Failure(f"under the default plan, the command {failed.trial.failure}") from None
    return search, True
