"""Children that cannot outlive us: each in a session of its own, watched by a guard process."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable

from ..errors import Failure, say
from ..system import procfs

PR_SET_PDEATHSIG = 1


def signal_group(leader: int, number: int) -> None:
    try:
        os.killpg(leader, number)
    except (ProcessLookupError, PermissionError):
        pass


def group_is_alive(leader: int) -> bool:
    """Zombies do not count: in a container, nothing may ever collect them."""
    stats = map(procfs.stat, procfs.process_ids())
    return any(stat and stat.state != b"Z" and stat.group == leader for stat in stats)


def shell_status(wait_status: int) -> int:
    code = os.waitstatus_to_exitcode(wait_status)
    return 128 - code if code < 0 else code


class Supervisor:
    """Starts children. When it is closed, or this process is killed, their process groups die."""

    def __init__(self) -> None:
        listening, self.lifeline = os.pipe()
        self.guard = os.fork()
        if self.guard == 0:
            try:
                os.close(self.lifeline)
                stand_guard(listening)
            finally:
                os._exit(0)
        os.close(listening)

    def start(self, become: Callable[[], object]) -> int:
        """Fork a child that calls `become`, which should exec. Return its pid."""
        parent, (started, starting) = os.getpid(), os.pipe()
        # Until the child has its own handlers, a signal must not run ours there.
        held = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        pid = os.fork()
        if pid == 0:
            status = 1
            try:
                os.setsid()
                os.write(self.lifeline, b"%d\n" % os.getpid())
                os.close(starting)
                die_with(parent)
                signal.set_wakeup_fd(-1)
                for number in signal.valid_signals():
                    if callable(signal.getsignal(number)):
                        signal.signal(number, signal.SIG_DFL)
                signal.pthread_sigmask(signal.SIG_SETMASK, held)
                become()
            except Failure as error:
                say(f"error: {error}")
                status = error.status
            finally:
                os._exit(status)
        os.close(starting)
        os.read(started, 1)  # only now is there a group to signal
        os.close(started)
        signal.pthread_sigmask(signal.SIG_SETMASK, held)
        return pid

    def sweep(self, leader: int) -> None:
        """Kill what is left of a child's group, and forget its id, which may be reused."""
        signal_group(leader, signal.SIGKILL)
        try:
            os.write(self.lifeline, b"-%d\n" % leader)
        except BrokenPipeError:
            pass

    def __enter__(self) -> Supervisor:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.lifeline)
        try:
            os.waitpid(self.guard, 0)
        except ChildProcessError:
            pass


def stand_guard(listening: int) -> None:
    """Wait until the supervisor's end of the pipe closes, as it does even on SIGKILL."""
    os.setsid()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2:
        signal.signal(number, signal.SIG_IGN)
    leaders: set[int] = set()
    with open(listening, "rb") as messages:
        for leader in map(int, messages):
            leaders = leaders | {leader} if leader > 0 else leaders - {-leader}
    for leader in leaders:
        signal_group(leader, signal.SIGKILL)


def die_with(parent: int) -> None:
    """Cover the case that the guard is killed along with the supervisor."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)
