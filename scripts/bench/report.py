"""Turn the results of compare.py or real.py into tables, and put those in docs/benchmark.md."""

from __future__ import annotations

import argparse
import json
import math
import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean, geometric_mean, median
from typing import Any

from rivals import DEFAULT, IN_A_CROWD, RIVALS, SITUATIONS, UNTOLD, WHOLE
from scipy import stats

from cpuenv.topology.model import read_model

FEWEST_ROUNDS = 3  # for an interval that says anything
Result = dict[str, Any]


class Situation:
    def __init__(self, title: str, results: list[Result]) -> None:
        self.title, named = title, dict.fromkeys(result["rival"] for result in results)
        usual = SITUATIONS[title].rivals if title in SITUATIONS else [*RIVALS, *IN_A_CROWD]
        self.skipped = {r["rival"]: r["skipped"] for r in results if "skipped" in r}
        self.rivals = [
            r for r in dict.fromkeys([*usual, *named]) if r in named.keys() - self.skipped
        ]
        self.runs: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for result in results:
            if "workload" in result:
                self.runs[result["rival"], result["workload"]].append(result)
        self.workloads = list(dict.fromkeys(workload for _, workload in self.runs))

    def typical(self, rival: str, workload: str, key: str) -> float:
        values = [run[key] for run in self.runs[rival, workload] if key in run]
        return float(median(values)) if values else math.nan

    def cell(self, rival: str, workloads: list[str], base: str) -> str:
        """The geometric mean of each round's ratio, with its 95% interval."""
        by_workload = (
            [a["rate"] / b["rate"] for a, b in zip(self.runs[rival, name], self.runs[base, name])]
            for name in workloads
        )
        logs = [math.log(geometric_mean(ratios)) for ratios in zip(*by_workload)]
        text = f"{math.exp(fmean(logs)):.2f}"
        if len(logs) < FEWEST_ROUNDS:
            return text
        margin = stats.t.ppf(0.975, len(logs) - 1) * stats.sem(logs)
        return f"{text} ({math.exp(fmean(logs) - margin):.2f}-{math.exp(fmean(logs) + margin):.2f})"

    def rows(self) -> list[list[str]]:
        (base, *others), is_whole = self.rivals, self.title in WHOLE.values()
        rows = [["Workload", f"{base} ({'seconds' if is_whole else 'steps/s'})", *others]]
        for name in self.workloads:
            rate = self.typical(base, name, "rate")
            cells = (self.cell(rival, [name], base) for rival in others)
            rows.append([name, f"{1 / rate if is_whole else rate:.1f}", *cells])
        rows.append(
            ["**geometric mean**", "", *(self.cell(r, self.workloads, base) for r in others)]
        )
        for ours in {DEFAULT, UNTOLD}.intersection(others) if others[1:] else ():
            against = (self.cell(ours, self.workloads, r) * (r != ours) for r in self.rivals)
            rows.append([f"**{ours} against it**", *against])
        for when in "peak", "idle":
            sizes = [
                [self.typical(r, w, f"{when}_mib") for w in self.workloads] for r in self.rivals
            ]
            worst = [max(a / b for a, b in zip(each, sizes[0])) for each in sizes]
            if not math.isnan(worst[0]):
                rows.append([f"{when} memory, worst ratio", *(f"{ratio:.2f}" for ratio in worst)])
        return rows

    def section(self, machine: str) -> str:
        lines = [f"## {self.title}", ""]
        if self.rivals:
            counts = sorted({len(runs) for runs in self.runs.values()})
            rounds = " or ".join(map(str, counts))
            first, *rest = (f"| {' | '.join(row)} |" for row in self.rows())
            lines += [f"{machine}. Rounds: {rounds}.", "", first]
            lines += ["|---" * (len(self.rivals) + 1) + "|", *rest, ""]
        lines += [f"- {rival}: {why}.\n" for rival, why in self.skipped.items()]
        return "\n".join([*lines, ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("folder", type=Path, nargs="?", help="where benchmark.md is")
    given = parser.parse_args()
    by_title = defaultdict(list)
    for result in map(json.loads, given.results.read_text().splitlines()):
        by_title[result["situation"]].append(result)
    machine = read_model()[0]
    new = {title: Situation(title, results).section(machine) for title, results in by_title.items()}
    print(*new.values(), sep="")
    if given.folder:
        page = given.folder / "benchmark.md"
        opening, *earlier = re.split(r"(?m)^(?=## )", page.read_text())
        sections = {text.partition("\n")[0][3:]: text.rstrip() + "\n\n" for text in earlier} | new
        kept = (sections[title] for title in (*WHOLE.values(), *SITUATIONS) if title in sections)
        page.write_text((opening + "".join(kept)).rstrip() + "\n")


if __name__ == "__main__":
    main()
