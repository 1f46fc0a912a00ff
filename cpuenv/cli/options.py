"""The flags that commands share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ..policy.request import CHOICES, parse_option

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Function = TypeVar("Function", bound=Callable[..., Any])

# Options after the command's name belong to the command, with or without `--`.
TAKES_A_COMMAND = {"allow_interspersed_args": False}
PLAN_FLAGS = {
    "trainers": ("N", "How many trainers share the machine. Default: the launcher's, else 1."),
    "rank": ("R", "Take only this trainer's slice. Default: the launcher's local rank."),
    "threads": ("N", "Threads per trainer. Default: CPUs // trainers."),
    "cores": ("", "Count every CPU (the default), one a core, or one a fast core."),
    "cpu0": ("", "Whether to keep off CPU0. auto does, unless that costs too many threads."),
    "cpus": ("LIST", "Use only these CPUs, such as 4-11,16."),
    "loaders": ("N", "CPUs of each slice to leave to data loading. Default: 0."),
    "bind": ("", "off binds no thread to a single CPU."),
    "malloc": ("", "Allocator settings. Default: auto; system for export."),
    "wait": ("", "What idle threads do. auto: sleep where CPUs are shared or under a quota."),
}


class PlanOption(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    def __init__(self, name: str) -> None:
        self.name = name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if ctx and ctx.resilient_parsing:  # completing a half-typed line
            return value
        return parse_option(self.name, value, f"--{self.name}")

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return click.Choice(CHOICES.get(self.name, ())).shell_complete(ctx, param, incomplete)


class Seconds(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = click.FLOAT.convert(value, param, ctx)
        if not 0 < seconds < float("inf"):
            self.fail(f"{value!r} is not a time above 0", param, ctx)
        return seconds


def plan_options(function: Function) -> Function:
    for name, (metavar, text) in reversed(PLAN_FLAGS.items()):
        metavar = metavar or "|".join(CHOICES[name])
        function = click.option(f"--{name}", type=PlanOption(name), metavar=metavar, help=text)(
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
