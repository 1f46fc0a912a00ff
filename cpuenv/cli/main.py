"""The `cpuenv` command."""

import os
import sys

from ..errors import Failure, say
from ..hints import Mapping, NoReturn

INTERRUPTED = 130
READ_BY_CLICK = ("CPUENV_QUIET", "CPUENV_GRACE", "_CPUENV_COMPLETE")


def plain_run(words: list[str], environ: "Mapping[str, str]") -> tuple[list[str], bool] | None:
    """For `run [-q] [--] COMMAND`, return the command and whether to be quiet.

    That form stands in front of every job, and importing click would double its time.
    """
    if words[:1] != ["run"] or os.name != "posix" or any(map(environ.get, READ_BY_CLICK)):
        return None
    is_quiet = words[1:2] in (["-q"], ["--quiet"])
    command = words[1 + is_quiet :]
    if command[:1] == ["--"]:
        return command[1:], is_quiet
    return (command, is_quiet) if command and not command[0].startswith("-") else None


def dispatch() -> int | None:
    if plain := plain_run(sys.argv[1:], os.environ):
        from .prepare import prepare

        command, is_quiet = plain
        prepare(command, spawn=False, claim=False, quiet=is_quiet, given={}).starts()[0]()
    from .group import invoke

    return invoke()


def fail(message: str, status: int) -> NoReturn:
    from .group import meant_export

    say(message)
    if meant_export(sys.argv[1:]) and not os.isatty(1):
        from ..launcher.shell import FAIL

        print(FAIL, flush=True)  # `eval` takes its status from the code, not from us
    sys.exit(status)


def main() -> NoReturn:
    if runtime := vars(sys).get("_cpuenv"):  # the hook took us for a part of the job
        runtime.report(is_cpuenv=True)
        runtime.reporter = None
        if runtime.exported:  # commands go by the shell's variables, not by what the hook made them
            from ..policy.process import Replanned

            variables = {**dict.fromkeys(os.environ), **runtime.exported}
            runtime.handle(Replanned(plan=None, variables=variables))
    try:
        sys.exit(dispatch())
    except Failure as error:
        fail(f"error: {error}", error.status)
    except KeyboardInterrupt:
        fail("interrupted", INTERRUPTED)
    except MemoryError:
        fail("error: out of memory", 1)
    except OSError as error:
        fail(f"error: {error}", 1)
