"""A cgroup with a quota of one CPU, which exists only while it is needed."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from rivals import Unavailable

from cpuenv.topology.cgroups import group_folders
from cpuenv.topology.root import LiveRoot


@contextlib.contextmanager
def one_cpu_quota() -> Iterator[Path]:
    """Yield the group's folder. Raise Unavailable without the rights to make one."""
    try:
        folder = Path("/", group_folders(LiveRoot(), "cpu")[0], f"cpuenv-bench-{os.getpid()}")
        folder.mkdir()
    except (OSError, IndexError) as error:
        raise Unavailable(f"cannot make a cgroup: {error}") from None
    try:
        limits = [
            path for path in (folder / "cpu.max", folder / "cpu.cfs_quota_us") if path.exists()
        ]
        if not limits:
            raise Unavailable("the cpu controller is not delegated to this cgroup")
        limits[0].write_text("100000")
        yield folder
    finally:
        deadline = time.monotonic() + 30
        while (folder / "cgroup.procs").read_text() and time.monotonic() < deadline:
            time.sleep(0.1)
        folder.rmdir()


def inside(folder: Path | None) -> list[str]:
    """Return the words that start a command in the group."""
    return ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', str(folder)] if folder else []
