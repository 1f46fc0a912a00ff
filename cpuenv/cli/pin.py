"""cpuenv pin"""

import click

from ..cpulist import name_cpus
from ..errors import say, warn
from ..policy.notes import PLACE
from ..text import counted
from .options import plan_options, quiet_option


@click.command(short_help="Move a running job onto the planned CPUs.")
@click.argument("pid", type=click.IntRange(1, 2**31 - 1))
@click.option("--force", is_flag=True, help="Pin even if busy threads then have to share CPUs.")
@plan_options
@quiet_option
def pin(pid: int, force: bool, quiet: bool, **given: object) -> None:
    """Pin every thread and child of PID, with a slice for each ranked process.

    It prints the commands that undo it. It cannot resize the job's thread pools.

    \b
    Examples:
      cpuenv pin 4321
      cpuenv pin 4321 --cpus 8-15 > undo.sh
    """
    from ..doctor import pin as pinning

    setup = pinning.plan_for_job(pid, given)
    if not force:
        pinning.refuse_a_squeeze(pid, setup)
    before = pinning.pin_job(pid, setup)
    if not quiet:
        moved: dict[str, list[int]] = {}
        for member, masks in before.items():
            moved.setdefault(name_cpus(pinning.cpus_for(member, setup)), []).append(len(masks))
        for cpus, counts in moved.items():
            threads, processes = counted(sum(counts), "thread"), counted(len(counts), "process")
            say(f"pinned {threads} of {processes} to {cpus}")
        for note in setup.notes.of(PLACE):
            say(note)
        for warning in setup.plan.warnings:
            warn(warning)
        say("to undo it:")
    click.echo("\n".join(pinning.undo_commands(before)))
