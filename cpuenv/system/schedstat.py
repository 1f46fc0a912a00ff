"""How long this process's threads have run, and have queued for a CPU."""

from __future__ import annotations

import ctypes
import os

from . import procfs


class ThreadTimes:
    """Keeps the GIL as it reads: a busy job could take 5 ms to hand it back each time."""

    def __init__(self) -> None:
        self.libc, self.buffer = ctypes.PyDLL(None), ctypes.create_string_buffer(128)
        self.threads: list[int] = []

    def read(self) -> dict[int, tuple[float, float]]:
        """Empty where the kernel keeps no such statistics."""
        if os.stat("/proc/self/task").st_nlink != len(self.threads) + 2:
            self.threads = procfs.thread_ids()
        rows = {thread: self.read_thread(thread) for thread in self.threads}
        self.threads = [thread for thread, row in rows.items() if row]
        times = {t: (int(rows[t][0]) / 1e9, int(rows[t][1]) / 1e9) for t in self.threads}
        return times if any(map(any, times.values())) else {}

    def read_thread(self, thread: int) -> list[bytes]:
        path = b"/proc/self/task/%d/schedstat" % thread
        if (descriptor := self.libc.open(path, os.O_RDONLY | os.O_CLOEXEC)) < 0:
            return []
        size = self.libc.read(descriptor, self.buffer, ctypes.c_size_t(len(self.buffer)))
        self.libc.close(descriptor)
        return self.buffer.raw[: max(0, size)].split()
