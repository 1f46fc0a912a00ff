"""Receive every signal that a job might be sent, and tell whether the job has had it too.

A supervisor's children stay in its process group, so that the terminal treats them as it would
without cpuenv. A signal to the group has then reached them already, and one to our pid has not.
The kernel does not say which it was. So a witness sits in the group, with all signals blocked.
"""

import contextlib
import os
import select
import signal
import time

from ..system import procfs

NOT_FORWARDED = "KILL STOP CHLD TTIN TTOU PIPE XFSZ SEGV BUS FPE ILL TRAP SYS"
FORWARDED = signal.valid_signals() - {
    signal.Signals[f"SIG{name}"] for name in NOT_FORWARDED.split()
}
FROM_THE_TERMINAL = {signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH}
# `timeout`, Slurm and systemd signal one process after another.
SECONDS_TO_REACH_ALL = 0.03


class Witness:
    def __init__(self) -> None:
        reading, self.lifeline = os.pipe()
        streams = [
            (os.POSIX_SPAWN_DUP2, reading, 0),
            *((os.POSIX_SPAWN_OPEN, n, os.devnull, os.O_WRONLY, 0) for n in (1, 2)),
        ]
        try:
            # Not Python, and not named cpuenv, or `pkill` would pass for a signal to the group.
            self.pid = os.posix_spawnp(
                "cat", ["cat"], {}, file_actions=streams, setsigmask=FORWARDED
            )
        except OSError:
            self.pid = 0
        os.close(reading)

    def has_seen(self) -> set[int]:
        pending = procfs.signal_set(self.pid, "ShdPnd")
        if pending is not None:
            return pending
        with contextlib.suppress(OSError), open("/dev/tty", "rb") as terminal:
            if os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
                return set(FROM_THE_TERMINAL)
        return set()

    def dismiss(self) -> None:
        os.close(self.lifeline)
        with contextlib.suppress(OSError):
            if self.pid and os.waitpid(self.pid, os.WNOHANG)[0] == 0:
                os.kill(self.pid, signal.SIGKILL)
                os.waitpid(self.pid, 0)


class Signals:
    """Holds all signals back from its making until `listen`."""

    def __init__(self) -> None:
        self.mask = signal.pthread_sigmask(signal.SIG_BLOCK, FORWARDED)
        self.arrivals, self.wakeup = os.pipe()
        os.set_blocking(self.wakeup, False)
        signal.set_wakeup_fd(self.wakeup, warn_on_full_buffer=False)
        # Ignored ones too: a trainer may handle them, and an ignored SIGCHLD hides its status.
        self.earlier = {n: signal.signal(n, lambda *_: None) for n in {*FORWARDED, signal.SIGCHLD}}
        self.ignored = {n for n, handler in self.earlier.items() if handler == signal.SIG_IGN}

    def listen(self) -> None:
        self.witness = Witness()
        signal.pthread_sigmask(signal.SIG_SETMASK, set(self.mask) - {signal.SIGCHLD})

    def restore_in_child(self) -> None:
        signal.set_wakeup_fd(-1)
        for number in self.earlier:
            signal.signal(number, signal.SIG_IGN if number in self.ignored else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self.mask)

    def receive(self, seconds: float | None) -> dict[int, bool]:
        """Wait for signals or a child's end. Map each signal to whether the group has had it."""
        if not select.select([self.arrivals], [], [], seconds)[0]:
            return {}
        arrived = os.read(self.arrivals, 4096)
        if FORWARDED.isdisjoint(arrived):
            return {}
        time.sleep(SECONDS_TO_REACH_ALL)
        earlier, self.witness = self.witness, Witness()  # a pending signal cannot be cleared
        seen = earlier.has_seen()
        earlier.dismiss()
        if select.select([self.arrivals], [], [], 0)[0]:
            arrived += os.read(self.arrivals, 4096)
        seen |= self.witness.has_seen()
        return {number: number in seen for number in arrived if number in FORWARDED}

    def close(self) -> None:
        self.witness.dismiss()
        signal.set_wakeup_fd(-1)
        for number, handler in self.earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        os.close(self.arrivals)
        os.close(self.wakeup)


def suffer(number: int) -> None:
    """Let a signal do to this process what it does by default."""
    handler = signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.signal(number, handler)
