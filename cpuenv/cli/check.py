"""cpuenv check"""

import json
import os
from dataclasses import replace

import click

from ..errors import Failure, say
from ..policy.request import gather_options
from ..topology.cgroups import read_quota
from ..topology.root import LiveRoot
from .layout import wrapped
from .options import (
    TAKES_A_COMMAND,
    Seconds,
    claim_option,
    grace_option,
    json_option,
    plan_options,
    quiet_option,
    spawn_option,
)
from .prepare import prepare

HELD, BROKEN, COULD_NOT_TELL = range(3)


@click.command(
    context_settings=TAKES_A_COMMAND, short_help="Run a command, and show what each process got."
)
@plan_options
@spawn_option
@grace_option
@claim_option
@click.option("--seconds", type=Seconds(), help="End the job after this time.")
@json_option
@quiet_option
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
def check(
    command: tuple[str, ...],
    spawn: bool,
    grace: float,
    claim: bool,
    seconds: float | None,
    as_json: bool,
    quiet: bool,
    **given: object,
) -> int:
    """Run COMMAND as `run` would, and show the CPUs and threads that each process really had.

    \b
    Examples:
      cpuenv check -- python train.py
      cpuenv check --seconds 30 --trainers 4 --spawn -- python train.py

    Exit status: 0 if the plan held, 1 if not, 2 if the command failed or nothing could be seen.
    """
    from ..doctor.breaches import assign_roles, breaches
    from ..doctor.crowds import crowd_remarks
    from ..doctor.diagnose import findings_in
    from ..doctor.examine import examine
    from ..system.tree import require_process
    from ..tune.candidates import flags_for
    from . import process_table as drawing
    from .diagnosis import draw_worst

    try:
        require_process(os.getpid(), COULD_NOT_TELL)
        job = prepare(command, spawn, claim, quiet, given, "check")
    except Failure as error:
        if as_json:
            click.echo(json.dumps(drawing.as_json([], [str(error)], error.status)))
        raise Failure(str(error), COULD_NOT_TELL) from None
    seen = examine(job, 2 if as_json else None, seconds, grace)
    tracked, members, setup = seen.tracked, assign_roles(seen.tracked), job.setup
    cpus = len(setup.request.cpus or setup.machine.allowed) if setup else 0
    problems = breaches(members, cpus) if setup else []  # CPUENV_OFF leaves no plan to break
    doubt = ""
    if seen.status:
        doubt = f"the command ended with status {seen.status}"
    elif not (tracked.reported or problems):
        doubt = "no Python process was seen, so no thread pool could be read"
    if as_json:
        click.echo(json.dumps(drawing.as_json(members, problems, seen.status)))
    elif members:
        held = ["The plan held."] if setup and not doubt else []
        verdict = drawing.draw_problems(problems) if problems else held
        notes = (wrapped(text, "note: ") for text in crowd_remarks(tracked.reported.values()))
        table, reasons = drawing.draw_table(members), drawing.draw_reasons(members)
        flags = *flags_for(gather_options(given, {})), *["--spawn"] * spawn, *["--claim"] * claim
        window = replace(seen.window, run_flags=flags)
        worst = draw_worst(findings_in(window), window)
        click.echo("\n".join(["", *table, "", *reasons, *notes, *verdict, *worst]))
    if setup and not setup.request.adapts and read_quota(LiveRoot()) != setup.machine.quota:
        say("the CPU quota has changed, which a fixed count does not follow: --threads auto does")
    if doubt:
        say(doubt)
    seen.supervisor.pass_on_ctrl_c()
    return COULD_NOT_TELL if doubt else BROKEN if problems else HELD
