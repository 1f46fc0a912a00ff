"""cpuenv check and cpuenv.status(), on real jobs."""

import json
import os
import shlex
import sys

import pytest
from emulated import JOBS
from support import CPUENV, EXAMPLE, MASK, cpuenv, is_running, needs_two_cpus, python

from cpuenv.cli.process_table import draw_table
from cpuenv.cpulist import name_cpus
from cpuenv.doctor.breaches import assign_roles, breaches
from cpuenv.doctor.samples import Inside
from cpuenv.doctor.tracking import Tracked

pytestmark = needs_two_cpus
TWO = ["--cpus", f"{MASK[0]},{MASK[1]}"]
SPAWN = [*TWO, "--trainers", "2", "--spawn"]
STATUS_KEYS = {
    "version",
    "pid",
    "rank",
    "cpus",
    "pools",
    "steps_per_second",
    "data_wait",
    "crowded",
    "loaders",
    "problems",
}
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


def checked(*words, status=0, **options):
    report = json.loads(cpuenv("check", "--json", *words, status=status, **options).stdout)
    assert set(report) == {"version", "status", "processes", "problems"}
    assert all(set(each) == {*STATUS_KEYS, "role"} for each in report["processes"])
    return report


def with_role(report, role):
    return [each for each in report["processes"] if each["role"] == role]


def test_status_changes_nothing_and_starts_no_pool():
    code = """
        import cpuenv, json, os
        cpuenv.apply(threads=1)
        import numba, numpy
        list(cpuenv.watch(range(5)))
        state = lambda: (dict(os.environ), os.listdir("/proc/self/task"))
        before = state()
        print(json.dumps(cpuenv.status()))
        assert state() == before
    """
    seen = json.loads(python(code).stdout)
    assert (set(seen), seen["pools"], seen["problems"]) == (STATUS_KEYS, {"openblas": 1}, [])
    assert seen["steps_per_second"] > 0 <= seen["data_wait"] <= 1


@pytest.mark.parametrize(
    "words",
    [
        [*SPAWN, "python"],
        [
            *TWO,
            "torchrun",
            "--nproc-per-node",
            "2",
            "--master-addr",
            "127.0.0.1",
            "--master-port",
            "29633",
        ],
    ],
    ids=["spawn", "torchrun"],
)
def test_ranks_with_their_cpus_pools_and_steps(words):
    report = checked(*words, EXAMPLE, "--steps", 10, env=LOOPBACK)
    ranks = sorted(with_role(report, "rank"), key=lambda each: each["rank"])
    assert [(each["cpus"], each["pools"]["torch"]) for each in ranks] == [
        ([c], 1) for c in MASK[:2]
    ]
    assert all(each["steps_per_second"] > 0 for each in ranks)
    assert len(report["processes"]) == 2 + len(with_role(report, "launcher")) + len(
        with_role(report, "other")
    )
    assert len(with_role(report, "launcher")) == ("torchrun" in words)


def test_a_rank_that_divides_its_slice_among_ranks_is_their_launcher(tmp_path):
    script = tmp_path / "launch.py"
    script.write_text(
        "import os, subprocess, sys\n"
        "ranks = ({**os.environ, 'LOCAL_RANK': r, 'LOCAL_WORLD_SIZE': '2'} for r in '01')\n"
        "for rank in ranks: subprocess.run([sys.executable, '-c', 'pass'], env=rank)"
    )
    task = {"SLURM_LOCALID": "0", "SLURM_STEP_ID": "0", "SLURM_STEP_TASKS_PER_NODE": "1"}
    report = checked(*TWO, "python", script, env={**task, "SLURM_NODEID": "0"})
    assert [(each["role"], each["rank"], each["cpus"]) for each in report["processes"]] == [
        ("launcher", 0, MASK[:2]),
        ("rank", 0, MASK[:1]),
        ("rank", 1, MASK[1:2]),
    ]


@pytest.mark.parametrize(
    ("job", "role", "count"),
    [("pool fork", "worker", 4), ("joblib loky", "worker", 4), ("loader fork", "loader", 3)],
)
def test_workers_are_seen(job, role, count, tmp_path):
    report = checked(*TWO, "python", JOBS / "sharing.py", *job.split(), cwd=tmp_path)
    assert len([each for each in with_role(report, role) if each["pools"]]) == count


RANK_0 = f"{CPUENV} run -q --trainers 2 --rank 0 python -c 'import time; time.sleep(2)'"


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["python", "-c", "import numexpr; numexpr.set_num_threads(2)"], "numexpr runs 2 threads"),
        (["python", "-I", "-S", "-c", "import time; time.sleep(1)"], "not reached"),
    ],
)
def test_each_rank_that_breaks_the_plan_is_named(words, complaint):
    report = checked(*SPAWN, "--", *words, status=1)
    for rank in with_role(report, "rank"):
        [problem] = rank["problems"]
        assert complaint in problem
        assert f"rank {rank['rank']} (pid {rank['pid']}): {problem}" in report["problems"]
    assert [problem[:6] for problem in report["problems"]] == ["rank 0", "rank 1"]


