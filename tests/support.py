"""Run the real command and real Python processes."""

import glob
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[1]
EXAMPLE = str(PROJECT / "scripts/train_example.py")
CAPTURES = PROJECT.parent / "shared/machines"
CPUENV = str(Path(sys.executable).with_name("cpuenv"))
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
TRAIN = [EXAMPLE, "--steps", "3"]
MASK = sorted(os.sched_getaffinity(0))
# Prints what a trainer sees, in one write so that the lines of several do not mix.
REPORT = (
    "import json, os; os.write(1, (json.dumps({'cpus': sorted(os.sched_getaffinity(0)),"
    " 'pid': os.getpid(), 'env': {k: v for k, v in os.environ.items() if len(v) < 200}})"
    " + '\\n').encode())"
)

needs_two_cpus = pytest.mark.skipif(len(MASK) < 2, reason="needs two CPUs")
needs_captures = pytest.mark.skipif(not CAPTURES.is_dir(), reason="no captured machines here")


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def find_python(version):
    """Skip the test without that Python, on the PATH or from pyenv."""
    folders = glob.glob(os.path.expanduser(f"~/.pyenv/versions/{version}.*/bin"))
    folders += (folder for folder in os.get_exec_path() if not folder.endswith("shims"))
    return shutil.which(f"python{version}", path=os.pathsep.join(folders)) or pytest.skip(
        f"needs Python {version}"
    )


def run(*command, env=None, status=0, timeout=120, **options):
    done = subprocess.run(
        [str(word) for word in command],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        errors="surrogateescape",
        timeout=timeout,
        **options,
    )
    assert status is None or done.returncode == status, done.stdout + done.stderr
    return done


def cpuenv(*arguments, **options):
    return run(CPUENV, *arguments, **options)


def python(code, *, under=(), **options):
    return run(*under, sys.executable, "-c", textwrap.dedent(code), **options)


def show(*arguments, **options):
    return json.loads(cpuenv("show", "--json", *arguments, **options).stdout)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines() if line.startswith("{")]


def reports(*under, **options):
    return json_lines(python(REPORT, under=under, **options).stdout)


def assert_refused(done, *words):
    assert len(done.stderr.splitlines()) == 1, done.stderr
    assert all(word in done.stderr for word in words), done.stderr


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    except OSError:
        return False


def compile_c(source, output, *flags, compiler="gcc"):
    run(compiler, "-O1", "-x", "c", "-", "-x", "none", "-o", output, *flags, input=source)
    return str(output)


def trained_on(output):
    assert output.count("step 3: loss") == 2, output
    found = sorted(re.findall(r"rank (\d): threads \d+, CPUs (\S+)", output))
    return [list(map(int, cpus.split(","))) for _, cpus in found]
