"""Draw what doctor saw and found."""

import click

from ..cpulist import format_list
from ..doctor.samples import Cpu, Finding, Window
from ..errors import printable
from ..text import counted
from .layout import heading, wrapped

MOST_THREADS = 8
# Up to so many CPUs, so many columns of bars of this width.
GRIDS = ((8, 1, 40), (32, 2, 26), (96, 4, 8))


def bar(cpu: Cpu, width: int) -> str:
    interrupts, kernel, busy = (
        min(width, round(share * width))
        for share in (cpu.interrupts, cpu.interrupts + cpu.kernel, cpu.busy)
    )
    return ("!" * interrupts).ljust(kernel, "k").ljust(busy, "#").ljust(width, ".")


def draw_cpus(cpus: dict[int, Cpu]) -> list[str]:
    for most, columns, width in GRIDS:
        if len(cpus) <= most:
            cells = [f"{n:>5} {bar(cpu, width)} {cpu.busy:4.0%}" for n, cpu in cpus.items()]
            rows = ("".join(cells[n : n + columns]) for n in range(0, len(cells), columns))
            return [heading("Load per CPU") + "  (# program, k kernel, ! interrupts)", *rows]
    numbers, digits = list(cpus), "".join(str(min(9, int(cpu.busy * 10))) for cpu in cpus.values())
    rows = (f"{numbers[n]:>5} {digits[n : n + 64]}" for n in range(0, len(digits), 64))
    return [heading("Load per CPU") + "  (a digit a CPU, in tenths)", *rows]


def draw_threads(window: Window) -> list[str]:
    if not window.busy:
        return []
    lines = [
        heading("Busy threads"),
        f"  {'pid':>8}{'tid':>8}  {'name':16}running  queued  kernel  CPUs",
    ]
    for thread in window.busy[:MOST_THREADS]:
        mask = format_list(thread.mask)
        mask = mask if len(mask) < 18 else f"{mask[:14]}..."
        lines.append(
            f"  {thread.pid:8}{thread.tid:8}  {printable(thread.name)[:15]:16}{thread.running:7.0%}"
            f"{thread.queued:8.0%}{thread.in_kernel:8.0%}  {mask}"
        )
    more = len(window.busy) - MOST_THREADS
    return lines + [f"  and {more:,} more"] * (more > 0)


def draw_job(window: Window, remarks: list[str]) -> list[str]:
    first = next(iter(window.processes.values()))
    title = (
        f"{first.name} (pid {first.pid}): {counted(len(window.processes), 'process')},"
        f" {counted(len(window.threads), 'thread')}, watched for {window.seconds:.1f} s"
    )
    lines = [wrapped(title, "", "  "), *(wrapped(remark, "note: ") for remark in remarks)]
    return [*lines, "", *draw_cpus(window.cpus), "", *draw_threads(window)]


def draw_facts(facts: dict[str, list[str]]) -> list[str]:
    return [
        line for title, lines in facts.items() for line in (heading(title), *map(wrapped, lines))
    ]


def draw_findings(findings: list[Finding], all_in_one: str = "") -> list[str]:
    lines = ["", heading("Findings, worst first" if findings else "No findings.")]
    for number, finding in enumerate(findings, 1):
        lines += [
            f"{number}. {click.style(finding.code, fg='yellow')}",
            wrapped(finding.evidence, "   "),
        ]
        lines.append(f"   fix: {printable(finding.fix)}")  # unwrapped, so that it pastes
        lines += [wrapped(finding.advice, "   ")] if finding.advice else []
    return lines + ["", heading("In one command"), f"  {printable(all_in_one)}"] * bool(all_in_one)
