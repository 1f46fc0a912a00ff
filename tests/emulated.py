"""Run shell commands on the emulated kernel, many to a boot."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest
from machines import chunks, uniform_cores
from support import PROJECT, run

JOBS = PROJECT / "tests/jobs"
RUNTIMES = {
    "gnu": "",
    "intel": str(Path(sys.prefix, "lib/libiomp5.so")),
    "llvm": "/usr/lib/x86_64-linux-gnu/libomp.so.5",
}
MARK = "=== "

needs_emulator = pytest.mark.skipif(
    not all(map(shutil.which, ["qemu-system-x86_64", "busybox", "cpio", "gcc"]))
    or not all(Path(path).exists() for path in RUNTIMES.values()),
    reason="needs the packages of scripts/install-test-packages",
)


def cores(siblings):
    return uniform_cores(8, 2, split=siblings == "split")


def quarters(siblings):
    return [[cpu for cpu in cpus if cpu] for cpus in chunks(cores(siblings), 4)]


def in_cgroup(name, **limits):
    folder = f"/sys/fs/cgroup/{name}"
    writes = (f"echo {value} >{folder}/{key.replace('_', '.')}" for key, value in limits.items())
    return "; ".join([f"mkdir {folder}", *writes, f"echo $$ >{folder}/cgroup.procs; "])


def boot(commands, siblings="adjacent"):
    """Run each command on 2 sockets x 4 cores x 2 threads, and return its output by name."""
    # Spinning emulated CPUs would starve the others.
    lines = ["export OMP_WAIT_POLICY=passive"]
    for name, command in commands.items():
        lines.append(f"echo '{MARK}{name}'; timeout 240 sh -c {shlex.quote(command)} 2>&1")
        lines.append("[ $? = 0 ] || echo FAILED")
    options = ["--cores", "4", "--siblings", siblings, "--timeout", "3000"]
    emulator = [sys.executable, PROJECT / "scripts/manycore", *options]
    out = run(*emulator, "--", "sh", "-c", "\n".join(lines), timeout=3100).stdout
    return dict(part.partition("\n")[::2] for part in out.split(MARK)[1:])
