import contextlib
import fcntl
import os
import re
import signal
import subprocess
import sys
import tempfile

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SETTINGS = re.compile(
    r"_?CPUENV_|OMP_|KMP_|GOMP_|MKL_|SLURM_|PBS_|LSB_|NSLOTS|_CONDOR|OPENBLAS_|THP_|NUMPY_MADV|OMPI_|LOCAL_|CUDA_|ROCR_|HIP_|MALLOC_|GLIBC_TUNABLES|.*_THREADS$"
)
for name in [*filter(SETTINGS.match, os.environ), "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE"]:
    os.environ.pop(name, None)
os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
# Under `&` or nohup these are ignored, and the tests' processes would inherit that.
for number in signal.SIGINT, signal.SIGQUIT, signal.SIGHUP:
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


# cpuenv tolerates its own errors, so that they never stop a job. Here each must fail a test.
FAULTS = tempfile.NamedTemporaryFile("r", prefix="cpuenv-faults-")  # noqa: SIM115
os.chmod(FAULTS.name, 0o666)  # some tests run as another user
os.environ["_CPUENV_FAULTS"] = FAULTS.name


@pytest.fixture(autouse=True)
def faults():
    """Errors that cpuenv has tolerated, in any process. A test that plants one reads it here."""
    yield FAULTS
    unread = FAULTS.read()
    assert not unread, f"cpuenv tolerated an error of its own:\n{unread[:5000]}"


@pytest.fixture
def start():
    """Start background processes, which end with the test."""
    started = []

    def start(*command, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stdin": subprocess.PIPE, **options}
        words, env = [str(word) for word in command], {**os.environ, **(env or {})}
        started.append(
            subprocess.Popen(words, env=env, text=True, preexec_fn=os.setpgrp, **options)
        )
        return started[-1]

    yield start
    for process in started:
        with process, contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def no_other_claims():
    """Claims are the whole machine's, so the tests that count on them take turns."""
    with open(__file__) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
