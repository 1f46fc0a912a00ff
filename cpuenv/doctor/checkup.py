"""Check the machine and this shell, without a job."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..cpulist import name_cpus
from ..libraries.catalog import COUNT_VARIABLES
from ..policy.handoff import read_handoff
from ..policy.variables import BINDING_VARIABLES
from ..text import counted, duration_text, size_text, whole_number
from ..topology.detect import read_machine
from ..topology.machine import Machine
from ..topology.model import read_model
from ..topology.root import LiveRoot
from .processes import shown_settings
from .samples import Finding
from .storage import measure_storage

MATMUL_SECONDS = 17
CLEARLY_FASTER = 1.2


@dataclass
class Checkup:
    facts: dict[str, list[str]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    measured: dict[str, Any] = field(default_factory=dict)


def check_up(data: str | None, progress: Callable[[str], None]) -> Checkup:
    report = Checkup()
    machine = read_machine(LiveRoot())
    usable = max(1, min(len(machine.allowed), int(machine.quota or len(machine.allowed))))
    progress("reading the CPU model")
    name, instruction_sets = read_model()
    report.facts["CPU"] = [
        f"{name}: {counted(len(machine.online), 'CPU')}, {counted(len(machine.cores), 'core')},"
        f" {counted(len(machine.numa_nodes), 'NUMA node')}",
        f"instruction sets: {' '.join(instruction_sets) or 'unknown'}",
    ]
    report.facts["Limits"] = list(limits(machine))
    settings = shown_settings(os.environ)
    report.facts["Variables"] = [
        " ".join(map("=".join, settings.items())) or "none about threads or allocators"
    ]
    report.findings += variable_findings(settings, usable)
    progress("timing matrix products")
    add_matmul(report, usable)
    if data is not None:
        progress("measuring the data")
        add_storage(report, data)
    return report


def limits(machine: Machine) -> Iterator[str]:
    import psutil

    quota = f"a cgroup quota of {machine.quota:g} CPUs" if machine.quota else "no cgroup quota"
    yield f"allowed: {name_cpus(machine.allowed)}; {quota}"
    memory = psutil.virtual_memory()
    yield f"memory: {size_text(memory.available)} free of {size_text(memory.total)}"
    if os.path.isdir("/dev/shm"):
        import resource

        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        shared = size_text(psutil.disk_usage("/dev/shm").free)
        yield f"for loader workers: {shared} free in /dev/shm, {counted(files, 'open file')}"


def variable_findings(settings: Mapping[str, str], usable: int) -> Iterator[Finding]:
    counts = {name: whole_number(settings[name]) for name in COUNT_VARIABLES if name in settings}
    stale = [name for name, count in counts.items() if not count or count > usable]
    if stale:
        # A bare export would bring back the count that an earlier one was given.
        handoff = read_handoff(os.environ)
        is_asked_for = "CPUENV_THREADS" in os.environ or bool(
            handoff and "threads" in handoff.options
        )
        yield Finding(
            "stale-variable",
            f"{' '.join(f'{name}={settings[name]}' for name in stale)}: this shell can use"
            f" {counted(usable, 'CPU')}, so a count must be from 1 to {usable}",
            f"eval $(cpuenv export{f' --threads {usable}' * is_asked_for})",
        )
    wanted = counts.get("OMP_NUM_THREADS")
    clashes = [
        name
        for name in ("MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
        if wanted and counts.get(name, wanted) != wanted
    ]
    if (whole_number(settings.get("OMP_THREAD_LIMIT")) or usable) < min(wanted or usable, usable):
        clashes.append("OMP_THREAD_LIMIT")
    binding = [name for name in BINDING_VARIABLES if settings.get(name, "false").lower() != "false"]
    for names, harm in (
        (clashes, "overrides OMP_NUM_THREADS in some libraries"),
        (binding, "binds the main thread to one place, which later threads and workers inherit"),
    ):
        if names:
            listed = " ".join(f"{name}={settings[name]}" for name in names)
            yield Finding("conflicting-variables", f"{listed} {harm}", f"unset {' '.join(names)}")


def run_matmul(counts: list[int]) -> tuple[list[dict[str, Any]], str | None]:
    """Return what was measured, and why not all of it was."""
    environ = {name: value for name, value in os.environ.items() if name not in COUNT_VARIABLES}
    command = [sys.executable, "-m", f"{__package__}.matmul", *map(str, counts)]
    try:
        done = subprocess.run(command, env=environ, capture_output=True, timeout=MATMUL_SECONDS)
        output = done.stdout
        trouble = f"the test failed with status {done.returncode}" if done.returncode else None
    except subprocess.TimeoutExpired as late:
        output, trouble = late.stdout or b"", f"the test was stopped after {MATMUL_SECONDS} s"
    lines = (line for line in output.splitlines() if line.startswith(b'{"') and line.endswith(b"}"))
    return list(map(json.loads, lines)), trouble


def add_matmul(report: Checkup, usable: int) -> None:
    counts = sorted({usable, *(1 << power for power in range(usable.bit_length()))})
    rows, trouble = run_matmul(counts)
    speeds: dict[int, list[float]] = {}
    lines = [trouble] if trouble else []
    for row in rows:
        if "threads" in row:
            speeds.setdefault(row["threads"], []).append(row["gflops"])
        elif "library" in row:
            lines.append(
                f"float32, with {row['library']} {row['version']}"
                if row["library"]
                else "not measured: it needs torch or numpy"
            )
            report.facts["GPU"] = [
                "not checked" + (": torch is not installed" if row["library"] != "torch" else "")
            ]
        elif row["gpu"]:
            report.facts["GPU"] = [f"{row['count']} x {row['gpu']}: {row['gflops']:,.0f} GFLOP/s"]
        else:
            report.facts["GPU"] = [
                "torch sees none" + ("" if row["built_for_gpu"] else ": it is a CPU-only build")
            ]
    best = {threads: max(values) for threads, values in speeds.items()}
    lines += (
        f"{counted(n, 'thread')}: {best[n]:,.0f} GFLOP/s ({best[n] / best[1]:.1f}x)" for n in best
    )
    report.facts["CPU matmul"], report.measured["matmul_gflops"] = lines, best
    if len(speeds.get(usable, ())) > 1:
        fastest = max(speeds, key=lambda threads: min(speeds[threads]))
        if min(speeds[fastest]) > CLEARLY_FASTER * best[usable]:  # in every round
            report.findings.append(
                Finding(
                    "poor-scaling",
                    f"matrix products were {best[fastest] / best[usable]:.1f} times as fast on"
                    f" {counted(fastest, 'thread')} as on all {usable}",
                    f"cpuenv run --threads {fastest} -- COMMAND",
                    "Other jobs may be using these CPUs. `cpuenv tune` measures your own job.",
                )
            )


def add_storage(report: Checkup, folder: str) -> None:
    found = measure_storage(folder)
    report.measured["data"] = vars(found)
    lines = [
        f"{'' if found.counted_all else 'at least '}{counted(found.files, 'file')},"
        f" {'' if found.size_is_exact else 'about '}{size_text(found.size)}"
    ]
    if found.seconds_for_all is not None:
        cached = "; most of it was not read from a local disk, so it may have been cached" * (
            found.from_disk < 0.5
        )
        sample = counted(found.files_read, "file")
        lines.append(f"{size_text(found.bytes_per_second)}/s on a sample of {sample}{cached}")
        lines.append(
            f"one reader would need about {duration_text(found.seconds_for_all)} for these"
        )
    if found.unreadable:
        lines.append(f"{found.unreadable:,} files or folders could not be read")
    report.facts["Data"] = lines
