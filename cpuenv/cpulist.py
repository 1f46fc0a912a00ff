"""Sets of CPUs as the kernel writes them: lists (`0-3,8`) and hex masks (`0000010f`)."""

from __future__ import annotations

from .errors import BadUsage
from .hints import Iterable
from .text import whole_number

MAX_CPUS = 65_536


def parse_list(text: str) -> list[int]:
    """Raise ValueError for a malformed list, and its subclass BadUsage past the limit."""
    spans = []
    for part in "-".join(piece.strip() for piece in text.split("-")).replace(",", " ").split():
        start, dash, end = part.partition("-")
        first, last = whole_number(start), whole_number(end if dash else start)
        if first is None or last is None or first > last:
            raise ValueError(f"{part[:40]!r} is not a CPU or a rising range")
        check_limit(last)
        spans.append((first, last))
    cpus: list[int] = []
    for first, last in sorted(spans):
        cpus.extend(range(max(first, cpus[-1] + 1) if cpus else first, last + 1))
    return cpus


def parse_mask(text: str) -> list[int]:
    bits = int("".join(word.zfill(8) for word in text.split(",")), 16)
    if bits < 0:
        raise ValueError(f"{text[:40]!r} is not a CPU mask")
    check_limit(bits.bit_length() - 1)
    cpus = []
    while bits:
        cpus.append(bits.bit_length() - 1)
        bits ^= 1 << cpus[-1]
    return cpus[::-1]


def check_limit(cpu: int) -> None:
    if cpu >= MAX_CPUS:
        raise BadUsage(f"CPU {cpu} is past the limit of {MAX_CPUS:,} CPUs")


def format_list(cpus: Iterable[int]) -> str:
    spans: list[list[int]] = []
    for cpu in sorted(cpus):
        if spans and spans[-1][1] == cpu - 1:
            spans[-1][1] = cpu
        else:
            spans.append([cpu, cpu])
    return ",".join(f"{first}-{last}" if last > first else str(first) for first, last in spans)


def name_cpus(cpus: Iterable[int]) -> str:
    """Return `CPU 3` or `CPUs 0-3,8`."""
    text = format_list(cpus)
    return f"CPU {text}" if text.isdigit() else f"CPUs {text}"
