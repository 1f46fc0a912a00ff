"""cpuenv sweep"""

import json
import os
import shlex
import shutil
import time
from pathlib import Path

import click

from ..errors import BadUsage, say, warn
from ..job.program import inspect_program
from ..launcher.batch import BatchSupervisor
from ..policy.handoff import is_switched_off
from ..policy.notes import SURPRISE, WARNING
from ..policy.request import gather_options
from ..sweep.commands import MOST_BYTES, Command, parse_commands
from ..sweep.folder import Folder, new_folder
from ..sweep.memory import MemoryGate
from ..sweep.runner import Runner
from ..sweep.slots import Layout, describe, lay_out
from ..text import counted
from ..tune.candidates import flags_for
from . import sweep_table
from .options import grace_option, json_option, plan_options, quiet_option
from .summary import warn_of_lost_settings
from .sweep_progress import SweepProgress


@click.command(short_help="Run a list of commands, each on its own CPUs and GPU.")
@plan_options
@grace_option
@click.option(
    "--logs",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="For the logs and the record. If it has one, only what has not succeeded runs."
    " Default: a new folder here.",
)
@json_option
@quiet_option
@click.argument("file", default="-", type=click.Path(allow_dash=True, readable=False))
def sweep(
    file: str, grace: float, logs: Path | None, as_json: bool, quiet: bool, **given: object
) -> int:
    """Run each line of FILE, or of stdin, as a shell command on CPUs and GPUs of its own.

    \b
    Examples:
      cpuenv sweep jobs.txt
      printf '%s\\n' "python train.py --lr "{0.1,0.03,0.01} | cpuenv sweep
      cpuenv sweep --trainers 8 --logs runs jobs.txt

    Exit status: 0 if all succeeded, 1 if not, 2 for bad usage.
    """
    listed = read_list(file)
    commands = parse_commands(listed, "stdin" if file == "-" else file)
    shell = inspect_program(shutil.which("bash") or "/bin/sh")
    layout = lay_out(given, len(commands), {}, shell)  # a bad option must leave no folder
    try:
        folder = Folder(logs or new_folder())
        pending, gate = unfinished(commands, folder)
        if folder.settings:
            layout = lay_out(given, len(commands), folder.settings, shell)
        kept = folder.begin(listed, len(layout.slots), layout.threads)
    except OSError as error:
        raise BadUsage(f"cannot write logs to {logs or 'this folder'}: {error.strerror}") from None
    introduce(layout, folder, len(commands), len(pending), quiet)
    runner = Runner(pending, layout, folder, shell, gate)
    with BatchSupervisor(grace) as supervisor, SweepProgress(runner, quiet) as progress:
        runner.run(supervisor, progress.tell_of_end, progress.update)
    results = list(zip(commands, folder.latest(commands)))
    flags = flags_for(gather_options(given, {}))
    retry = shlex.join(["cpuenv", "sweep", *flags, "--logs", as_word(folder.path), as_word(kept)])
    if as_json:
        click.echo(json.dumps(sweep_table.as_json(results, folder.path)))
    else:
        click.echo("\n".join(sweep_table.draw(results, folder.path, retry)))
    supervisor.pass_on_ctrl_c()
    return int(any(outcome is None or outcome.status for _, outcome in results))


for option in sweep.params:  # two of run's options mean something else here
    if isinstance(option, click.Option):
        option.hidden = option.name == "rank"
        if option.name == "trainers":
            option.help = "How many commands run at once. Default: one a GPU, or else one a CPU."


def as_word(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def read_list(file: str) -> bytes:
    if file == "-" and os.isatty(0):
        raise BadUsage("no list of commands; try: cpuenv sweep jobs.txt")
    try:
        with open(0 if file == "-" else file, "rb", closefd=file != "-") as stream:
            return stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise BadUsage(f"cannot read {file}: {error.strerror}") from None


def unfinished(commands: list[Command], folder: Folder) -> tuple[list[Command], MemoryGate]:
    """Return those that have not succeeded, and what the earlier runs have shown of memory."""
    earlier = folder.latest(commands)
    pending = [command for command, each in zip(commands, earlier) if each is None or each.status]
    largest = max((each.peak_bytes or 0 for each in earlier if each), default=0)
    return pending, MemoryGate(largest, len(pending) < len(commands), time.monotonic())


def introduce(layout: Layout, folder: Folder, total: int, pending: int, quiet: bool) -> None:
    first = layout.setup_on(layout.slots[0].cpus, layout.slots[0].devices)
    lines = [f"{counted(pending, 'command')}, {describe(layout)}; logs in {folder.path}"]
    if pending < total:
        done = f"{total - pending:,} of {total:,} have already succeeded, and do not run again"
        lines = [done, *lines * bool(pending)]
    lines += layout.notes.of(SURPRISE)
    if is_switched_off(os.environ):
        lines.append("CPUENV_OFF is set, so the commands get their GPUs, but no other setting")
    for line in () if quiet else lines:
        say(line)
    for warning in *layout.notes.of(WARNING), *first.plan.warnings:
        warn(warning)
    warn_of_lost_settings(first, os.environ)
