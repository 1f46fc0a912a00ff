"""Read a list of commands."""

import codecs
import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ..errors import BadUsage

MOST_COMMANDS, MOST_BYTES = 100_000, 64 << 20
LONGEST_COMMAND = 100_000  # in bytes; Linux passes no argument of 128 KiB
CONTROL_CHARACTER = re.compile("[\0-\x08\x0e-\x1a\x1c-\x1f]")


class Command(NamedTuple):
    line: int
    text: str
    occurrence: int
    """How many equal ones come before it."""


def joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each command with its first line's number. As in a shell, a backslash continues it."""
    first, parts = 1, list[str]()
    for number, line in enumerate([*re.split(r"\r\n?|\n", text), ""], 1):
        line = line.lstrip("\ufeff")  # joined files may each have had a byte-order mark
        if not parts and line.lstrip().startswith("#"):
            line = ""
        line = line.rstrip()
        backslashes = len(line) - len(line.rstrip("\\"))
        parts.append(line[:-1] if backslashes % 2 else line)
        if not backslashes % 2:
            yield first, "".join(parts).strip()
            first, parts = number + 1, []


def parse_commands(data: bytes, name: str) -> list[Command]:
    if len(data) > MOST_BYTES:
        raise BadUsage(f"{name} is larger than the limit of {MOST_BYTES >> 20} MiB")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as from PowerShell
    whole = data.decode("utf-16", "replace") if is_wide else data.decode("utf-8", "surrogateescape")
    if CONTROL_CHARACTER.search(whole):
        raise BadUsage(f"{name} is a binary file, not a list of commands")
    commands, seen = [], Counter[str]()
    for line, text in joined_lines(whole):
        if len(os.fsencode(text)) > LONGEST_COMMAND:
            raise BadUsage(f"line {line} of {name} is past the limit of {LONGEST_COMMAND:,} bytes")
        if text:
            commands.append(Command(line, text, seen[text]))
            seen[text] += 1
        if len(commands) > MOST_COMMANDS:
            raise BadUsage(f"{name} has more than the limit of {MOST_COMMANDS:,} commands")
    if not commands:
        raise BadUsage(f"{name} holds no command")
    return commands
