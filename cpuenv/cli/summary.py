"""The few lines that `run`, `export` and `pin` write to stderr."""

from __future__ import annotations

from ..errors import say, warn
from ..hints import Mapping
from ..job.setup import Setup
from ..job.summary import summary_lines
from ..libraries.patching import PACKAGES, library_class, skipped_names
from ..policy.allocator import PRELOAD, TUNABLES
from ..policy.kmp import RESET
from ..text import whole_number


def write_summary(
    setup: Setup, environ: Mapping[str, str], *, pins: bool = True, has_hook: bool = True
) -> None:
    plan = setup.plan
    for line in summary_lines(setup, pins, has_hook):
        say(line)
    stale = [
        f"{name}={environ[name][:60]}"
        for name, value in plan.env.items()
        if name not in (TUNABLES, PRELOAD) and name[0] != "_"  # these lists only grow
        if environ.get(name, value) not in (value, RESET + value)
    ]
    if stale:
        say(f"replaced {', '.join(stale)}")
    for warning in plan.warnings:
        warn(warning)


def warn_of_lost_settings(setup: Setup, environ: Mapping[str, str]) -> None:
    """Even under -q: someone may have set a low count on purpose, perhaps as the job forks."""
    for name in skipped_names(environ).difference(PACKAGES):
        if name not in (library_class(package).name for package in PACKAGES):
            warn(f"CPUENV_SKIP names {name}, but cpuenv patches no such library")
    earlier, threads = setup.inherited, setup.plan.threads
    is_launchers = setup.launch and "LOCAL_RANK" in environ  # torchrun and Ray set one
    if "threads" in setup.options or is_launchers:
        return
    for name in "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS":
        count = whole_number(environ.get(name))
        if count and count < threads and not (earlier and count == earlier.threads):
            return warn(f"{name}={count} is raised to {threads}; --threads {count} keeps it")
