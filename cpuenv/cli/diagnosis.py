"""Draw what doctor saw and found."""

from statistics import fmean

import click

from ..cpulist import format_list
from ..doctor.fixes import first_of
from ..doctor.picture import mean_shares, shares_of, trainers_in
from ..doctor.samples import Cpu, Finding, Inside, Window
from ..errors import printable
from ..text import counted, duration_text
from .layout import heading, wrapped

MOST_THREADS, MOST_TRAINERS = 8, 16
PICTURE = "  {:12}{:>9}{:>10}{:>10}{:>7}{:>6}{:>7}{:>9}"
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
        "",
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


def draw_picture(trainers: list[Inside]) -> list[str]:
    def row(label: str, seconds: float, rate: float, shares: dict[str, float]) -> str:
        figures = duration_text(seconds), f"{rate:,.1f}", *(f"{s:.0%}" for s in shares.values())
        return PICTURE.format(label, *figures)

    if not (mean := mean_shares(trainers)):
        return []
    rates = [each.steps / max(each.seconds, 1e-9) for each in trainers]
    lines = [
        heading("Where the time went"),
        PICTURE.format("", "wall", "steps/s", "start-up", "data", "gc", "ranks", "compute"),
    ]
    for each, rate in zip(trainers[:MOST_TRAINERS], rates):
        label = f"pid {each.pid}" if each.rank is None else f"rank {each.rank}"
        lines.append(row(label, each.age, rate, shares_of(each)))
    if len(trainers) > 1:
        age = fmean(each.age for each in trainers)
        lines.append(row(f"mean of {len(trainers)}", age, fmean(rates), mean))
    return [*lines, ""]


def draw_job(window: Window, remarks: list[str]) -> list[str]:
    first = first_of(window)
    title = f"{first.name} (pid {first.pid}): {counted(len(window.processes), 'process')}"
    if window.threads:
        title += f", {counted(len(window.threads), 'thread')}, watched for {window.seconds:.1f} s"
    notes = (wrapped(remark, "note: ") for remark in remarks)
    loads = ["", *draw_cpus(window.cpus), *draw_threads(window)] if window.threads else []
    return [*draw_picture(trainers_in(window)), wrapped(title, "", "  "), *notes, *loads]


def draw_facts(facts: dict[str, list[str]]) -> list[str]:
    return [
        line for title, lines in facts.items() for line in (heading(title), *map(wrapped, lines))
    ]


def draw_finding(label: str, finding: Finding, span: float) -> list[str]:
    """`span` is the time that its share is of."""
    share = min(1.0, finding.share)
    timed = f"up to {duration_text(share * span)}, {share:.0%} of the time after start-up"
    stake = finding.stake or (timed if share else "")
    lines = [
        f"{label} {click.style(finding.code, fg='yellow')}" + f" (at stake: {stake})" * bool(stake),
        wrapped(finding.evidence, "   "),
    ]
    lines += [f"   fix: {printable(finding.fix)}"] * bool(finding.fix)  # unwrapped: it must paste
    return lines + [wrapped(finding.advice, "   ")] * bool(finding.advice)


def draw_findings(findings: list[Finding], span: float, all_in_one: str) -> list[str]:
    lines = ["", heading("Findings, worst first" if findings else "No findings.")]
    for number, finding in enumerate(findings, 1):
        lines += draw_finding(f"{number}.", finding, span)
    return lines + ["", heading("In one command"), f"  {printable(all_in_one)}"] * bool(all_in_one)


def draw_worst(findings: list[Finding], window: Window) -> list[str]:
    if not findings:
        return []
    more = [f"`cpuenv doctor` shows {len(findings) - 1} more."] * (len(findings) > 1)
    return ["", *draw_finding(heading("Finding:"), findings[0], window.span), *more]
