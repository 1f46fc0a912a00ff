"""cpuenv doctor"""

import json
import os
from typing import Any

import click

from ..errors import BadUsage, Failure
from ..text import whole_number
from .options import TAKES_A_COMMAND, Seconds, json_option

JSON_VERSION = 1
FINDING_KEYS = ("code", "evidence", "fix", "advice")


class PidOrCommand(click.Command):
    """Options may follow a pid, but those after a command's name are the command's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        values = {n + 1 for n, word in enumerate(args) if word in ("--seconds", "--data")}
        words = (word for n, word in enumerate(args) if n not in values)
        first = next((word for word in words if word == "--" or not word.startswith("-")), "")
        ctx.allow_interspersed_args = ctx.meta["has_pid"] = first.isdigit()
        ctx.meta["has_dashes"] = first == "--"
        return super().parse_args(ctx, args)


@click.command(
    cls=PidOrCommand,
    context_settings=TAKES_A_COMMAND,
    short_help="Say why a job is slow, or check this machine.",
)
@click.option(
    "--seconds",
    type=Seconds(),
    help="How long to watch a PID (default: 3), or when to end a command.",
)
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False),
    metavar="DIR",
    help="Also measure this data folder. Only without a job.",
)
@json_option
@click.argument("target", nargs=-1, type=click.UNPROCESSED, metavar="[PID | -- COMMAND...]")
@click.pass_context
def doctor(
    context: click.Context,
    target: tuple[str, ...],
    seconds: float | None,
    data: str | None,
    as_json: bool,
) -> int:
    """Find out why a job is slow, and print the fix.

    \b
    Examples:
      cpuenv doctor 4321                   watch a running job for 3 s
      cpuenv doctor -- python train.py     run it, and report at its end
      cpuenv doctor --data ~/images        check the machine, shell and data

    Exit status: 0 with no finding, 1 with findings, 2 when it could not look or the command failed.
    """
    from ..doctor import checkup, observe
    from ..doctor.diagnose import diagnose
    from ..doctor.fixes import one_fix_for_all
    from ..doctor.picture import mean_shares, trainers_in
    from . import diagnosis
    from .progress import Progress

    pid = whole_number(target[0]) if context.meta["has_pid"] and len(target) == 1 else None
    if target and pid is None and not context.meta["has_dashes"]:
        raise BadUsage(f"{' '.join(target)!r} is not a pid; to run a command, put -- before it")
    if data is not None and target:
        raise BadUsage("--data is for the check of the machine; leave out the pid or command")
    if seconds is not None and not target:
        raise BadUsage("--seconds needs a pid or a command")
    extra: dict[str, Any]
    job, all_in_one, span = None, "", 0.0
    try:
        if not target:
            with Progress() as progress:
                report = checkup.check_up(data, progress)
            findings, lines = report.findings, diagnosis.draw_facts(report.facts)
            extra = {"facts": report.facts, "time": None, **report.measured}
        else:
            if pid is None:
                window, remarks, job = observe.observe_command(
                    target, 2 if as_json else None, seconds
                )
            else:
                with Progress() as progress:
                    if os.isatty(2):
                        progress(f"watching {pid} for {seconds or 3:g} s")
                    window, remarks = observe.observe_pid(pid, seconds or 3.0)
            findings, lines = diagnose(window), diagnosis.draw_job(window, remarks)
            all_in_one, span = one_fix_for_all(findings, window), window.span
            time = mean_shares(trainers_in(window))
            extra = {"seconds": round(window.seconds, 2), "notes": remarks, "time": time}
    except OSError as error:
        raise Failure(str(error), observe.COULD_NOT_LOOK) from None
    if as_json:
        listed = [{key: getattr(each, key) for key in FINDING_KEYS} for each in findings]
        click.echo(json.dumps({"version": JSON_VERSION, "findings": listed, **extra}))
    else:
        click.echo("\n".join(lines + diagnosis.draw_findings(findings, span, all_in_one)))
    if job:
        job.supervisor.pass_on_ctrl_c()
    return 1 if findings else observe.COULD_NOT_LOOK if job and job.status else 0
