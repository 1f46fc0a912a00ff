"""Plan for a command, and say what the plan is. This needs no click."""

from __future__ import annotations

import os

from ..errors import BadUsage, say
from ..hints import Mapping, Sequence
from ..job.program import inspect_program, locate
from ..job.setup import resolve, resolve_group
from ..launcher.commands import hook_obstacle
from ..launcher.start import Job
from ..policy.handoff import is_switched_off
from .summary import warn_of_lost_settings, write_summary


def prepare(
    command: Sequence[str],
    spawn: bool,
    claim: bool,
    quiet: bool,
    given: Mapping[str, object],
    verb: str = "run",
) -> Job:
    if not command:
        raise BadUsage(f"no command to run; try: cpuenv {verb} -- python train.py")
    if spawn and claim:
        raise BadUsage("--spawn and --claim do not go together")
    program = inspect_program(locate(command[0]))
    if is_switched_off(os.environ):
        if not quiet:
            say("CPUENV_OFF is set, so the command runs as it would without cpuenv")
        trainers = resolve_group(given, "--spawn", program).plan.trainers if spawn else 0
        return Job(program=program, command=command, copies=trainers)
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
    setup, copies = setup._replace(is_quiet=quiet), setup.plan.trainers if spawn else 0
    return Job(setup=setup, program=program, command=command, copies=copies)
