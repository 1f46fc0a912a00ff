"""What the planning rules have to say. A note's kind, never its wording, decides who shows it."""

from __future__ import annotations

# Kinds combine with `|`. A note of no kind is a detail, which only `cpuenv show` prints.
SURPRISE = 1  # explains what the user would not expect, so the summary has it
PLACE = 2  # says why these CPUs were chosen
WARNING = 4


class Notes:
    def __init__(self) -> None:
        self.entries: list[tuple[int, str]] = []

    def add(self, text: str, kind: int = 0) -> None:
        self.entries.append((kind, text))

    def of(self, kinds: int) -> list[str]:
        return [text for kind, text in self.entries if kind & kinds]

    def texts(self) -> list[str]:
        """The reasons, and then the warnings."""
        return [text for _, text in sorted(self.entries, key=lambda entry: entry[0] & WARNING)]
