"""cpuenv run"""

import os

import click

from ..errors import BadUsage, say
from ..job.program import inspect_program, locate
from ..job.setup import resolve, resolve_group
from ..launcher.execute import become
from .options import TAKES_A_COMMAND, plan_options, quiet_option, spawn_option
from .summary import write_summary

SHARING_HINT = (
    "ranked children take a slice each; if you start trainers by hand, add --rank or --claim"
)


@click.command(
    context_settings=TAKES_A_COMMAND,
    short_help="Run a command, pinned and with the right thread counts.",
)
@plan_options
@spawn_option
@click.option(
    "--claim",
    is_flag=True,
    help="Be one trainer, on a share that no other cpuenv job holds. Waits if none is free.",
)
@quiet_option
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
def run(command: tuple[str, ...], spawn: bool, claim: bool, quiet: bool, **given: object) -> int:
    """Set the thread variables, pin, and become COMMAND.

    \b
    Examples:
      cpuenv run -- python train.py
      cpuenv run --trainers 4 --spawn -- python train.py
      cpuenv run --trainers 4 -- torchrun --nproc-per-node 4 train.py
      cpuenv run --trainers 4 --claim -- python train.py --lr 0.1 &

    Each option that takes a value can also be set as a variable, such as CPUENV_TRAINERS=4.
    """
    if not command:
        raise BadUsage("no command to run; try: cpuenv run -- python train.py")
    if spawn and claim:
        raise BadUsage("--spawn and --claim do not go together")
    program = inspect_program(locate(command[0]))
    if spawn or claim:
        setup = resolve_group(given, "--spawn" if spawn else "--claim", program)
    else:
        setup = resolve(given, program=program)
    if claim:
        from ..launcher import claim as claims

        setup = claims.claim(setup, tell=say)
    if not quiet:
        write_summary(setup, os.environ)
        if setup.plan.rank is None and setup.plan.trainers > 1 and not spawn:
            say(SHARING_HINT)
    if spawn:
        from ..launcher import spawn as spawner

        return spawner.spawn(setup, program, command)
    become(setup, program, command)
