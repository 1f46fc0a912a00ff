"""cpuenv run"""

from __future__ import annotations

import os

import click

from ..errors import BadUsage
from ..launcher.execute import become
from ..launcher.program import inspect_program, locate
from ..launcher.resolve import resolve
from .options import TAKES_A_COMMAND, plan_options, quiet_option
from .summary import write_summary


@click.command(
    context_settings=TAKES_A_COMMAND,
    short_help="Run a command, pinned and with the right thread counts.",
)
@plan_options
@quiet_option
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
def run(command: tuple[str, ...], quiet: bool, **given: object) -> None:
    """Set the thread variables, pin, and become COMMAND.

    \b
    Examples:
      cpuenv run -- python train.py
      cpuenv run --trainers 4 --rank 2 -- python train.py

    Each option can also be set as a variable, such as CPUENV_TRAINERS=4.
    """
    if not command:
        raise BadUsage("no command to run; try: cpuenv run -- python train.py")
    setup = resolve(given)
    program = inspect_program(locate(command[0]))
    if not quiet:
        write_summary(setup, os.environ)
    become(setup, program, command)
