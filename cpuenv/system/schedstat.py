"""How long threads have run, and have queued for a CPU."""

from __future__ import annotations

import os

from . import procfs


def parse(schedstat: bytes) -> tuple[float, float]:
    """Both in seconds. Zeros for a thread that is gone, or a kernel that keeps no statistics."""
    running, queued = [*schedstat.split(), b"0", b"0"][:2]
    return int(running) / 1e9, int(queued) / 1e9


def times_of(task: str) -> tuple[float, float]:
    """`task` is a thread's folder in /proc, such as `thread-self`."""
    return parse(procfs.read(task, "schedstat"))


class ThreadTimes:
    """For this process. Keeps the GIL as it reads: a busy job could take 5 ms to hand it back."""

    def __init__(self) -> None:
        import ctypes

        self.libc, self.buffer = ctypes.PyDLL(None), ctypes.create_string_buffer(128)
        self.size = ctypes.c_size_t(len(self.buffer))
        self.threads: list[int] = []

    def read(self) -> dict[int, tuple[float, float]]:
        """Empty where the kernel keeps no such statistics."""
        if not self.threads or os.stat("/proc/self/task").st_nlink != len(self.threads) + 2:
            self.threads = procfs.thread_ids()
        texts = {thread: self.read_thread(thread) for thread in self.threads}
        self.threads = [thread for thread, text in texts.items() if text]
        times = {thread: parse(texts[thread]) for thread in self.threads}
        return times if any(map(any, times.values())) else {}

    def read_thread(self, thread: int) -> bytes:
        path = b"/proc/self/task/%d/schedstat" % thread
        if (descriptor := self.libc.open(path, os.O_RDONLY | os.O_CLOEXEC)) < 0:
            return b""
        size = self.libc.read(descriptor, self.buffer, self.size)
        self.libc.close(descriptor)
        return self.buffer.raw[: max(0, size)]
