"""What doctor and check say of real jobs that users have reported, and what each fix does."""

import json
import re
import shlex
import sys
from statistics import fmean

import pytest
from emulated import JOBS
from support import CPUENV, json_lines, needs_two_cpus, python, run
from test_doctor import TWO_CPUS

pytestmark = [needs_two_cpus, pytest.mark.frameworks]
SLOW = [sys.executable, str(JOBS / "slow.py")]
SPAWN = [CPUENV, "run", "--trainers", "2", "--spawn"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


def doctor(*command):
    """Return the report, its findings by code, and the job's output."""
    done = run(*TWO_CPUS, CPUENV, "doctor", "--json", "--", *command, env=LOOPBACK, status=None)
    report = json.loads(done.stdout)
    return report, {each["code"]: each for each in report["findings"]}, done.stderr


def digest(output):
    return re.search(r"\d+ samples, digest \d+", output)[0]


@pytest.mark.parametrize(("under", "workers"), [([], "1"), (SPAWN, "0")], ids=["alone", "ranks"])
def test_the_picture_agrees_with_the_jobs_own_clock(under, workers):
    report, _, output = doctor(*under, *SLOW, "planted", workers)
    own = {part: fmean(each[part] for each in json_lines(output)) for part in report["time"]}
    assert report["time"] == pytest.approx(own, abs=0.05)
    assert sum(report["time"].values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("job", "code", "in_the_fix", "in_the_advice"),
    [
        ("stream", "loader-bound", "num_workers=1)", "every item"),
        ("stream_and_quick_steps", "loader-bound", "get_worker_info", "order changes"),
        ("augmented", "loader-bound", "num_workers=", "other seeds"),
        ("restarts", "worker-restarts", "persistent_workers=True", "set_epoch"),
    ],
)
def test_a_loaders_fix_keeps_the_samples(job, code, in_the_fix, in_the_advice):
    _, findings, before = doctor(*SLOW, job)
    fix, advice = findings[code]["fix"], findings[code]["advice"]
    assert (in_the_fix in fix, in_the_advice in advice) == (True, True)
    assert ("auto" in advice) == (job == "augmented")
    assert digest(run(*SLOW, job, fix).stdout) == digest(before)


def test_a_job_under_auto_is_not_sent_in_a_circle():
    _, findings, _ = doctor(CPUENV, "run", "--num-workers", "auto", *SLOW, "latency")
    assert "were runnable" not in findings.get("oversubscribed", {}).get("evidence", "")
    assert not [each for each in findings.values() if "num-workers" in each["advice"]]


def test_workers_that_copy_their_dataset():
    finding = doctor(*SLOW, "rows")[1]["copy-on-write"]
    assert "copy-on-write" not in doctor(*SLOW, "rows", finding["fix"])[1]


def test_ranks_that_collect_garbage():
    assert "gc.freeze()" in doctor(*SPAWN, *SLOW, "garbage")[1]["gc"]["fix"]


@pytest.mark.parametrize(("job", "place"), [("forked_lock", "Python"), ("tokenizer", "tokenizers")])
def test_a_loaders_worker_that_deadlocks(job, place):
    _, findings, output = doctor(*SLOW, job)
    assert "seems to hang" in output
    assert f"a lock, in {place}" in findings["hung"]["evidence"]
    assert digest(run(*SLOW, job, findings["hung"]["fix"]).stdout)


def test_slow_storage_is_no_hang():
    assert "hung" not in doctor(*SLOW, "slow_storage")[1]


def test_a_job_that_runs_out_of_files():
    finding = doctor(*SLOW, "hoarding")[1]["open-files"]
    assert "its limit is 1,024" in finding["evidence"]
    assert digest(run(*SLOW, "hoarding", finding["fix"]).stdout).startswith("1500 ")


def test_check_ends_with_the_worst_finding_and_keeps_its_status():
    said = run(*TWO_CPUS, CPUENV, "check", *SLOW, "stream_and_quick_steps").stdout
    assert "The plan held.\n\nFinding: loader-bound (at stake: up to " in said


def test_a_variable_that_is_set_too_late():
    fix = doctor(CPUENV, "run", *SLOW, "late")[1]["late-setting"]["fix"]
    assert fix.startswith("cpuenv run --threads 1 -- ")
    assert "late-setting" not in doctor(*shlex.split(fix))[1]


@pytest.mark.parametrize(
    ("lines", "is_late"), [("{numpy}; {variable}", True), ("{variable}; {numpy}", False)]
)
def test_check_tells_a_late_variable_from_a_timely_one(lines, is_late):
    code = lines.format(numpy="import numpy", variable="os.environ['OMP_NUM_THREADS'] = '1'")
    said = python(f"import os; {code}", under=[*TWO_CPUS, CPUENV, "check"]).stdout
    assert ("late-setting" in said) == is_late


def test_a_signal_during_a_collection_still_reaches_the_job():
    code = """
        import gc, signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        kept, caught = [[] for _ in range(300_000)], 0
        for _ in range(10):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.002)
                for _ in range(99): gc.collect()
            except KeyboardInterrupt:
                caught += 1
        print("caught", caught)
    """
    assert "caught 10\n" in python(code, under=[CPUENV, "check"]).stdout
