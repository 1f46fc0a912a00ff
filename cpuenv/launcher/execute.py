"""Become the user's command, leaving no trace of Python in it."""

import errno
import os
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from ..errors import Failure
from ..inprocess.seat import settle
from ..job.environment import change
from ..job.program import NOT_EXECUTABLE, NOT_FOUND, Program
from ..job.setup import Setup
from ..libraries import openmp
from ..policy import kmp
from ..system import procfs

COERCED_LOCALES = ("C.UTF-8", "C.utf8", "UTF-8")
OPEN_MPI_LAUNCHERS = ("mpirun", "mpiexec", "orterun")


def original_environment() -> dict[str, str]:
    """Undo the LC_CTYPE that Python sets when it starts in the C locale."""
    environ = dict(os.environ)
    if environ.get("LC_CTYPE") in COERCED_LOCALES and procfs.stat("self"):
        change(environ, {"LC_CTYPE": procfs.environment_at_exec("self").get("LC_CTYPE")})
    return environ


def become(
    setup: Setup, program: Program, command: Sequence[str], extra: Mapping[str, str | None] = {}
) -> NoReturn:
    environ = original_environment()
    families = openmp.families_in_reach(environ, program.prefixes, program.binary.needed)
    settle(setup, environ, families)
    if "Intel" in families and not (
        program.is_python or openmp.runtimes_among(program.binary.needed)
    ):
        kmp.replace(environ)  # a shell or launcher, whose children would stack
    if os.path.basename(program.path).startswith(OPEN_MPI_LAUNCHERS):
        # Its default binding ignores our mask, and gives up to two ranks one core each.
        environ.setdefault("OMPI_MCA_hwloc_base_binding_policy", "none")
    change(environ, extra)
    replace_process(program.path, command, environ)


def replace_process(path: str, command: Sequence[str], environ: dict[str, str]) -> NoReturn:
    import signal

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
