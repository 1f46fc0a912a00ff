"""cpuenv run"""

import os
from collections.abc import Mapping

import click

from ..errors import BadUsage, say
from ..job.program import inspect_program, locate
from ..job.setup import resolve, resolve_group
from ..launcher.commands import hook_obstacle
from ..launcher.start import Job
from ..policy.handoff import is_switched_off
from .options import (
    TAKES_A_COMMAND,
    claim_option,
    grace_option,
    plan_options,
    quiet_option,
    spawn_option,
)
from .summary import warn_of_lost_settings, write_summary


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


def prepare(
    command: tuple[str, ...],
    spawn: bool,
    claim: bool,
    quiet: bool,
    given: Mapping[str, object],
    verb: str = "run",
) -> Job:
    """Plan for the command, and say what the plan is."""
    if not command:
        raise BadUsage(f"no command to run; try: cpuenv {verb} -- python train.py")
    if spawn and claim:
        raise BadUsage("--spawn and --claim do not go together")
    program = inspect_program(locate(command[0]))
    if is_switched_off(os.environ):
        if not quiet:
            say("CPUENV_OFF is set, so the command runs as it would without cpuenv")
        trainers = resolve_group(given, "--spawn", program).plan.trainers if spawn else 0
        return Job(None, program, command, trainers)
    if spawn or claim:
        setup = resolve_group(given, "--spawn" if spawn else "--claim", program)
    else:
        setup = resolve(given, program=program)
    if claim:
        from ..job import claim as claims

        setup = claims.claim(setup, tell=say)[0]
    if not quiet:
        obstacle = hook_obstacle(program, command)
        write_summary(setup, os.environ, has_hook=not obstacle)
        is_shared = setup.plan.rank is None and setup.plan.trainers > 1 and not spawn
        if obstacle:
            advice = ": use --spawn, --rank or --claim" if is_shared else ""
            say(
                f"the start-up hook will not run ({obstacle}), so the job's own ranks"
                f" and workers are not placed{advice}"
            )
        elif is_shared:
            say(
                "ranked Python children take a slice each;"
                " if you start trainers by hand, add --rank or --claim"
            )
    warn_of_lost_settings(setup, os.environ)
    return Job(
        setup._replace(is_quiet=quiet), program, command, setup.plan.trainers if spawn else 0
    )
