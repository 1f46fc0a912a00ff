"""The options that every command and function shares, and how their values are read."""

from __future__ import annotations

from ..cpulist import MAX_CPUS, parse_list
from ..errors import BadUsage
from ..record import Record
from ..text import whole_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

LEAST = {"trainers": 1, "rank": 0, "threads": 1, "loaders": 0}
CHOICES = {
    "cores": ("logical", "physical", "fast"),
    "cpu0": ("auto", "avoid", "use"),
    "bind": ("auto", "off"),
    "malloc": ("auto", "system", "glibc", "tcmalloc", "jemalloc"),
    "wait": ("auto", "spin", "sleep"),
}
OPTIONS = (*LEAST, "cpus", *CHOICES)


class Request(Record):
    trainers: int = 1
    rank: int | None = None
    threads: int | None = None
    cpus: list[int] | None = None
    cores: str = "logical"
    cpu0: str = "auto"
    loaders: int = 0
    bind: str = "auto"
    malloc: str = "auto"
    wait: str = "auto"
    sharers: int | None = None
    """For a rank that its launcher has bound: how many ranks share the mask."""
    ceiling: int | None = None
    """How many threads an enclosing plan leaves to all of these trainers."""


def variable_for(option: str) -> str:
    return f"CPUENV_{option.upper()}"


def parse_option(name: str, value: object, label: str) -> Any:
    """Read a value as people type it. `label` names where it came from, for the error."""
    text = str(value).strip()
    shown = repr(text if len(text) <= 40 else f"{text[:40]}...")
    if name == "cpus":
        return parse_cpus(value, label)
    if name in CHOICES:
        if text.lower() not in CHOICES[name]:
            raise BadUsage(f"{label} must be one of {', '.join(CHOICES[name])}, not {shown}")
        return text.lower()
    number = whole_number(text[1:] if text.startswith("+") else text)
    if number is None or number < LEAST[name]:
        raise BadUsage(f"{label} must be a whole number of {LEAST[name]} or more, not {shown}")
    if number > MAX_CPUS:
        raise BadUsage(f"{label} is {number}, past the limit of {MAX_CPUS:,}")
    return number


def parse_cpus(value: Any, label: str) -> list[int]:
    try:
        if isinstance(value, str) or not hasattr(value, "__iter__"):
            cpus = parse_list(str(value))
        else:
            cpus = sorted({cpu for item in value for cpu in parse_list(str(item))})
    except ValueError as error:
        raise BadUsage(f"{label} must be a CPU list such as 4-11,16: {error}") from None
    if not cpus:
        raise BadUsage(f"{label} names no CPU")
    return cpus


def gather_options(given: Mapping[str, object], environ: Mapping[str, str]) -> dict[str, Any]:
    """Return the options that were asked for: as arguments, or else as CPUENV_ variables."""
    options = {}
    for name in OPTIONS:
        variable = variable_for(name)
        if given.get(name) is not None:
            options[name] = parse_option(name, given[name], name)
        elif environ.get(variable, "").strip():
            options[name] = parse_option(name, environ[variable], variable)
    return options
