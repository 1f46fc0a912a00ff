"""Divide each trainer's wall time into its parts. Pure."""

from statistics import fmean

from ..policy.state import LOADER
from .samples import Inside, Window

PARTS = ("start_up", "data", "gc", "ranks", "compute")


def trainers_in(window: Window) -> list[Inside]:
    timed = (each for each in window.inside.values() if each.steps and each.kind != LOADER)
    return sorted(timed, key=lambda each: (each.rank or 0, each.since))


def shares_of(trainer: Inside) -> dict[str, float]:
    seconds = [trainer.start_up, trainer.data, trainer.gc, trainer.blocked]
    seconds.append(max(0.0, trainer.age - sum(seconds)))
    return {name: part / sum(seconds) for name, part in zip(PARTS, seconds)}


def mean_shares(trainers: list[Inside]) -> dict[str, float] | None:
    shares = list(map(shares_of, trainers))
    return {name: fmean(each[name] for each in shares) for name in PARTS} if shares else None
