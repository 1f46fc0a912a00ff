"""cpuenv export"""

import os
import sys

import click

from ..errors import BadUsage, say, warn
from ..job.program import usual_python
from ..job.setup import resolve
from ..launcher import shell as shell_code
from ..policy.handoff import EXPORT, is_switched_off
from ..policy.request import OPTIONS
from .options import plan_options, quiet_option, sysroot_option
from .summary import warn_of_lost_settings, write_summary

EVAL_FORMS = {"sh": "eval $({})", "fish": "eval ({})", "csh": "eval `{}`"}


@click.command(short_help="Print shell code that sets the thread variables.")
@click.argument("count", required=False, metavar="[TRAINERS]")
@click.option(
    "--shell",
    type=click.Choice(list(shell_code.SHELLS), case_sensitive=False),
    metavar="sh|fish|csh",
    envvar="CPUENV_SHELL",
    help="Whose syntax to write. Default: the calling shell's, else sh.",
)
@click.option("--unset", is_flag=True, help="Restore the variables that export changed.")
@plan_options
@sysroot_option
@quiet_option
def export(
    count: str | None,
    shell: str | None,
    unset: bool,
    sysroot: str | None,
    quiet: bool,
    **given: object,
) -> None:
    """Print shell code that sizes the thread pools for TRAINERS trainers.

    It takes effect only through eval. It cannot pin: `cpuenv run` does.

    \b
    Examples:
      eval $(cpuenv export 4)                  bash, dash, zsh
      eval (cpuenv export 4 --shell fish)
      eval `cpuenv export 4 --shell csh`
      eval $(cpuenv export --unset)
    """
    syntax = shell_code.SHELLS[shell] if shell else shell_code.calling_shell()
    if count is not None:
        trainers = OPTIONS["trainers"].parse(count, "the number of trainers")
        if given["trainers"] not in (None, trainers):
            raise BadUsage(f"{trainers} trainers and --trainers {given['trainers']} disagree")
        given["trainers"] = trainers
    if unset:
        changes = shell_code.unset_changes(os.environ)
        if not quiet:
            say("restored the earlier variables" if changes else "nothing to restore")
    elif is_switched_off(os.environ):
        changes = {}
        if not quiet:
            say("CPUENV_OFF is set, so nothing is exported")
    else:
        setup = resolve(given, EXPORT, sysroot=sysroot, program=usual_python())
        changes = shell_code.export_changes(setup._replace(is_quiet=quiet), os.environ)
        if not quiet:
            write_summary(setup, os.environ, pins=False)
        warn_of_lost_settings(setup, os.environ)
    if not os.isatty(1):
        click.echo(shell_code.code_for(syntax, changes), nl=False)
        return
    from shlex import join

    visible = {name: value for name, value in changes.items() if not name.startswith("_")}
    click.echo(shell_code.code_for(syntax, visible), nl=False)
    warn("nothing has changed: a command cannot set its shell's variables. Type this instead:")
    click.echo("  " + EVAL_FORMS[syntax].format(join(["cpuenv", *sys.argv[1:]])), err=True)
