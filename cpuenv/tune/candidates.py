"""The plans that are worth trying, as changes of one option at a time."""

import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import BadUsage
from ..job.program import Program
from ..job.setup import Setup, resolve, resolve_group
from ..policy.counts import ladder
from ..policy.request import OPTIONS, as_text, gather_options

Options = Mapping[str, Any]


@dataclass(eq=False)
class Candidate:
    options: Options
    """Those that the user did not fix."""
    setup: Setup
    scores: list[float] = field(default_factory=list)
    """Higher is better."""
    peak_bytes: int = 0
    failure: str | None = None


Axis = Callable[[Candidate], Iterator[Options]]


def flags_for(options: Options) -> list[str]:
    texts = as_text(options)
    return [word for name in OPTIONS if name in texts for word in (f"--{name}", texts[name])]


def essence(setup: Setup) -> Hashable:
    plan = setup.plan
    places = (tuple(map(tuple, cpus)) for cpus in (plan.slices, plan.loader_cpus))
    return plan.trainers, *places, frozenset(plan.env.items())


class Space:
    def __init__(self, plan: Callable[[Options], Setup], fixed: Options, splits: bool) -> None:
        """`splits` says whether the number of trainers is open too."""
        self.plan, self.fixed, self.splits = plan, fixed, splits
        self.default = Candidate({}, plan(fixed))
        self.known = {essence(self.default.setup): self.default}

    def candidate(self, options: Options) -> Candidate | None:
        """Options that come to a known plan give that plan's candidate, so it is not run twice."""
        if options.keys() & self.fixed.keys():
            return None
        try:
            setup = self.plan({**self.fixed, **options})
        except BadUsage:
            return None
        if set(setup.plan.warnings) - set(self.default.setup.plan.warnings):
            return None  # an allocator that is not installed, or more threads than CPUs
        return self.known.setdefault(essence(setup), Candidate(options, setup))

    def axes(self) -> list[Axis]:
        """The changes to try in turn, those that usually matter most first."""

        def choices(name: str) -> Axis:
            return lambda best: (
                {**best.options, name: value} for value in OPTIONS[name].choices[1:]
            )

        def around(ratio: float) -> Axis:
            def nearby(best: Candidate) -> Iterator[Options]:
                threads = best.setup.plan.threads
                step = (
                    max(1, round(threads * (1 - 1 / ratio))),
                    max(1, round(threads * (ratio - 1))),
                )
                for count in threads - step[0], threads + step[1]:
                    if 0 < count < self.most_threads(best) and "threads" in best.options:
                        yield {**best.options, "threads": count}

            return nearby

        numeric: dict[str, list[Axis]] = {
            "trainers": [self.trainers],
            "threads": [self.threads, around(2**0.5), around(2**0.25)],
            "loaders": [self.loaders],
        }
        tuned = sorted((each.tune, name) for name, each in OPTIONS.items() if each.tune)
        return [axis for _, name in tuned for axis in numeric.get(name, [choices(name)])]

    def most_threads(self, best: Candidate) -> int:
        options = {name: value for name, value in best.options.items() if name == "trainers"}
        return self.plan({**self.fixed, **options}).plan.threads

    def trainers(self, best: Candidate) -> Iterator[Options]:
        if self.splits:
            machine = self.default.setup.machine
            most = min(
                len(self.fixed.get("cpus", machine.allowed)), max(1, int(machine.quota or 65536))
            )
            for count in {
                *ladder(most // self.fixed.get("threads", 1) or 1),
                len(machine.numa_nodes),
            }:
                yield {"trainers": count}

    def threads(self, best: Candidate) -> Iterator[Options]:
        yield from ({**best.options, "cores": kind} for kind in OPTIONS["cores"].choices[1:])
        yield from (
            {**best.options, "threads": count} for count in ladder(self.most_threads(best))[1:]
        )

    def loaders(self, best: Candidate) -> Iterator[Options]:
        for count in sorted({1, max(1, self.most_threads(best) // 4)}):
            yield {**best.options, "loaders": count}


def space_for(given: Mapping[str, object], program: Program, spawn: bool) -> Space:
    def plan(options: Options) -> Setup:
        return (
            resolve_group(options, "--spawn", program)
            if spawn
            else resolve(options, program=program)
        )

    fixed = gather_options(given, os.environ)
    return Space(plan, fixed, splits=spawn and "trainers" not in fixed)
