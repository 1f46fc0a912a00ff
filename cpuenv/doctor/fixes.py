"""Write the commands that findings offer."""

import os
import re
import shlex

from .processes import SHOWN
from .samples import Window

LONGEST_COMMAND = 200
PLACEHOLDER = "COMMAND"
ASSIGNMENT = re.compile(r"(?<![\w.-])([A-Za-z_]\w*)=")


def job_command(window: Window) -> str:
    """Return the job's command line, unless it is unwieldy or could show a variable."""
    words = list(next(iter(window.processes.values())).command)
    if "cpuenv" in map(os.path.basename, words[:3]):
        words = words[words.index("--") + 1 :] if "--" in words else []
    line = shlex.join(words)
    sets_variables = not SHOWN.issuperset(ASSIGNMENT.findall(line))
    return (
        line
        if 0 < len(line) <= LONGEST_COMMAND and line.isprintable() and not sets_variables
        else PLACEHOLDER
    )


def rerun(window: Window, *flags: str) -> str:
    """Return the `cpuenv run` line for the job, with a share for each process that works."""
    first = next(iter(window.processes.values()))
    workers = [process for process in window.working if process.name != "pt_data_worker"]
    trainers = len({process.rank for process in workers} - {None}) or len(workers)
    words = ["--trainers", str(trainers)] if trainers > 1 and "--trainers" not in flags else []
    words += ["--spawn"] if "--spawn" in first.command and "run" in first.command[:4] else []
    return " ".join(["cpuenv", "run", *words, *flags, "--", job_command(window)])
