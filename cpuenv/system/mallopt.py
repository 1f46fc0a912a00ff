"""Tune glibc's allocator in a process that has already started."""

from __future__ import annotations

import os

from ..hints import Mapping
from ..policy.allocator import ADDED, GLIBC_SETTINGS, OLD_VARIABLES, entries, refuses_huge_pages
from ..policy.following import allocator_changes, overruled_tunables

PARAMETERS = {"trim_threshold": -1, "mmap_threshold": -3}
# Once set, the thresholds never adapt again. These are the highest that they would adapt to.
NEAREST_TO_DEFAULT = {"trim_threshold": 64 << 20, "mmap_threshold": 32 << 20}
AT_START = {"trim_threshold": 128 << 10, "mmap_threshold": 128 << 10}
PR_SET_THP_DISABLE = 41


def planned_settings(env: Mapping[str, str]) -> list[str]:
    added = entries(env, ADDED)
    return [
        name
        for name, value in GLIBC_SETTINGS.items()
        if name in PARAMETERS
        and (f"glibc.malloc.{name}={value}" in added or OLD_VARIABLES.get(name) in added)
    ]


def set_parameters(names: list[str], values: Mapping[str, int]) -> None:
    if names:
        import ctypes

        # Not by its attribute, where a patch would take this call for the job's.
        mallopt = ctypes.CFUNCTYPE(*[ctypes.c_int] * 3)(("mallopt", ctypes.CDLL(None)))
        for name in names:
            mallopt(PARAMETERS[name], values[name])


def follow_variables(is_starting: bool) -> None:
    """Undo those of our settings in this process that the job's variables go against."""
    if is_starting and any(variable in os.environ for variable in OLD_VARIABLES.values()):
        obey_variables(overruled_tunables(os.environ))
    if refuses_huge_pages(os.environ) and allocator_changes(os.environ):
        refuse_huge_pages()


def obey_variables(overruled: list[str]) -> None:
    """Undo tunables that outranked the job's MALLOC_ variables when this process started."""
    values = dict(AT_START)
    for name, variable in OLD_VARIABLES.items():
        try:
            values[name] = min(int(os.environ.get(variable, ""), 0), 2**31 - 1)
        except ValueError:
            continue
    set_parameters([name for name in PARAMETERS if any(name in each for each in overruled)], values)


def refuse_huge_pages() -> None:
    """glibc cannot be told to stop asking for them, but the kernel can be told to refuse."""
    import ctypes

    ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))
