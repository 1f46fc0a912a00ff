"""OpenCV: in a forked process, a pool that shrinks waits for ever for the parent's threads."""

from __future__ import annotations

from ..system import procfs
from .pools import Pool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SERIAL = 0  # unlike 1, this leaves the pool's threads alone
LARGEST = [0]


def pool(cv2: Any) -> Pool:
    def write(threads: int) -> None:
        LARGEST[0] = max(LARGEST[0], cv2.getNumThreads())
        would_hang = threads < LARGEST[0] and procfs.is_fork()
        cv2.setNumThreads(SERIAL if threads == 1 or would_hang else threads)

    return Pool(name="opencv", read=cv2.getNumThreads, write=write, is_shared=True)
