"""Text that fits an 80-column terminal."""

import textwrap

import click

from ..errors import printable

WIDTH = 79


def wrapped(text: str, first: str = "  ", rest: str | None = None) -> str:
    """Wrap `text` behind the prefix `first`. Long CPU lists break after a comma."""
    indent = " " * len(first) if rest is None else rest
    lines: list[str] = []
    words = printable(text)
    while len(words) > (room := WIDTH - len(indent if lines else first)):
        space, comma = words.rfind(" ", 0, room + 1), words.rfind(",", 0, room) + 1
        end = space if space > room // 2 else max(space, comma) or room
        lines.append(words[:end].rstrip())
        words = words[end:].lstrip()
    return first + textwrap.indent("\n".join([*lines, words]), indent)[len(indent) :]


def heading(text: str) -> str:
    return click.style(text, bold=True)
