"""What `tune` and `compare` share."""

import contextlib
import signal
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from ..errors import BadUsage, printable
from ..job.program import Program
from ..tune.scores import compile_metric
from ..tune.search import Trial
from ..tune.trial import Session
from .options import Function, Seconds

INTERRUPTED = 130


def trial_options(function: Function) -> Function:
    function = click.option(
        "--budget",
        type=Seconds(),
        default=300.0,
        envvar="CPUENV_BUDGET",
        help="The time for all runs. Default: 300.",
    )(function)
    function = click.option("--minimize", is_flag=True, help="A lower metric is better.")(function)
    described = "Score by a number that the command prints: the first group."
    return click.option("--metric", metavar="REGEX", help=described)(function)


@contextlib.contextmanager
def open_session(
    program: Program,
    command: Sequence[str],
    spawn: bool,
    metric: str | None,
    minimize: bool,
    budget: float,
) -> Iterator[Session]:
    if minimize and metric is None:
        raise BadUsage("--minimize needs --metric")
    pattern = None if metric is None else compile_metric(metric)
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="cpuenv-") as scratch:
        yield Session(program, command, spawn, pattern, minimize, budget, Path(scratch, "rates"))


def show_output(trial: Trial) -> None:
    for line in trial.output.splitlines():
        click.echo(f"  {printable(line.expandtabs())}", err=True)
