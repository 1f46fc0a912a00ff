"""Tune glibc's allocator in a process that has already started."""

from __future__ import annotations

from ..policy.allocator import ADDED, GLIBC_SETTINGS, OLD_VARIABLES, entries

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

PARAMETERS = {"mxfast": 1, "trim_threshold": -1, "mmap_threshold": -3}
# Once set, the thresholds never adapt again. These are the highest that they would adapt to.
NEAREST_TO_DEFAULT = {"mxfast": 128, "trim_threshold": 64 << 20, "mmap_threshold": 32 << 20}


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

        mallopt = ctypes.CDLL(None).mallopt
        for name in names:
            mallopt(PARAMETERS[name], values[name])
