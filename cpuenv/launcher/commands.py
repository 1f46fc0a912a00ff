"""What particular commands need, and whether the start-up hook will reach one."""

from __future__ import annotations

import os
import sys

from ..hints import Mapping, Sequence
from ..job.environment import HOOK_FOLDER
from ..job.program import Program
from ..policy import kmp
from ..policy.handoff import hook_is_on
from ..text import whole_number

OPEN_MPI_BINDING = ("OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy")
MPI_LAUNCHERS = ("mpirun", "mpiexec", "orterun", "prterun")
HOST_FLAG = r"\s(?:--?(?:default-)?(?:host|machine)file|(?:--?host|-H)[\s=]+(\S+))"
NODE_COUNTS = ("SLURM_JOB_NUM_NODES", "NHOSTS", "PBS_NUM_NODES", "FLUX_JOB_NNODES")
SCRIPT_BYTES = 1 << 16
TOO_OLD = ("2", *(f"3.{minor}" for minor in range(8)))


def text_of(program: Program, command: Sequence[str]) -> str:
    """The command line, with the start of the shell script that it runs."""
    text = " ".join(command)
    if program.interpreter.endswith("sh"):
        for path in filter(os.path.isfile, [program.path, *command[1:3]]):
            if path != program.interpreter and os.access(path, os.R_OK):
                with open(path, "rb") as script:
                    text += " " + os.fsdecode(script.read(SCRIPT_BYTES))
    return text


def spans_machines(text: str, environ: Mapping[str, str]) -> bool:
    import re

    here = {"localhost", "127.0.0.1", os.uname().nodename}
    lists = (hosts.strip("'\"").split(",") for hosts in re.findall(HOST_FLAG, text))
    named = {host.partition(":")[0] for hosts in lists for host in hosts}
    return (
        not named <= here
        or any((whole_number(environ.get(name)) or 1) > 1 for name in NODE_COUNTS)
        or len(environ.get("LSB_MCPU_HOSTS", "").split()) > 2
        or any("hostfile" in name or name == "PBS_NODEFILE" for name in environ)
    )


def changes_for(
    program: Program, command: Sequence[str], environ: Mapping[str, str]
) -> dict[str, str | None]:
    text, changes = text_of(program, command), dict[str, str | None]()
    if "--bind_cores_to_rank" in text:  # DeepSpeed refuses to start with any value
        changes[kmp.VARIABLE] = None
    # Open MPI's binding ignores our mask, and gives up to two ranks one core each. It stays where
    # ranks may start on other machines, since no plan reaches those.
    starts_mpi = os.name == "posix" and any(name in text for name in MPI_LAUNCHERS)
    is_chosen = any(name in environ for name in OPEN_MPI_BINDING)
    if starts_mpi and not is_chosen and not spans_machines(text, environ):
        changes.update(dict.fromkeys(OPEN_MPI_BINDING, "none"))
    return changes


def python_flags(words: Sequence[str]) -> str:
    """The one-letter options that Python itself is given."""
    letters, remaining = "", iter(words)
    for word in remaining:
        if not word.startswith("-"):
            break
        for place, letter in enumerate(word[1:], 2):
            if letter in "cm":
                return letters
            if letter in "WX" and not word[place:]:  # its value is the next word
                next(remaining, None)
            if letter in "-WX":
                break
            letters += letter
    return letters


def hook_obstacle(program: Program, command: Sequence[str]) -> str | None:
    """Say why the start-up hook will not run in the command's Python, if that can be known."""
    if not hook_is_on(os.environ):
        return "CPUENV_HOOK is off"
    words = command[1:] if program.path == program.interpreter else program.flags
    flags = python_flags(words) if program.is_python else ""
    if "S" in flags:
        return "python -S skips it"
    name = os.path.basename(os.path.realpath(program.interpreter))
    version = name.removeprefix("python") if name.startswith("python") else ""
    if old := {version[:1], version.rstrip("dmu")}.intersection(TOO_OLD):
        return f"Python {min(old)} is too old for it"
    ignores_path = {"I", "E"}.intersection(flags)
    if not ignores_path and os.pathsep not in HOOK_FOLDER:
        return None
    from glob import escape, glob

    prefix = program.prefixes[0] if program.is_python else sys.prefix
    if glob(f"{escape(prefix)}/lib/python*/*-packages/cpuenv.pth"):
        return None
    return "it cannot use PYTHONPATH here, and cpuenv is not installed in that Python"
