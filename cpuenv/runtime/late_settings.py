"""Notice a thread variable that the job sets after a library has read it."""

from __future__ import annotations

import os
import sys

from ..hints import Any, Mapping
from ..libraries.patching import around
from ..system import procfs
from ..system.source import is_a_librarys, line_of
from ..text import whole_number
from .status import pool_sizes

# The pools that read each variable as they load. Others wait until their first use.
READERS = {
    "OMP_NUM_THREADS": ("torch", "openblas", "openmp", "numexpr"),
    "MKL_NUM_THREADS": ("torch",),
    "OPENBLAS_NUM_THREADS": ("openblas",),
    "NUMEXPR_NUM_THREADS": ("numexpr",),
}
ON_THE_WAY = ("os", "collections.abc", "_collections_abc", around.__module__, __name__)


class LateSettings:
    def __init__(self) -> None:
        self.writes: dict[str, tuple[str, str, dict[str, int]]] = {}
        around(type(os.environ), "__setitem__")(self.note)

    def note(self, environ: object, key: object, value: str) -> None:
        """Libraries set these for their children, so only the script's own lines count."""
        if isinstance(key, str) and key in READERS and value != os.environ.get(key):
            frame: Any = sys._getframe()
            while frame.f_back and frame.f_globals.get("__name__") in ON_THE_WAY:
                frame = frame.f_back
            if not is_a_librarys(frame.f_code.co_filename):
                self.writes[key] = value, line_of(frame), pool_sizes()

    def facts(self, sizes: Mapping[str, int]) -> list[dict[str, object]]:
        """Those that still stand, with the pools that have kept their size. `sizes` are today's."""
        found = []
        for name, (value, line, earlier) in self.writes.items():
            count = whole_number(value) or 0
            fitting = count, min(count, len(procfs.mask_of(0)))
            unchanged = (p for p in READERS[name] if p in earlier and sizes.get(p) == earlier[p])
            pools = {pool: sizes[pool] for pool in unchanged if sizes[pool] not in fitting}
            if count and pools and os.environ.get(name) == value:
                found.append({"name": name, "count": count, "line": line, "pools": pools})
        return found
