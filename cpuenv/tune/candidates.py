"""The plans that are worth trying, as changes of one option at a time."""

import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import BadUsage
from ..job.program import Program
from ..job.setup import Setup, resolve, resolve_group
from ..policy.places import Placement, Places, evened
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
    return [word for name in OPTIONS if name in texts for word in (OPTIONS[name].flag, texts[name])]


def essence(setup: Setup) -> Hashable:
    plan = setup.plan
    places = (tuple(map(tuple, cpus)) for cpus in (plan.slices, plan.loader_cpus))
    return plan.trainers, *places, frozenset(plan.env.items()), setup.request.num_workers


class Space:
    def __init__(self, plan: Callable[[Options], Setup], fixed: Options, splits: bool) -> None:
        """`splits` says whether the number of trainers is open too."""
        self.plan, self.fixed, self.splits = plan, fixed, splits
        self.default = Candidate({}, plan(fixed))
        self.known = {essence(self.default.setup): self.default}

    def candidate(self, options: Options) -> Candidate | None:
        """Options that come to a known plan give that plan's candidate, so it is not run twice."""
        if options.keys() & self.fixed.keys() - {"num_workers"}:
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
                places = self.places(best)
                now = Placement(threads=best.setup.plan.threads, cpus=places.cpus)
                if "threads" in best.options:
                    yield from (self.placed(best, places.near(now, r)) for r in (1 / ratio, ratio))

            return nearby

        numeric: dict[str, list[Axis]] = {
            "trainers": [self.trainers],
            "threads": [self.threads, around(2**0.5), around(2**0.25)],
            "loaders": [self.loaders],
            "num_workers": [self.workers],
        }
        tuned = sorted((each.tune, name) for name, each in OPTIONS.items() if each.tune)
        return [axis for _, name in tuned for axis in numeric.get(name, [choices(name)])]

    def places(self, best: Candidate) -> Places:
        """Those of the first trainer, under the formula's count."""
        options = {name: value for name, value in best.options.items() if name == "trainers"}
        setup = self.plan({**self.fixed, **options})
        return Places(setup.machine, setup.plan.slices[setup.plan.rank or 0], setup.plan.threads)

    def placed(self, best: Candidate, placement: Placement) -> Options:
        options = {name: v for name, v in best.options.items() if name not in ("threads", "cpus")}
        if best.setup.plan.trainers > 1 or "cpus" in self.fixed:  # --cpus cannot say where then
            return {**options, "threads": placement.threads}
        return {**options, **self.places(best).options(placement)}

    def trainers(self, best: Candidate) -> Iterator[Options]:
        if self.splits:
            machine = self.default.setup.machine
            most = min(
                len(self.fixed.get("cpus", machine.allowed)), max(1, int(machine.quota or 65536))
            )
            most = most // self.default.setup.plan.threads or 1 if "threads" in self.fixed else most
            for count in {
                *(most >> halved for halved in range(most.bit_length())),
                len(machine.numa_nodes),
            }:
                yield {"trainers": count}

    def threads(self, best: Candidate) -> Iterator[Options]:
        places = self.places(best)
        for placement in *places.named(), *places.rungs():
            if placement.threads < evened(places.most) or placement.cpus != places.cpus:
                yield self.placed(best, placement)

    def workers(self, best: Candidate) -> Iterator[Options]:
        """Only where the user has said auto: other scripts may not be ready for workers."""
        for count in (0, 1, 2, 4, 8, 16, 32) if self.fixed.get("num_workers") == "auto" else ():
            yield {**best.options, "num_workers": count}

    def loaders(self, best: Candidate) -> Iterator[Options]:
        for count in sorted({1, max(1, self.places(best).most // 4)}):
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
