"""Small pieces of wording that every layer shares. A rank's start-up hook loads this."""


def counted(number: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith(("s", "ch")) else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def whole_number(text: "str | None") -> "int | None":
    """Return the integer of zero or more that `text` spells, else None."""
    digits = (text or "").strip()
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 30 else None


def size_text(size: float) -> str:
    for unit, scale in ("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3):
        if size >= scale:
            return f"{size / scale:.{1 if size < 100 * scale else 0}f} {unit}"
    return f"{size:.0f} B"


def duration_text(seconds: float) -> str:
    for unit, scale, least in ("h", 3600, 2), ("min", 60, 2), ("s", 1, 1):
        if seconds >= least * scale:
            return f"{seconds / scale:.1f} {unit}"
    return f"{seconds * 1e3:.{0 if seconds >= 0.01 else 2}f} ms"
