"""Observe a job that is running, or a command from its start to its end."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Sequence

from ..errors import Failure
from ..job.program import locate
from ..launcher.execute import original_environment
from ..system.tree import is_alive, require_process
from ..text import counted
from .sampler import Sampler
from .samples import Window

COULD_NOT_LOOK = 2
SHORTEST_WINDOW = 0.2
LONGEST_START_UP = 30.0


def observe_pid(pid: int, seconds: float) -> tuple[Window, list[str]]:
    """Return what was seen, and remarks about what was not."""
    require_process(pid, COULD_NOT_LOOK)
    sampler, remarks, is_running = Sampler(pid), [], True

    def has_ended(pause: float) -> bool:
        time.sleep(pause)
        return not any(map(is_alive, sampler.tree.parents))

    with contextlib.suppress(KeyboardInterrupt):
        is_running = sampler.follow(has_ended, seconds)
    window = sampler.window(is_running=is_running)
    if window is None or window.seconds < min(SHORTEST_WINDOW, seconds / 2):
        raise Failure(f"process {pid} ended before it could be measured", COULD_NOT_LOOK)
    if not is_running:
        remarks.append(f"the job ended after {window.seconds:.1f} s, so this report is partial")
    return window, remarks + blind_spots(window)


def observe_command(command: Sequence[str], stdout: int | None) -> tuple[Window, list[str]]:
    require_process(os.getpid(), COULD_NOT_LOOK)
    try:
        locate(command[0])
        # Through env, which also runs a script that has no #! line.
        words = ["env", "--", *command] if "=" not in command[0] else command
        job = subprocess.Popen(words, stdout=stdout, env=original_environment(), close_fds=False)
    except (Failure, OSError) as error:
        raise Failure(str(error), COULD_NOT_LOOK) from None
    # A terminal sends Ctrl-C to the job as well. The report follows when the job has ended.
    signal.signal(
        signal.SIGINT, lambda *_: None if is_in_foreground() else job.send_signal(signal.SIGINT)
    )
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda number, _: job.send_signal(number))

    def has_ended(pause: float) -> bool:
        time.sleep(min(pause, 2.0))
        return job.poll() is not None

    sampler = Sampler(job.pid)
    sampler.follow(has_ended)
    # Imports and model loading would read as faults of the training.
    start_up = min(LONGEST_START_UP, (sampler.snapshots[-1].time - sampler.snapshots[0].time) / 2)
    window = sampler.window(start_up, is_running=False)
    outcome = f"the command ended with status {job.returncode}"
    if window is None or window.seconds < SHORTEST_WINDOW:
        raise Failure(f"{outcome} before it could be measured", COULD_NOT_LOOK)
    return window, [
        f"{outcome}; its first {start_up:.1f} s are left out as start-up",
        *blind_spots(window),
    ]


def is_in_foreground() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty", "rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def blind_spots(window: Window) -> list[str]:
    remarks = [] if window.working else ["the job was idle: it waits for something outside itself"]
    if hidden := sum(p.settings is None and bool(p.command) for p in window.processes.values()):
        remarks.append(
            f"this report is partial: the variables, libraries, memory and I/O of"
            f" {counted(hidden, 'process')} of another user cannot be read"
        )
    return remarks