def test_ranks_that_widen_their_masks_are_named_and_overlap(tmp_path):
    os.mkfifo(tmp_path / "fifo")  # they meet there, so they are sure to run at once
    meet = f"open('{tmp_path}/fifo', 'rw'[int(os.environ['RANK'])])"
    code = f"import os; os.sched_setaffinity(0, {MASK[:2]}); {meet}"
    report = checked(*SPAWN, "python", "-c", code, status=1)
    ranks = sorted(with_role(report, "rank"), key=lambda each: each["rank"])
    names = [f"rank {each['rank']} (pid {each['pid']})" for each in ranks]
    both = name_cpus(MASK[:2])
    assert report["problems"] == [
        *(f"{name}: runs on {both}, beyond its CPU {cpu}" for name, cpu in zip(names, MASK)),
        f"{' and '.join(names)} overlap on {both}",
    ]


def test_two_ranks_given_the_same_rank():
    report = checked(*TWO, "sh", "-c", f"{RANK_0} & {RANK_0}; wait", status=1)
    [problem] = report["problems"]
    assert [f"(pid {each['pid']})" in problem for each in with_role(report, "rank")] == [True] * 2
    checked(*TWO, "sh", "-c", f"{RANK_0}; {RANK_0}".replace("sleep(2)", "sleep(0)"))


@pytest.mark.parametrize(
    "code",
    [
        "signal.signal(signal.SIGURG, lambda *_: os._exit(3)); time.sleep(1.5)",
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG]); time.sleep(1.5)"
        "; assert not signal.sigpending()",
        "got = []; signal.signal(signal.SIGALRM, lambda *_: got.append(1)); signal.alarm(2)"
        "; signal.pause(); assert got",
        "import ctypes; assert ctypes.CDLL(None).usleep(1_500_000) == 0",
    ],
    ids=["handler", "mask", "pause", "C call"],
)
def test_a_job_never_notices_the_signal_that_asks_it(code):
    report = checked("python", "-c", f"import os, signal, time; {code}; import numpy")
    assert with_role(report, "trainer")[0]["pools"]["openblas"]


@pytest.mark.parametrize("then", ["while True: pass", "threading.Event().wait()"])
def test_a_child_that_is_killed_has_reported_while_it_ran(then):
    child = f"import numexpr, threading; numexpr.set_num_threads(2)\n{then}"
    seen = "grep -q 'numexpr runs' $_CPUENV_REPORTS"
    script = f"python -c '{child}' & until {seen}; do sleep 0.2; done; kill -9 $!"
    report = checked("--threads", 1, "sh", "-c", script, status=1)
    assert "numexpr runs 2 threads" in report["problems"][0]


def test_more_trainers_than_cpus_share_by_plan():
    checked(*TWO, "--trainers", 3, "--spawn", "python", "-c", "import time; time.sleep(1)")


@pytest.mark.parametrize(
    ("words", "status"), [("python -c 'exit(3)'", 3), ("true", 0), ("no-such-program", 127)]
)
def test_a_failure_or_nothing_seen_still_gives_a_report(words, status):
    assert checked(*shlex.split(words), status=2)["status"] == status


def test_seconds_ends_a_job_of_200_processes_and_leaves_nothing(tmp_path):
    code = "import multiprocessing, numpy, time; pool = multiprocessing.Pool(200); time.sleep(999)"
    env = {"TMPDIR": str(tmp_path), "TOKEN": "hunter2"}
    report = checked("--seconds", 8, "sh", "-c", f"python -c '{code}'; true", env=env)
    assert len(with_role(report, "worker")) == 200
    assert with_role(report, "trainer")[0]["pools"]["openblas"]
    assert not [each for each in report["processes"] if is_running(each["pid"])]
    assert not list(tmp_path.iterdir())
    assert "hunter2" not in json.dumps(report)


def test_the_table_and_the_jobs_own_output():
    done = cpuenv("check", "-q", *SPAWN, sys.executable, "-c", "import numpy; print('hello')")
    lines = [line.split() for line in done.stdout.splitlines() if line]
    assert lines[:2] == [["hello"]] * 2
    assert [[*line[:2], *line[3:]] for line in lines[3:5]] == [
        ["rank", str(rank), str(MASK[rank]), "-", "-", "1:", "openblas"] for rank in (0, 1)
    ]
    assert lines[5:] == [["The", "plan", "held."]]


def test_it_says_why_a_process_has_another_count_than_the_plans():
    code = "import multiprocessing, numpy\n"
    code += (
        "with multiprocessing.Pool(2) as pool: pool.map(abs, range(8)); pool.close(); pool.join()\n"
    )
    code += "import os; os.environ['MKL_NUM_THREADS'] = '1'; import json"
    said = " ".join(cpuenv("check", "-q", *TWO, sys.executable, "-c", code).stdout.split())
    assert "threads: its task's share (worker)" in said
    assert "but the job has set MKL_NUM_THREADS (trainer)" in said


def test_8_ranks_of_16_workers_fit_80_columns():
    tracked, pools = (
        Tracked(),
        dict.fromkeys(["torch", "openmp", "openblas", "numexpr", "opencv"], 31),
    )
    for rank in range(8):
        cpus, pid = (
            [n + 16 * rank + half for half in (0, 128) for n in range(16)],
            4_000_000 + 100 * rank,
        )
        tracked.reported[pid] = Inside(
            pid, 1, rank, cpus=cpus, pools=pools, steps=99_999, seconds=1
        )
        for worker in range(pid + 1, pid + 17):
            tracked.reported[worker] = Inside(worker, pid, rank, "loader", cpus=cpus, pools=pools)
    lines = "\n".join(draw_table(members := assign_roles(tracked))[1:]).splitlines()
    assert (max(map(len, lines)) <= 80, breaches(members, 256)) == (True, [])
    assert sum("16 loaders" in line for line in lines) == 8
