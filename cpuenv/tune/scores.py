"""Turn what a trial prints or reports into a score."""

import re
from dataclasses import dataclass, field
from statistics import median

from ..errors import BadUsage

NUMBER = re.compile(r"[-+]?(?:\d[\d,]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
GROUPED = re.compile(r"[-+]?\d{1,3}(,\d{3})+(\.\d*)?")
ENOUGH_READINGS = 4
PATIENCE = 5  # in windows: after that, two readings are enough


def compile_metric(text: str) -> re.Pattern[str]:
    try:
        if not text:
            raise re.error("it is empty")
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise BadUsage(f"--metric is not a regular expression: {error}") from None


def numbers_in(line: str, metric: re.Pattern[str]) -> list[float]:
    """Take the number from each match's first group, or else from the whole match."""
    numbers = []
    for match in metric.finditer(line):
        if found := NUMBER.search(next(filter(None, match.groups()), match[0])):
            text = found[0].rstrip(",")
            try:
                numbers.append(float(text.replace(",", "" if GROUPED.fullmatch(text) else ".")))
            except ValueError:
                continue
    return numbers


@dataclass
class Readings:
    """One process's running score."""

    values: list[float] = field(default_factory=list)
    first_at: float = 0.0

    def add(self, value: float, now: float) -> None:
        self.first_at = self.first_at if self.values else now
        self.values.append(value)

    def is_enough(self, now: float, window: float) -> bool:
        age = now - self.first_at
        return (len(self.values) >= ENOUGH_READINGS and age >= window) or (
            len(self.values) >= 2 and age >= PATIENCE * window
        )

    def settled(self) -> float:
        """The median, without the first third, which holds the warm-up."""
        return median(self.values[(len(self.values) + 1) // 3 :])
