"""What `tune` and `compare` share."""

import contextlib
import os
import select
import signal
import stat
from collections.abc import Iterator, Sequence

import click

from ..errors import BadUsage, printable, say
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
    with repeated_input() as offset:
        yield Session(program, command, spawn, pattern, minimize, budget, offset)


@contextlib.contextmanager
def repeated_input() -> Iterator[int | None]:
    """Give stdin's offset if it is a file, which each run can read again."""
    kind = 0
    with contextlib.suppress(OSError):  # it may be closed
        kind = os.fstat(0).st_mode
    if stat.S_ISREG(kind):
        offset = os.lseek(0, 0, os.SEEK_CUR)
        try:
            yield offset
        finally:
            os.lseek(0, offset, os.SEEK_SET)  # it may be a shell loop's list
        return
    was_told = stat.S_ISFIFO(kind) and tell_of_piped_input()
    yield None
    if stat.S_ISFIFO(kind) and not was_told:  # its writer may have been slow
        tell_of_piped_input()


def tell_of_piped_input() -> bool:
    """A pipe is left alone, since a CI job's never ends."""
    poll = select.poll()
    poll.register(0, select.POLLIN)
    has_input = any(events & select.POLLIN for _, events in poll.poll(0))
    if has_input:
        say("warning: a pipe can be read only once, so no run gets this input: use < FILE")
    return has_input


def show_output(trial: Trial) -> None:
    for line in trial.output.splitlines():
        click.echo(f"  {printable(line.expandtabs())}", err=True)
