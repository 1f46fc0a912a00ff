"""One run of a whole program under one launcher, which can be paused for another's turn."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import time
from pathlib import Path

from results import Run

from cpuenv.system import procfs
from cpuenv.system.tree import ProcessTree

SAMPLE_SECONDS = 0.5  # while it runs; a paused one is sampled at no cost to it


def bytes_used(processes: set[int]) -> int:
    """Anonymous memory by proportional set size, and the largest process's mapped files.

    The files' own proportional size would depend on whether a rival has them mapped too.
    """
    anonymous = files = 0
    for pid in processes:
        rows = map(bytes.split, procfs.read(pid, "smaps_rollup").splitlines()[1:])
        if kib := {row[0]: int(row[1]) for row in rows}:
            anonymous += kib[b"Pss_Anon:"]
            files = max(files, kib[b"Rss:"] - kib[b"Anonymous:"])
    return (anonymous + files) << 10


class WholeRun:
    """Its clock stands while it is paused. The commands start with its first turn."""

    def __init__(self, commands: list[list[str]], folder: Path) -> None:
        self.commands, self.folder = commands, folder
        self.jobs: list[subprocess.Popen[bytes]] = []
        self.trees: list[ProcessTree] = []
        self.exits: dict[int, subprocess.Popen[bytes]] = {}  # the running jobs, by pidfd
        self.resumed: float | None = None
        self.seconds = self.sampled = self.cpu_seconds = self.kernel_seconds = 0.0
        self.peak_bytes = 0

    @property
    def has_ended(self) -> bool:
        return bool(self.jobs) and not self.exits

    def start(self) -> None:
        with (self.folder / "log").open("w") as log:
            for command in self.commands:
                job = subprocess.Popen(
                    command, cwd=self.folder, stdout=log, stderr=log, start_new_session=True
                )
                self.jobs.append(job)
                self.trees.append(ProcessTree(job.pid))
                self.exits[os.pidfd_open(job.pid)] = job

    def take_turn(self, seconds: float, then_pause: bool) -> None:
        if self.resumed is None:
            self.resumed = time.perf_counter()
            self.send(signal.SIGCONT)
        if not self.jobs:
            self.start()
        ended = select.select(list(self.exits), [], [], seconds)[0]
        now = time.perf_counter()
        self.seconds += now - self.resumed
        self.resumed = None if then_pause else now
        if then_pause:
            self.send(signal.SIGSTOP)
        for pidfd in ended:
            self.collect(pidfd)
        if then_pause or self.seconds > self.sampled + SAMPLE_SECONDS:
            self.sampled = self.seconds
            self.peak_bytes = max(self.peak_bytes, bytes_used(self.processes()))

    def send(self, number: int) -> None:
        for job in self.exits.values():
            os.killpg(job.pid, number)

    def collect(self, pidfd: int) -> None:
        job = self.exits.pop(pidfd)
        os.close(pidfd)
        _, status, usage = os.wait4(job.pid, 0)
        job.returncode = os.waitstatus_to_exitcode(status)
        if job.returncode:
            raise SystemExit(f"{job.args!r} failed:\n{(self.folder / 'log').read_text()}")
        self.cpu_seconds += usage.ru_utime
        self.kernel_seconds += usage.ru_stime
        self.peak_bytes = max(self.peak_bytes, usage.ru_maxrss << 10)  # which samples can miss

    def processes(self) -> set[int]:
        return {pid for tree in self.trees for pid in tree.refresh()}

    def close(self) -> None:
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for pidfd, job in self.exits.items():
            os.close(pidfd)
            job.wait()

    def result(self) -> Run:
        return {
            "rate": 1 / self.seconds,
            "is_cut_off": not self.has_ended,
            "peak_mib": self.peak_bytes / 2**20,
            "cpu_seconds": self.cpu_seconds,
            "kernel_seconds": self.kernel_seconds,
        }
