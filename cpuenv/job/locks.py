"""The locks behind claims: who holds which CPUs or GPUs, and who waits for them.

A claim is a POSIX lock on one byte for each CPU or GPU. Such a lock survives exec, is not inherited
by children, and ends with its process however that dies. The locks are taken on /dev/full: every
user may open it, none can replace or delete it, and no file is made that anyone could damage.

A process that waits takes a ticket, and locks what it could use in that ticket's range of bytes.
Every release must agree on these ranges.
"""

from __future__ import annotations

import errno
import fcntl
import os
import resource
import struct
import sys
from collections.abc import Collection, Iterator

from ..cpulist import MAX_CPUS
from ..system import procfs

LOCK_DEVICE = "/dev/full"
# Closing the descriptor ends the claim, and scripts use low and round numbers for their own locks.
DESCRIPTOR = 977
FLOCK = "hhqqi4x"
TICKETS = 1 << 22  # as many as there can be pids
CPUS, GPUS = (0, 1 << 61), (1 << 40, 1 << 62)  # where the claims begin, and where the queues do


def open_device() -> int:
    """Closing any descriptor of the device ends all of this process's claims."""
    if sys.platform != "linux":
        raise OSError(errno.ENOSYS, "it needs Linux")
    return os.open(LOCK_DEVICE, os.O_WRONLY)


def is_stopped(pid: int) -> bool:
    stat = procfs.stat(pid)
    return stat is not None and stat.state in (b"T", b"t")


class Locks:
    """Those of one kind. They show only what other processes hold."""

    def __init__(
        self, outer_claimer: int, kind: tuple[int, int] = CPUS, descriptor: int | None = None
    ) -> None:
        # Jobs inside a claim divide that claim, so each claim has ranges of its own.
        self.offset = kind[0] + outer_claimer * MAX_CPUS
        self.queue = kind[1] + outer_claimer * MAX_CPUS * TICKETS
        self.ticket = TICKETS  # behind everyone, until it has one
        self.wanted: set[int] = set()
        self.is_inside_own_claim = outer_claimer == os.getpid()
        self.descriptor = self.open_for_exec() if descriptor is None else descriptor

    def open_for_exec(self) -> int:
        descriptor = open_device()
        if not self.is_inside_own_claim:
            room = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            low = descriptor
            descriptor = fcntl.fcntl(low, fcntl.F_DUPFD, min(DESCRIPTOR, room - 7))
            os.close(low)
        os.set_inheritable(descriptor, True)
        return descriptor

    def close(self) -> None:
        fcntl.lockf(self.descriptor, fcntl.LOCK_UN, MAX_CPUS, self.offset)
        if not self.is_inside_own_claim:
            os.close(self.descriptor)

    def locked(self, offset: int, length: int) -> Iterator[tuple[range, int]]:
        """Yield each locked run of bytes, counted from `offset`, with its holder."""
        unknown = [range(length)]
        while unknown:
            if span := unknown.pop():
                asked = fcntl.F_WRLCK, os.SEEK_SET, offset + span.start, len(span), 0
                answer = fcntl.fcntl(self.descriptor, fcntl.F_GETLK, struct.pack(FLOCK, *asked))
                kind, _, start, size, pid = struct.unpack(FLOCK, answer)
                if kind != fcntl.F_UNLCK:
                    end = start - offset + size if size else span.stop
                    run = range(max(span.start, start - offset), min(span.stop, end))
                    yield run, max(0, pid)
                    unknown += range(run.stop, span.stop), range(span.start, run.start)

    def holders(self) -> dict[int, int]:
        """Map each number that is claimed to its holder, which is 0 if that is hidden."""
        return {number: pid for run, pid in self.locked(self.offset, MAX_CPUS) for number in run}

    def waiters(self) -> Iterator[tuple[int, int, range]]:
        """Yield the ticket and the pid of those ahead of us, for each run that they want."""
        for run, pid in self.locked(self.queue, self.ticket * MAX_CPUS):
            ticket, first = divmod(run.start, MAX_CPUS)
            yield ticket, pid, range(first, min(MAX_CPUS, first + len(run)))

    def available(self, numbers: Collection[int]) -> set[int]:
        """Those that no other process holds, and that none has waited for longer."""
        free, waiters = set(numbers).difference(self.holders()), self.waiters()
        while free and (waiter := next(waiters, None)):
            _, pid, wanted = waiter
            if not free.isdisjoint(wanted) and not is_stopped(pid):
                free.difference_update(wanted)
        return free

    def lock(self, offset: int, numbers: Collection[int]) -> bool:
        """Lock all of these bytes, or none."""
        try:
            for number in numbers:
                fcntl.lockf(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset + number)
        except OSError as error:
            self.unlock(offset, numbers)
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
            return False
        return True

    def unlock(self, offset: int, numbers: Collection[int]) -> None:
        for number in numbers:
            fcntl.lockf(self.descriptor, fcntl.LOCK_UN, 1, offset + number)

    def take(self, numbers: Collection[int]) -> bool:
        return self.lock(self.offset, numbers)

    def give_back(self, numbers: Collection[int]) -> None:
        self.unlock(self.offset, numbers)

    def wait_for(self, wanted: set[int]) -> None:
        """Join the queue, or change what we want there. To want nothing is to leave it."""
        if wanted == self.wanted:
            return
        if not self.wanted:
            last = max((ticket for ticket, _, _ in self.waiters()), default=-1)
            self.ticket = min(last + 1, TICKETS - 1)
        offset = self.queue + self.ticket * MAX_CPUS
        if not self.lock(offset, wanted - self.wanted):  # another took that ticket: try again later
            wanted = set()
        self.unlock(offset, self.wanted - wanted)
        self.ticket, self.wanted = self.ticket if wanted else TICKETS, wanted
