"""The variables that make every thread pool use the planned count."""

from __future__ import annotations

from ..hints import Mapping, MutableMapping
from ..record import Record
from ..text import whole_number
from ..topology.machine import Machine
from .notes import SURPRISE, Notes

BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")
NUMEXPR_CEILING = 64  # above its ceiling, numexpr prints an error and runs one thread


class Variables(Record):
    """The libraries' variables, by when a plan needs them. libraries/library.py explains each."""

    always: list[str]
    by_mask: list[str]
    by_host: list[str]
    unpinned: list[str]
    outranking: list[str]
    overriding: list[str]
    fixed: list[str]
    ceilings: list[str]

    @property
    def counts(self) -> list[str]:
        return self.always + self.by_mask + self.by_host + self.unpinned + self.outranking

    @property
    def growing(self) -> list[str]:
        """Those of `by_mask` whose pools can later grow past them."""
        return [name for name in self.by_mask if name not in self.ceilings]

    @property
    def resizable(self) -> list[str]:
        return [name for name in self.growing if name not in self.fixed]


def count_variables(
    known: Variables,
    machine: Machine,
    threads: int,
    mask_size: int,
    pins: bool,
    environ: Mapping[str, str],
) -> dict[str, str]:
    names = [*known.always, *(name for name in known.counts if name in environ)]
    if threads != mask_size:
        names += known.by_mask
    if pins or threads != mask_size:
        names += known.by_host
    if not machine.can_pin:
        names += known.unpinned
    env = dict.fromkeys(names, str(threads))
    env["OMP_DYNAMIC"] = "FALSE"
    if threads != mask_size or "TF_NUM_INTEROP_THREADS" in environ:
        env["TF_NUM_INTEROP_THREADS"] = str(min(threads, 2))
    ceiling = whole_number(environ.get("NUMEXPR_MAX_THREADS"))
    if ceiling or threads > NUMEXPR_CEILING:
        env["NUMEXPR_NUM_THREADS"] = str(min(threads, ceiling or NUMEXPR_CEILING))
    if threads > len(machine.cores):
        env["MKL_DYNAMIC"] = "FALSE"  # or MKL, and with it torch, stops at the physical cores
    return env


def harmful_variables(
    known: Variables, threads: int, environ: Mapping[str, str], notes: Notes
) -> list[str]:
    causes = dict.fromkeys(BINDING_VARIABLES, "it would confine later threads to one place")
    causes.update(dict.fromkeys(known.overriding, "it would override the thread count"))
    if (whole_number(environ.get("OMP_THREAD_LIMIT")) or 0) < threads:
        causes["OMP_THREAD_LIMIT"] = "it would cap the thread count"
    if not whole_number(environ.get("NUMEXPR_MAX_THREADS")):
        causes["NUMEXPR_MAX_THREADS"] = "it is not a count"
    harmful = [name for name in causes if name in environ]
    for name in harmful:
        notes.add(f"{name} is removed: {causes[name]}", SURPRISE)
    return harmful


def change(
    environ: MutableMapping[str, str], changes: Mapping[str, str | None]
) -> dict[str, str | None]:
    """Make the changes, and return the ones that undo them."""
    undo = {name: environ.get(name) for name in changes if environ.get(name) != changes[name]}
    for name in undo:
        value = changes[name]
        if value is None:
            del environ[name]
        else:
            environ[name] = value
    return undo
