"""Doctor's fixes: each differs from what the job has, and following one ends the finding."""

import json
import os
import re
import shlex
import sys

import pytest
from emulated import JOBS
from support import CPUENV, cpuenv, needs, needs_two_cpus, run
from test_doctor import FAULTS, TWO_CPUS, ready

from cpuenv.doctor.diagnose import diagnose
from cpuenv.doctor.samples import Cpu, Process, Thread, Throttling, Window

pytestmark = needs_two_cpus
AILING = ["python", str(JOBS / "ailing.py")]
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def found(*command, under=(), flags=(), **options):
    done = run(
        *under,
        *TWO_CPUS,
        CPUENV,
        "doctor",
        "--json",
        *flags,
        "--",
        *command,
        status=None,
        **options,
    )
    return {each["code"]: each for each in json.loads(done.stdout)["findings"]}


def followed(finding, **options):
    return found(*shlex.split(finding["fix"]), **options)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.frameworks
def test_a_slow_dataset_gets_the_workers_that_keep_up(workers):
    fix = found(*AILING, "slow_dataset", workers)["loader-bound"]["fix"]
    count = int(re.search(r"num_workers=(\d+)", fix)[1])
    assert 4 <= count <= 10
    assert workers or "loader-bound" not in found(*AILING, "slow_dataset", count)


def test_sleeping_workers_seen_from_outside(start):
    pid = ready(start(*TWO_CPUS, *AILING, "starved"), 9).pid
    [finding] = json.loads(cpuenv("doctor", "--json", pid, status=1).stdout)["findings"]
    assert finding["code"] == "loader-bound"
    assert int(re.search(r"num_workers=(\d+)", finding["fix"])[1]) > 8


def test_a_busy_process_pool_is_no_loader():
    assert "loader-bound" not in found(*AILING, "pool")


@needs("gcc")
def test_a_forked_child_that_hangs():
    finding = found(*AILING, "hangs")["hung"]
    assert "fork" in finding["evidence"]
    assert "hung" not in followed(finding)


@pytest.mark.frameworks
def test_the_rank_that_the_others_wait_for():
    spawn = CPUENV, "run", "--trainers", 2, "--spawn"
    finding = found(*spawn, *AILING, "straggler", env={"GLOO_SOCKET_IFNAME": "lo"})["straggler"]
    assert "for rank 1 " in finding["evidence"]
    assert "knows no setting" in finding["advice"]
    assert finding["fix"].startswith("cpuenv check --seconds 30 --trainers 2 --spawn -- ")


@needs_root
@pytest.mark.frameworks
def test_a_small_dev_shm():
    def in_namespace(then):
        return [
            "unshare",
            "--mount",
            "sh",
            "-c",
            f'mount -t tmpfs -o size=6m x /dev/shm && {then} && exec "$@"',
            "sh",
        ]

    fix = found(*AILING, "large_batches", under=in_namespace("true"))["small-shm"]["fix"]
    assert "small-shm" not in found(
        *AILING, "large_batches", under=in_namespace(fix.removeprefix("sudo "))
    )


def own_crowd(findings):
    """Other work on a busy machine gives the same code, with other evidence."""
    return "were runnable on" in findings.get("oversubscribed", {}).get("evidence", "")


@pytest.mark.frameworks
def test_a_job_that_crowds_itself_under_run():
    findings = found(CPUENV, "run", "--cpu0", "use", *AILING, "threads")
    assert own_crowd(findings)
    assert "run --threads 1 --cpu0 use --" in findings["oversubscribed"]["fix"]
    assert not own_crowd(followed(findings["oversubscribed"]))


def test_a_crowd_of_ranks_and_a_command_that_is_ended():
    script = f"for r in 0 1; do LOCAL_RANK=$r python {FAULTS[1]} matmul 900 & done; wait"
    findings = found("sh", "-c", script, flags=["--seconds", 4])
    assert own_crowd(findings)
    assert findings["not-applied"]["fix"] == findings["oversubscribed"]["fix"]
    fix = findings["oversubscribed"]["fix"].replace("COMMAND", shlex.join(["sh", "-c", script]))
    assert not own_crowd(found(*shlex.split(fix), flags=["--seconds", 4]))


