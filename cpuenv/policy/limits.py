"""Warn of limits on processes, memory and open files that a plan would run into."""

from __future__ import annotations

from ..record import Record
from ..text import size_text

POOLS = 3  # OpenMP's, and the OpenBLAS of numpy and of SciPy
FEWEST_FILES = 256


class Limits(Record):
    """None is no limit."""

    stack_bytes: int | None = None
    address_bytes: int | None = None
    files: int | None = None
    tasks: dict[str, int] = {}  # noqa: RUF012
    """How many more processes and threads each limit on them allows, by its name."""


def limit_warnings(limits: Limits, trainers: int, threads: int) -> list[str]:
    warnings = []
    if limits.stack_bytes and limits.address_bytes:
        fitting = 1 + limits.address_bytes // 2 // (POOLS * limits.stack_bytes)
        if threads > fitting:
            warnings.append(
                f"each thread's stack takes {size_text(limits.stack_bytes)} (ulimit -s) of the"
                f" {size_text(limits.address_bytes)} that ulimit -v allows, so threads may fail to"
                f" start: use --threads {fitting}, or lower ulimit -s"
            )
    if limits.tasks:
        name, room = min(limits.tasks.items(), key=lambda limit: limit[1])
        fitting = max(1, (room // trainers - 1) // POOLS + 1)
        if threads > fitting:
            warnings.append(
                f"{name} leaves too little room for the threads of {POOLS} pools, so some may fail"
                f" to start: use --threads {fitting}, or raise it"
            )
    if limits.files and limits.files < FEWEST_FILES:
        warnings.append(
            f"ulimit -n allows only {limits.files} open files, and a DataLoader's workers pass each"
            " tensor as one: use `ulimit -n 4096`, or num_workers=0"
        )
    return warnings
