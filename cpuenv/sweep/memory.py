"""Decide whether memory has room for another command. Pure."""

from collections.abc import Collection

UNSEEN_BYTES = 8 << 30  # what a command is taken to need, until one has shown its size
STAGE_SECONDS = 5.0
MARGIN = 1.1


class MemoryGate:
    """Until a command has succeeded, the largest so far may still grow. So each stage for which it
    has kept its size doubles the number that may run."""

    def __init__(self, largest: int, has_succeeded: bool, now: float) -> None:
        self.largest, self.has_succeeded = largest, has_succeeded
        self.level, self.level_since, self.seen = largest, now, now

    def see(self, size: int, now: float) -> None:
        self.largest, self.seen = max(self.largest, size), now
        if size > MARGIN * self.level:
            self.level, self.level_since = size, now

    def has_room(self, running: Collection[int], free: int) -> bool:
        """`running`: what each command takes now. They may all grow to the largest."""

        def fits(size: float) -> bool:
            return sum(max(0, size - now) for now in [*running, 0]) <= free

        stages = min(30, int((self.seen - self.level_since) / STAGE_SECONDS))
        is_known = self.has_succeeded or len(running) < 1 << stages
        return fits(MARGIN * self.largest if is_known else max(UNSEEN_BYTES, 2 * self.largest))
