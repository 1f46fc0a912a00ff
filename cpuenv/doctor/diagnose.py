"""Apply every rule to a window. The rules are pure."""

import os

from ..libraries.catalog import COUNT_VARIABLES
from . import cpu_rules, data_rules, loader_rules
from .fixes import job_command, rerun, with_a_fix
from .samples import Finding, Window

# The one busy thread is then a symptom, and not the cause.
EXPLAIN_SERIAL = {"loader-bound", "io-stall", "throttled", "straggler", "hung"}
BESIDE_COUNTS = {"small-shm", "hung", "loader-bound", "straggler"}  # no count would mend these
ABOUT_COUNTS = {"oversubscribed", "throttled"}


def two_runtimes(window: Window) -> Finding | None:
    for process in window.processes.values():
        families = list(process.runtimes.values())
        # Copies of libgomp get along: pip's torch and scikit-learn each bring one.
        if len(families) > 1 and set(families) != {"GNU"}:
            loaded = (
                f"{os.path.basename(path)} ({name})" for path, name in process.runtimes.items()
            )
            return Finding(
                "two-runtimes",
                f"pid {process.pid} has loaded {' and '.join(loaded)};"
                " each can start a team of its own",
                f"env -u LD_PRELOAD cpuenv run -- {job_command(window)}",
                "If nothing is preloaded, install everything from one source, pip or conda-forge.",
                severity=0.3,
            )
    return None


def not_applied(window: Window, others: list[Finding]) -> Finding | None:
    others = [each for each in others if each.code not in BESIDE_COUNTS]
    settings = [process.settings for process in window.working]
    if not others or not settings or any(s is None or s.keys() & COUNT_VARIABLES for s in settings):
        return None
    # It ranks behind every fault but page faults, which wrong counts make look worse.
    causes = (
        others
        if not ABOUT_COUNTS & {each.code for each in others}
        else [each for each in others if each.code != "page-faults"]
    )
    return Finding(
        "not-applied",
        f"pid {window.working[0].pid} was started without OMP_NUM_THREADS or another thread count",
        rerun(window),
        "`cpuenv export` works only through eval. What the program sets itself cannot be seen.",
        severity=min(each.severity for each in causes) - 0.001,
    )


RULES = (
    cpu_rules.throttled,
    cpu_rules.stacked,
    cpu_rules.oversubscribed,
    cpu_rules.serial,
    cpu_rules.cpu0_interrupts,
    loader_rules.loader_bound,
    loader_rules.small_shm,
    loader_rules.straggler,
    loader_rules.hung,
    data_rules.io_stall,
    data_rules.page_faults,
    data_rules.remote_memory,
    two_runtimes,
)


def diagnose(window: Window) -> list[Finding]:
    """Return the findings, worst first."""
    findings = [finding for rule in RULES if (finding := rule(window))]
    if EXPLAIN_SERIAL & {finding.code for finding in findings}:
        findings = [finding for finding in findings if finding.code != "serial"]
    findings += filter(None, [not_applied(window, findings)])
    return sorted(
        (with_a_fix(each, window) for each in findings), key=lambda finding: -finding.severity
    )
