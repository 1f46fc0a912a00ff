"""Keep a process that cpuenv has added from being noticed by the job."""

from __future__ import annotations

import gc
import os
import signal
import stat
import sys

from ..errors import tolerate
from ..system import procfs

ENDING = "SIGHUP SIGINT SIGQUIT SIGTERM SIGUSR1 SIGUSR2 SIGALRM SIGXCPU SIGBREAK"
OUTPUTS = (1, 2)


def ignore_signals() -> None:
    """Run none of the job's handlers, and outlive what is sent to its process group."""
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if getattr(number, "name", "?") in ENDING.split() or callable(signal.getsignal(number)):
            # Not SIG_IGN, which the programs that a dataset runs would inherit.
            signal.signal(number, lambda *_: None)
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_SETMASK, [])


def open_descriptors() -> dict[int, int]:
    """Those that a fork would share with the job, each with its inode. Empty without /proc."""
    tracker = sys.modules.get("multiprocessing.resource_tracker")
    kept = tracker and tracker._resource_tracker._fd  # without it, a second tracker would start
    inodes = {}
    for number in procfs.numbered("/proc/self/fd"):
        with tolerate(OSError):  # one of them was the listing's own
            inodes[number] = os.fstat(number).st_ino
    return {number: inode for number, inode in inodes.items() if number != kept}


def separate(descriptors: dict[int, int], may_write: bool) -> None:
    """In a fork, stop sharing the job's file offsets, sockets and pipes.

    A file is opened anew, for reading only. Using a socket or reading a pipe then fails. What is
    only written to, such as a log, is kept if `may_write`, and else discards what it gets.
    """
    gc.freeze()  # the job's garbage must not be finalized twice
    for number, inode in descriptors.items():
        with tolerate(OSError):
            if os.fstat(number).st_ino != inode:  # it was closed, and is one of the child's own now
                continue
            if (substitute := substitute_for(number, may_write)) is not None:
                os.dup2(substitute, number, os.get_inheritable(number))
                os.close(substitute)


def substitute_for(number: int, may_write: bool) -> int | None:
    import fcntl

    path, kind = f"/proc/self/fd/{number}", os.fstat(number).st_mode
    flags = fcntl.fcntl(number, fcntl.F_GETFL)
    if number in OUTPUTS or flags & os.O_ACCMODE == os.O_WRONLY:
        return None if may_write else os.open(os.devnull, os.O_WRONLY)
    if stat.S_ISREG(kind):
        if os.readlink(path).startswith("/dev/shm/torch_"):  # a tensor's, which has no offset
            return None
        with tolerate(OSError):
            copy = os.open(path, os.O_RDONLY)
            os.lseek(copy, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
            return copy
    elif not (stat.S_ISSOCK(kind) or stat.S_ISFIFO(kind)):
        return None
    return os.open(os.devnull, os.O_PATH)  # which can be neither read nor written
