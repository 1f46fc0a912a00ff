"""The flags that commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from ..policy.request import OPTIONS

Function = TypeVar("Function", bound=Callable[..., Any])

# Options after the command's name belong to the command, with or without `--`.
TAKES_A_COMMAND = {"allow_interspersed_args": False}


class Seconds(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "seconds"

    def __init__(self, may_be_zero: bool = False) -> None:
        self.may_be_zero = may_be_zero

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = click.FLOAT.convert(value, param, ctx)
        if not (0 < seconds < float("inf") or (self.may_be_zero and seconds == 0)):
            self.fail(f"{value!r} is not a time above 0", param, ctx)
        return seconds


def read_option(context: click.Context, flag: click.Parameter, value: str | None) -> object:
    if value is None or context.resilient_parsing:  # completing a half-typed line
        return value
    return OPTIONS[str(flag.name)].parse(value, flag.opts[0])


def plan_options(function: Function) -> Function:
    for each in reversed(OPTIONS.values()):
        shown: dict[str, Any] = {"metavar": each.metavar, "help": each.help}
        complete = click.Choice(each.choices).shell_complete
        function = click.option(each.flag, callback=read_option, shell_complete=complete, **shown)(
            function
        )
    return function


sysroot_option = click.option(
    "--sysroot",
    type=click.Path(readable=False),
    envvar="CPUENV_SYSROOT",
    help="Plan for a captured machine: a folder, or an archive from `cpuenv capture`.",
)
quiet_option = click.option(
    "-q", "--quiet", is_flag=True, envvar="CPUENV_QUIET", help="Write no summary."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Write JSON.")
spawn_option = click.option(
    "--spawn", is_flag=True, help="Start one copy for each trainer, ready for torch.distributed."
)
claim_option = click.option(
    "--claim",
    is_flag=True,
    help="Be one trainer, on a share that no other cpuenv job holds. Waits if none is free.",
)
grace_option = click.option(
    "--grace",
    type=Seconds(may_be_zero=True),
    default=30.0,
    envvar="CPUENV_GRACE",
    help="With --spawn, check or sweep: time to save after a signal, before SIGKILL. Default: 30.",
)
