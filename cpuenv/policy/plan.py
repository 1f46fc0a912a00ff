"""The result of planning."""

from __future__ import annotations

from ..record import Record


class Plan(Record):
    """Settings for all the trainers of one machine. CPU lists are sorted."""

    trainers: int
    rank: int | None
    """The trainer that this process is, or None if it stands for all of them."""
    threads: int
    """Threads per trainer."""
    cpus: list[int]
    slices: list[list[int]]
    """Each trainer's CPUs."""
    loader_cpus: list[list[int]]
    """The part of each slice that is left to data loading."""
    env: dict[str, str]
    unset: list[str]
    """Inherited variables that would undo the plan."""
    notes: list[str]
    """The reasons, and then the warnings."""
    warnings: list[str]

    # These depend on what the environment held before, not on the settings.
    _not_compared = ("unset", "notes", "warnings")
