"""Become the user's command, leaving no trace of Python in it."""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]  # `signal` takes 6 ms to import
import errno
import os
import sys

from ..errors import Failure, warn
from ..hints import Changes, NoReturn, Sequence
from ..job.environment import inherited_node, job_changes, slice_of
from ..job.program import NOT_EXECUTABLE, NOT_FOUND, Program
from ..job.setup import Setup
from ..libraries import openmp
from ..policy import kmp
from ..policy.variables import change
from ..system import procfs
from ..system.masks import move_memory, pin_self
from . import commands

COERCED_LOCALES = ("C.UTF-8", "C.utf8", "UTF-8")


def original_environment() -> dict[str, str]:
    """Undo the LC_CTYPE that Python sets when it starts in the C locale."""
    environ = dict(os.environ)
    if environ.get("LC_CTYPE") in COERCED_LOCALES and procfs.stat("self"):
        change(environ, {"LC_CTYPE": procfs.environment_at_exec("self").get("LC_CTYPE")})
    return environ


def become(
    setup: Setup | None, program: Program, command: Sequence[str], extra: Changes
) -> NoReturn:
    """Become the command. Without a `setup`, as under CPUENV_OFF, only `extra` changes."""
    environ = original_environment()
    if setup:
        prepare(setup, program, command, environ)
    change(environ, extra)
    replace_process(program.path, command, environ)


def prepare(
    setup: Setup, program: Program, command: Sequence[str], environ: dict[str, str]
) -> None:
    families = openmp.families_in_reach(environ, program.prefixes, program.binary.needed)
    change(environ, job_changes(setup, families))
    own = slice_of(setup, setup.plan.rank)
    if setup.machine.can_pin and (trouble := pin_self(own.training)):
        warn(trouble)
        kmp.replace(environ)
    else:
        move_memory(inherited_node(setup), own.node)
    if "Intel" in families and not (
        program.is_python or openmp.runtimes_among(program.binary.needed)
    ):
        kmp.replace(environ)  # a shell or launcher, whose children would stack
    change(environ, commands.changes_for(program, command, environ))


def replace_process(path: str, command: Sequence[str], environ: dict[str, str]) -> NoReturn:
    for stream in sys.stdout, sys.stderr:
        if stream is not None:
            stream.flush()
    if sys.platform == "win32":  # its exec starts a new process, and does not wait for it
        import subprocess

        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call([path, *command[1:]], env=environ))
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores these, and exec would keep that
        signal.signal(number, signal.SIG_DFL)
    environ.pop("", None)  # a parent can pass a nameless variable, but Python cannot
    try:
        try:
            os.execve(path, list(command), environ)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            os.execve("/bin/sh", ["/bin/sh", path, *command[1:]], environ)
    except FileNotFoundError:
        raise Failure(f"cannot run {path!r}: its interpreter was not found", NOT_FOUND) from None
    except OSError as error:
        raise Failure(f"cannot run {path!r}: {error.strerror}", NOT_EXECUTABLE) from None
