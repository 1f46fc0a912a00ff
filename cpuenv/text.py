"""Small pieces of wording that every layer shares."""

from __future__ import annotations


def counted(number: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith(("s", "ch")) else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def whole_number(text: str | None) -> int | None:
    """Return the integer of zero or more that `text` spells, else None."""
    digits = (text or "").strip()
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 30 else None
