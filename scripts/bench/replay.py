"""Replay the tuner of --threads auto, and tune's search, against tables of published timings."""

from __future__ import annotations

import argparse
import csv
import math
import random
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

import numpy

from cpuenv.cpulist import parse_list
from cpuenv.job.environment import most_threads
from cpuenv.job.setup import Setup
from cpuenv.policy.allocator import Software
from cpuenv.policy.places import Placement, Places
from cpuenv.steps.search import Search as LiveSearch
from cpuenv.tune.candidates import Candidate, Options, Space
from cpuenv.tune.search import Search, Trial

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
from machines import machine_of, plan_for, server

COLUMNS = "machine sockets cores_per_socket threads_per_core workload threads cpus seconds"
NOISE, SEEDS, STEPS_IN_A_ROW = 0.1, 20, 100
BUDGET, START_UP, WINDOW = 300.0, 1.0, 3.0


class Table:
    """One workload on one machine, whose CPUs are numbered socket by socket, then the siblings."""

    def __init__(self, rows: list[dict[str, str]]) -> None:
        sockets, self.cores, threads = (int(rows[0][name]) for name in COLUMNS.split()[1:4])
        self.machine = machine_of(server(sockets, self.cores, threads, split=True))
        self.curves: dict[tuple[int, bool], list[tuple[float, float]]] = defaultdict(list)
        for row in sorted(rows, key=lambda row: int(row["threads"])):
            count, seconds = int(row["threads"]), float(row["seconds"]) / STEPS_IN_A_ROW
            self.curves[self.kind(count, parse_list(row["cpus"]))].append(
                (math.log(count), math.log(seconds))
            )
        self.best = min(float(row["seconds"]) for row in rows) / STEPS_IN_A_ROW
        self.known: dict[tuple[int, tuple[int, ...]], float] = {}

    def kind(self, threads: int, cpus: Sequence[int]) -> tuple[int, bool]:
        """The sockets that it spans, and whether threads share cores."""
        cores = {cpu % len(self.machine.cores) for cpu in cpus}
        return min(threads, len({core // self.cores for core in cores})), threads > len(cores)

    def seconds(self, threads: int, cpus: Sequence[int]) -> float:
        """Interpolate. Below a placement's first row, follow the shape of the plainest curve."""
        if (key := (threads, tuple(cpus))) not in self.known:
            sockets, shares = self.kind(threads, cpus)
            kind = min(self.curves, key=lambda k: (abs(k[0] - sockets), k[1] != shares))
            curve, plain, at = self.curves[kind], self.curves[min(self.curves)], math.log(threads)
            value = numpy.interp(at, *zip(*curve))
            if at < curve[0][0]:
                value += numpy.interp(at, *zip(*plain)) - numpy.interp(curve[0][0], *zip(*plain))
            self.known[key] = math.exp(value)
        return self.known[key]

    def setup(self, options: Options) -> Setup:
        plan = plan_for(self.machine, **options)
        return Setup(machine=self.machine, options=dict(options), software=Software(), plan=plan)


def live(table: Table, steps: int, noise: random.Random) -> float:
    """A step after a switch takes twice as long: one step's time is lost."""
    setup = table.setup({"threads": "auto"})
    places = Places(table.machine, setup.plan.cpus, most_threads(setup))
    placed = Placement(threads=setup.plan.threads, cpus=places.cpus)
    search, total = LiveSearch(lambda: places, placed), 0.0
    for _ in range(steps):
        cost, placed = 1 + (search.current != placed), search.current
        seconds = cost * table.seconds(placed.threads, placed.cpus)
        seconds *= noise.lognormvariate(-(NOISE**2) / 2, NOISE)
        search.after_step(seconds)
        total += seconds
    return total / steps / table.best


class Trials:
    def __init__(self, table: Table, noise: random.Random) -> None:
        self.table, self.noise, self.left = table, noise, BUDGET

    def seconds_left(self) -> float:
        return self.left

    def step_seconds(self, candidate: Candidate) -> float:
        return self.table.seconds(candidate.setup.plan.threads, candidate.setup.plan.cpus)

    def run(self, candidate: Candidate, limit: float) -> Trial:
        step = self.step_seconds(candidate) * self.noise.lognormvariate(0, NOISE)
        seconds = START_UP + max(WINDOW, 4 * step)
        self.left -= min(seconds, limit)
        return Trial(seconds, 1 / step) if seconds <= limit else Trial(limit)


def pick(table: Table, noise: random.Random) -> float:
    trials = Trials(table, noise)
    search = Search(Space(table.setup, {}, splits=False), trials, lambda _: None)
    search.run()
    return trials.step_seconds(search.winner or search.default) / table.best


def read_tables(path: Path) -> dict[str, Table]:
    rows = defaultdict(list)
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file, skipinitialspace=True):
            if missing := [name for name in COLUMNS.split() if not row.get(name)]:
                raise ValueError(f"a row has no {missing[0]}")
            rows[f"{row['machine']} {row['workload']}"].append(row)
    if not rows:
        raise ValueError("it has no rows")
    return {name: Table(each) for name, each in rows.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help=f"a CSV file with the columns {COLUMNS}")
    parser.add_argument("--seeds", type=int, default=SEEDS)
    given = parser.parse_args()
    try:
        tables = read_tables(given.tables)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {given.tables}: {error}")
    print(f"{'Time against the best row':32} default  100 steps  1,000 steps  tune's pick")
    results = {}
    for name, table in tables.items():
        default, seeds = table.setup({}).plan, range(given.seeds)
        results[name] = [
            table.seconds(default.threads, default.cpus) / table.best,
            *(
                geometric_mean(live(table, steps, random.Random(f"{name}{n}")) for n in seeds)
                for steps in (100, 1000)
            ),
            geometric_mean(pick(table, random.Random(f"{name}{n}")) for n in seeds),
        ]
    columns = list(zip(*results.values()))
    results["geometric mean"] = list(map(geometric_mean, columns))
    results["worst"] = list(map(max, columns))
    for name, ratios in results.items():
        print(
            f"{name:32}" + "".join(f"{r:{width}.3f}" for r, width in zip(ratios, (8, 11, 13, 13)))
        )


if __name__ == "__main__":
    main()
