"""The commands, as click reads them."""

import os
from typing import NoReturn

import click

from .. import __version__
from ..errors import BadUsage, Failure

# Each command lives in the module of its name, which is imported only when it is needed.
COMMANDS = (
    "run",
    "sweep",
    "check",
    "compare",
    "export",
    "show",
    "doctor",
    "pin",
    "tune",
    "capture",
)
NEED_POSIX = ("sweep", "check", "compare", "pin", "tune")


def unavailable() -> NoReturn:
    raise BadUsage("this command is not available on this system")


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        if cmd_name in NEED_POSIX and os.name != "posix":
            return click.Command(
                cmd_name,
                callback=unavailable,
                context_settings={"ignore_unknown_options": True, "allow_extra_args": True},
                short_help="Not available on this system.",
            )
        module = __import__(f"{__package__}.{cmd_name}", fromlist=[cmd_name])
        command: click.Command = getattr(module, cmd_name)
        return command


@click.group(
    cls=Commands,
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="cpuenv", message="%(prog)s %(version)s")
@click.pass_context
def cpuenv(context: click.Context) -> None:
    """Set thread counts and CPU affinity for a training job, from what the machine has.

    \b
    Examples:
      cpuenv run -- python train.py
      cpuenv sweep jobs.txt
      cpuenv check -- python train.py
      cpuenv compare -- python train.py
      cpuenv show --trainers 4
      eval $(cpuenv export 4)
      cpuenv doctor 4321
      cpuenv tune -- python train.py

    \b
    Tab completion (also zsh_source and fish_source):
      eval "$(_CPUENV_COMPLETE=bash_source cpuenv)"
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def invoke() -> int | None:
    """Run the command that the arguments name, and return its exit status."""
    try:
        status: int | None = cpuenv.main(prog_name="cpuenv", standalone_mode=False)
    except click.ClickException as error:
        raise Failure(" ".join(error.format_message().split()), error.exit_code) from None
    except click.Abort:
        raise KeyboardInterrupt from None
    return status


def meant_export(arguments: list[str]) -> bool:
    named = [word for word in arguments if word in COMMANDS]
    if named:
        return named[0] == "export"
    from difflib import get_close_matches

    return bool(get_close_matches("export", [word.lower() for word in arguments]))
