"""Freed memory, summed over a job's processes."""

import sys

import pytest
from emulated import JOBS
from support import CPUENV, run


def with_and_without(*arguments):
    job = [sys.executable, "-W", "ignore", JOBS / "hoarding.py", *arguments]
    return (int(run(*under, *job).stdout) for under in ([CPUENV, "run", "-q"], []))


@pytest.mark.parametrize(
    "job",
    [
        *("pool fork", "executor spawn", "joblib fork", "loader fork"),
        *("process fork", "process spawn", "threads fork", "idle-threads fork"),
    ],
)
def test_idle_workers_keep_no_more_than_without_cpuenv(job):
    ours, bare = with_and_without(*job.split())
    assert ours <= 1.1 * bare + 128


def test_a_task_that_trains_keeps_the_allocators_gain():
    ours, bare = with_and_without("training", "fork")
    assert 10 * ours < bare
