"""Apply every rule to a window. The rules are pure."""

import os

from ..libraries.catalog import COUNT_VARIABLES
from . import cpu_rules, data_rules, loader_rules, process_rules, stall_rules
from .fixes import job_command, rerun, with_a_fix
from .samples import Finding, Window

SHORTEST_LOOK = 0.8
# Beside these, one busy thread is a symptom, and not the cause.
EXPLAIN_SERIAL = {
    *("loader-bound", "worker-restarts", "io-stall", "throttled", "straggler", "hung"),
    *("gc", "idle-spin", "page-faults", "open-files", "small-shm"),
}
BESIDE_COUNTS = {  # no count would mend these
    *("small-shm", "hung", "open-files", "loader-bound", "worker-restarts", "copy-on-write"),
    *("straggler", "gc", "idle-spin", "late-setting", "io-stall", "serial"),
}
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
                stake="time, if both teams run",
            )
    return None


def not_applied(window: Window, others: list[Finding]) -> Finding | None:
    others = [each for each in others if each.code not in BESIDE_COUNTS]
    settings = [process.settings for process in window.working]
    if is_a_glimpse(window):
        return None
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
        share=min(each.share for each in causes),
        stake="the same as above",
    )


FROM_THE_LOADS = (
    cpu_rules.throttled,
    cpu_rules.stacked,
    cpu_rules.oversubscribed,
    cpu_rules.cpu0_interrupts,
    loader_rules.seems_loader_bound,
    data_rules.io_stall,
    data_rules.page_faults,
    data_rules.remote_memory,
    process_rules.idle_spin,
    cpu_rules.serial,
)
FROM_THE_WHOLE_RUN = (
    stall_rules.hung,
    stall_rules.small_shm,
    stall_rules.open_files,
    loader_rules.measured_loader_bound,
    loader_rules.worker_restarts,
    process_rules.straggler,
    process_rules.garbage_collection,
    process_rules.copy_on_write,
    process_rules.late_setting,
    two_runtimes,
)


def is_a_glimpse(window: Window) -> bool:
    """Whether the job ended too soon for its loads to mean anything."""
    return not window.is_running and window.seconds < SHORTEST_LOOK


def findings_in(window: Window) -> list[Finding]:
    """Return the findings, worst first. Some may have no fix."""
    rules = FROM_THE_WHOLE_RUN + (() if is_a_glimpse(window) else FROM_THE_LOADS)
    findings = [finding for rule in rules if (finding := rule(window))]
    if EXPLAIN_SERIAL & {finding.code for finding in findings}:
        findings = [finding for finding in findings if finding.code != "serial"]
    findings += filter(None, [not_applied(window, findings)])
    return sorted(findings, key=lambda finding: -finding.share)


def diagnose(window: Window) -> list[Finding]:
    return [with_a_fix(finding, window) for finding in findings_in(window)]
