"""cpuenv tune"""

import json
import os
import signal
import tempfile
from pathlib import Path

import click

from ..errors import BadUsage, Failure, printable, say
from ..job.program import inspect_program, locate
from ..launcher.signals import suffer
from ..tune.candidates import Candidate, Space, space_for
from ..tune.scores import compile_metric
from ..tune.search import DefaultFailed, Search
from ..tune.trial import Session
from . import ranking
from .options import TAKES_A_COMMAND, Seconds, json_option, plan_options, quiet_option, spawn_option
from .progress import Progress

INTERRUPTED = 130


@click.command(
    context_settings=TAKES_A_COMMAND, short_help="Measure the best settings for a command."
)
@click.option(
    "--metric", metavar="REGEX", help="Score by a number that the command prints: the first group."
)
@click.option("--minimize", is_flag=True, help="A lower metric is better.")
@click.option(
    "--budget",
    type=Seconds(),
    default=300.0,
    envvar="CPUENV_BUDGET",
    help="The time for all trials. Default: 300.",
)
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
    if minimize and metric is None:
        raise BadUsage("--minimize needs --metric")
    pattern = None if metric is None else compile_metric(metric)
    program = inspect_program(locate(command[0]))
    space = space_for(given, program, spawn)
    say(f"this runs the command many times, side effects included, for up to {budget:g} s")
    if space.splits and not quiet:
        say("trainers' scores are added up; by wall time, each copy must do the same work")
    with tempfile.TemporaryDirectory(prefix="cpuenv-") as scratch:
        rates = Path(scratch, "rates")
        session = Session(program, command, spawn, pattern, minimize, budget, rates)
        search, is_complete = run_search(space, session, quiet)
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


def run_search(space: Space, session: Session, quiet: bool) -> tuple[Search, bool]:
    def announce(candidate: Candidate) -> None:
        if not quiet:
            left = max(0, session.seconds_left())
            progress(
                f"trial {len(search.trials) + 1}, {left:.0f} s left: {ranking.label(candidate)}"
            )

    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    search = Search(space, session, announce)
    try:
        with Progress() as progress:
            search.run()
    except KeyboardInterrupt:
        say("interrupted; this is what is known so far")
        return search, False
    except DefaultFailed as failed:
        for line in failed.trial.output.splitlines():
            click.echo(f"  {printable(line.expandtabs())}", err=True)
        raise Failure(f"under the default plan, the command {failed.trial.failure}") from None
    return search, True
