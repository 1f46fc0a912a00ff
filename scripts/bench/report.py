"""Turn a benchmark's results into tables, and put those in docs/benchmark.md."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from statistics import fmean, median

from ratios import describe, log_ratios
from real import GROUPS
from results import Results, Round
from rivals import DEFAULT, SITUATIONS, TINY_TITLE, UNTOLD, WHOLE

from cpuenv.topology.model import read_model

WHOLE_TITLES = [each.title for each in WHOLE.values()]


class Table:
    def __init__(self, title: str, rounds: dict[str, list[Round]]) -> None:
        self.title, self.rounds = title, rounds
        named = (rival for each in rounds.values() for runs in each for rival in runs)
        self.base, *self.others = dict.fromkeys(named)

    def baseline(self, workload: str) -> str:
        rates = [runs[self.base]["rate"] for runs in self.rounds[workload] if self.base in runs]
        values = [1 / rate for rate in rates] if self.title in WHOLE_TITLES else rates
        return f"{median(values):.1f} ({min(values):.1f}-{max(values):.1f})" if values else ""

    def cells(self, workloads: list[str]) -> list[str]:
        rounds = [self.rounds[name] for name in workloads]
        return [describe(rounds, rival, self.base) for rival in self.others]

    def worst_memory(self, rival: str, key: str) -> str:
        def growth(workload: str) -> float:
            return fmean(log_ratios(self.rounds[workload], rival, self.base, key) or [-1e9])

        worst = max(self.rounds, key=growth)
        return f"{describe([self.rounds[worst]], rival, self.base, key)}, {worst}"

    def rows(self) -> list[list[str]]:
        unit = "seconds" if self.title in WHOLE_TITLES else "steps/s"
        rows = [["Workload", "Rounds", f"{self.base} ({unit})", *self.others]]
        for name, rounds in self.rounds.items():
            rows.append([name, str(len(rounds)), self.baseline(name), *self.cells([name])])
        groups = {label: names for label, names in GROUPS.items() if {*names} <= {*self.rounds}}
        for label, names in (groups | {"all": list(self.rounds)}).items():
            rows.append([f"**{label}**", "", "", *self.cells(names)])
        everything = list(self.rounds.values())
        for ours in {DEFAULT, UNTOLD}.intersection(self.others) if self.others[1:] else ():
            rivals = self.base, *self.others
            against = (describe(everything, ours, r) if r != ours else "" for r in rivals)
            rows.append([f"**{ours} against it**", "", *against])
        measured = next(iter(everything[0][0].values()))
        for when in "peak", "idle":
            if (key := f"{when}_mib") in measured:
                worst = (self.worst_memory(rival, key) for rival in self.others)
                rows.append([f"{when} memory, worst", "", "", *worst])
        return rows

    def section(self, machine: str) -> str:
        first, *rest = (f"| {' | '.join(row)} |" for row in self.rows())
        rule = "|---" * (len(self.others) + 3) + "|"
        return "\n".join([f"## {self.title}", "", f"{machine}.", "", first, rule, *rest, "", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("folder", type=Path, nargs="?", help="where benchmark.md is")
    given = parser.parse_args()
    machine, results = read_model()[0], Results(given.results).by_situation
    new = {title: Table(title, rounds).section(machine) for title, rounds in results.items()}
    print(*new.values(), sep="")
    if given.folder:
        page = given.folder / "benchmark.md"
        opening, *earlier = re.split(r"(?m)^(?=## )", page.read_text())
        sections = {text.partition("\n")[0][3:]: text.rstrip() + "\n\n" for text in earlier} | new
        titles = (*WHOLE_TITLES, TINY_TITLE, *SITUATIONS)
        kept = (sections[title] for title in titles if title in sections)
        page.write_text((opening + "".join(kept)).rstrip() + "\n")


if __name__ == "__main__":
    main()