def test_a_stale_export(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError")
    doctor = "cpuenv doctor | sed -n 's/.*fix: eval/eval/p'"
    script = (
        f'eval $(cpuenv export --threads 999); fix=$({doctor}); echo "$fix"; eval "$fix"; {doctor}'
    )
    (tmp_path / "numpy.py").write_text("raise ImportError")
    [fix] = run("sh", "-c", script, env={"PYTHONPATH": str(tmp_path)}).stdout.splitlines()
    assert fix.startswith("eval $(cpuenv export --threads ")
    cpuenv("doctor", env={"CPUENV_RANK": "1", "PYTHONPATH": str(tmp_path)})


def test_a_job_that_writes_over_its_variables(start):
    code = """
import ctypes, os
first, last = map(int, open("/proc/self/stat").read().split()[47:51:3])
ctypes.memset(first, 0, last - first)
ctypes.memmove(first, b"my trainer", 10)
os.fork(); os.fork(); os.write(1, b"ready\\n")
while True: pass
"""
    pid = ready(start(*TWO_CPUS, CPUENV, "run", "-q", sys.executable, "-c", code), 4).pid
    report = json.loads(cpuenv("doctor", "--json", "--seconds", 1, pid, status=1).stdout)
    assert [each["fix"][-10:] for each in report["findings"]] == ["-- COMMAND"]
    assert "partial" in report["notes"][0]
    assert "unknown" in cpuenv("pin", "--force", pid).stderr


def seen(command, ranks, threads, cpus, options=None, **facts):
    """Each rank's threads get half of the time that they want, on busy CPUs."""
    mask, settings = tuple(range(cpus)), {"OMP_NUM_THREADS": str(threads)}
    processes = {
        n + 1: Process(
            n + 1,
            command=tuple(command.split()),
            settings=settings,
            options=options,
            rank=n if ranks > 1 else None,
        )
        for n in range(ranks)
    }
    busy = [
        Thread(pid, 100 * pid + n, mask, running=0.5, queued=0.5)
        for pid in processes
        for n in range(threads)
    ]
    return diagnose(Window(3, busy, processes, dict.fromkeys(mask, Cpu(1.0)), **facts))[0]


@pytest.mark.parametrize(
    ("finding", "fix"),
    [
        (seen("torchrun t.py", 2, 1, 2), "ps -eo"),
        (seen("torchrun t.py", 2, 4, 8), "cpuenv run --trainers 2 --claim -- torchrun t.py"),
        (seen("python b.py out/cpuenv -- x", 1, 9, 2), "cpuenv run -- python b.py out/cpuenv -- x"),
        (
            seen(
                "python /bin/cpuenv run --trainers 2 --spawn python t.py",
                2,
                4,
                4,
                {"trainers": "2", "rank": "0"},
            ),
            "cpuenv run --trainers 2 --threads 2 --spawn -- python t.py",
        ),
        (
            seen("python t.py", 1, 1, 4, {}, quota=0.5, throttling=Throttling(0.5, 1, 0.5)),
            "cpuenv check --seconds 30 -- python t.py",
        ),
    ],
)
def test_a_fix_is_never_what_the_job_has(finding, fix):
    assert finding.fix.startswith(fix)


def test_a_job_that_outgrows_its_plan_is_told_to_follow_it():
    code = (
        "import time, torch; torch.set_num_threads(8); x = torch.rand(1500, 1500)\n"
        "end = time.monotonic() + 6\n"
        "while time.monotonic() < end: x @ x; x.exp()"
    )
    job = CPUENV, "run", "--threads", 1, "python", "-c"
    fix = found(*job, code, env={"MKL_DYNAMIC": "FALSE"})["oversubscribed"]["fix"]
    assert fix.startswith("torch.set_num_threads(cpuenv.plan().threads)")
