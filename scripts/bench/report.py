"""Turn the results of compare.py into the tables and the chart of the docs."""

from __future__ import annotations

import argparse
import json
import math
from collections import defaultdict
from pathlib import Path
from statistics import fmean, geometric_mean, median
from typing import Any

from rivals import DEFAULT, NONE, RIVALS, SITUATIONS, TORCHRUN, UNTOLD
from scipy import stats

NOT_AVERAGED = ("numpy", "sklearn")  # they would swamp the torch workloads beside them
Result = dict[str, Any]


class Situation:
    def __init__(self, title: str, results: list[Result]) -> None:
        self.title, named = title, dict.fromkeys(result["rival"] for result in results)
        self.rivals = [r for r in dict.fromkeys([*SITUATIONS[title].rivals, *named]) if r in named]
        self.skipped = {r["rival"]: r["skipped"] for r in results if "skipped" in r}
        self.long = {(r["rival"], r["workload"]): r for r in results if "long" in r}
        self.runs: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for result in results:
            if "workload" in result and "long" not in result:
                self.runs[result["rival"], result["workload"]].append(result)
        self.workloads = list(dict.fromkeys(workload for _, workload in self.runs))
        self.measured = [rival for rival in self.rivals if rival not in self.skipped]

    def typical(self, rival: str, workload: str, key: str = "rate") -> float:
        return float(median(run[key] for run in self.runs[rival, workload] if key in run))

    def ratio(self, rival: str, workload: str, key: str) -> float:
        return self.typical(rival, workload, key) / self.typical(self.rivals[0], workload, key)

    def paired(self, rival: str, workloads: list[str], base: str) -> tuple[float, float, float]:
        """The geometric mean of each round's ratio, and the ends of its 95% interval."""
        by_workload = (
            [a["rate"] / b["rate"] for a, b in zip(self.runs[rival, name], self.runs[base, name])]
            for name in workloads
        )
        logs = [math.log(geometric_mean(ratios)) for ratios in zip(*by_workload)]
        margin = stats.t.ppf(0.975, len(logs) - 1) * stats.sem(logs)
        return math.exp(fmean(logs)), math.exp(fmean(logs) - margin), math.exp(fmean(logs) + margin)

    def cell(self, rival: str, workloads: list[str], base: str = "") -> str:
        return "{:.2f} ({:.2f}-{:.2f})".format(
            *self.paired(rival, workloads, base or self.rivals[0])
        )

    @property
    def averaged(self) -> list[str]:
        return [name for name in self.workloads if name not in NOT_AVERAGED] or self.workloads

    def mean(self, rival: str) -> float:
        return self.paired(rival, self.averaged, self.rivals[0])[0]

    def speed_table(self) -> list[str]:
        others = self.measured[1:]
        rows = [["Workload", f"{self.rivals[0]} (steps/s)", *others]]
        for name in self.workloads:
            base = f"{self.typical(self.rivals[0], name):.1f}"
            rows.append([name, base, *(self.cell(rival, [name]) for rival in others)])
        rows.append(["**geometric mean**", "", *(self.cell(r, self.averaged) for r in others)])
        for ours in {DEFAULT, UNTOLD}.intersection(others):
            against = (self.cell(ours, self.averaged, r) * (r != ours) for r in self.measured)
            rows.append([f"**{ours} against it**", *against])
        for when in "peak", "idle":
            worst = (
                max(self.ratio(r, name, f"{when}_mib") for name in self.workloads)
                for r in self.measured
            )
            rows.append([f"{when} memory, worst ratio", *(f"{ratio:.2f}" for ratio in worst)])
        skipped = [f"- {rival}: {why}." for rival, why in self.skipped.items()]
        return [
            f"## {self.title}",
            "",
            *(table(rows) if self.measured else []),
            *skipped,
            *[""] * bool(skipped),
        ]

    def profile_table(self) -> list[str]:
        rivals = [rival for rival in (TORCHRUN, DEFAULT) if rival in self.measured]
        rows = [["Workload", *rivals]]
        for name in self.workloads:
            cells = []
            for rival in rivals:
                faults, kernel, peak = (
                    self.typical(rival, name, key)
                    for key in ("faults_per_step", "kernel_seconds_per_second", "peak_mib")
                )
                long = self.long.get((rival, name))
                later = f" ({long['peak_mib']:.0f})" if long else ""
                cells.append(f"{faults:,.0f} / {kernel:.0%} / {peak:.0f}{later}")
            rows.append([name, *cells])
        legend = "Page faults a step / time in the kernel / peak MiB (in a run five times as long)."
        return [f"## Profile of {self.title}", "", legend, "", *table(rows)]


def table(rows: list[list[str]]) -> list[str]:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return [lines[0], "|---" * len(rows[0]) + "|", *lines[1:], ""]


def draw(situations: list[Situation], path: Path) -> None:
    from matplotlib.figure import Figure

    shown = [each for each in situations if {NONE, DEFAULT} <= set(each.measured)]
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    axes = figure.subplots()
    colours = "#c8c8c8", "#e69f00", "#d9b3cc", "#aa4499", "#0072b2", "#56b4e9"
    for rival, colour in zip(RIVALS, colours):
        places, heights = [], []
        for position, situation in enumerate(shown):
            present = [name for name in RIVALS if name in situation.measured]
            if rival in present:
                places.append(position + 0.15 * (present.index(rival) - (len(present) - 1) / 2))
                heights.append(situation.mean(rival))
        axes.bar_label(
            axes.bar(places, heights, 0.14, label=rival, color=colour), fmt="%.1f", fontsize=8
        )
    axes.set_xticks(range(len(shown)), [situation.title for situation in shown])
    axes.set_ylabel("throughput against no launcher")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(RIVALS), frameon=False, fontsize=9)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument(
        "folder", type=Path, nargs="?", help="where to write benchmark.md and benchmark.png"
    )
    given = parser.parse_args()
    by_title = defaultdict(list)
    for result in map(json.loads, given.results.read_text().splitlines()):
        by_title[result["situation"]].append(result)
    situations = [Situation(title, by_title[title]) for title in SITUATIONS if title in by_title]
    lines = [
        "# Benchmark results",
        "",
        "`make bench` writes this page. [Performance](performance.md) has the method and hardware.",
        "A cell is throughput against the first column: the geometric mean of the rounds' ratios,",
        "with its 95% interval. Means leave out the workloads `numpy` and `sklearn`.",
        "",
    ]
    for situation in situations:
        lines += situation.speed_table()
        lines += situation.profile_table() if situation.long else []
    if given.folder:
        (given.folder / "benchmark.md").write_text("\n".join(lines))
        draw(situations, given.folder / "benchmark.png")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
