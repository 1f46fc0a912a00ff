"""cpuenv run"""

import click

from .options import (
    TAKES_A_COMMAND,
    claim_option,
    grace_option,
    plan_options,
    quiet_option,
    spawn_option,
)
from .prepare import prepare


@click.command(
    context_settings=TAKES_A_COMMAND,
    short_help="Run a command, pinned and with the right thread counts.",
)
@plan_options
@spawn_option
@grace_option
@claim_option
@quiet_option
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
def run(
    command: tuple[str, ...], spawn: bool, grace: float, claim: bool, quiet: bool, **given: object
) -> int:
    """Set the thread variables, pin, and become COMMAND.

    \b
    Examples:
      cpuenv run -- python train.py
      cpuenv run --trainers 4 --spawn -- python train.py
      cpuenv run --trainers 4 -- torchrun --nproc-per-node 4 train.py
      cpuenv run --trainers 4 --claim -- python train.py --lr 0.1 &

    Each option that takes a value can also be set as a variable, such as CPUENV_TRAINERS=4.
    """
    job = prepare(command, spawn, claim, quiet, given)
    if not spawn:
        job.starts()[0]()
    from ..launcher.supervise import Supervisor

    with Supervisor(job.starts(), grace) as supervisor:
        supervisor.wait()
    supervisor.pass_on_ctrl_c()
    return supervisor.status
