import json
import os
import sys

import pytest
from emulated import JOBS, RUNTIMES, boot, in_cgroup, needs_emulator
from machines import write
from support import (
    CPUENV,
    EXAMPLE,
    MASK,
    assert_refused,
    cpuenv,
    json_lines,
    needs_two_cpus,
    python,
)

from cpuenv.doctor import storage
from cpuenv.doctor.checkup import variable_findings

pytestmark = needs_two_cpus
FAULTS = [sys.executable, str(JOBS / "faults.py")]
TWO_CPUS = ["taskset", "-c", ",".join(map(str, MASK[:2]))]
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="changing user needs root")


def ready(job, processes=1):
    for _ in range(processes):
        while (line := job.stdout.readline()) != "ready\n":
            assert line, "the job ended"
    return job


def findings(*target):
    done = cpuenv("doctor", "--json", *target, status=None)
    found = json.loads(done.stdout)["findings"]
    assert done.returncode == bool(found)
    assert all(finding["evidence"] and finding["fix"] for finding in found)
    return [finding["code"] for finding in found]


@pytest.mark.parametrize(
    ("code", "job", "processes"),
    [
        ("oversubscribed", [*TWO_CPUS, *FAULTS, "crowd"], 4),
        ("stacked", ["taskset", "-c", MASK[-1], *FAULTS, "spinners"], 2),
        ("not-applied", [*TWO_CPUS, *FAULTS, "spinners", "6"], 6),
        ("serial", [*FAULTS, "serial"], 1),
        ("loader-bound", [*FAULTS, "loader"], 1),
        ("io-stall", [*FAULTS, "reading", "file"], 1),
        ("io-stall", [*FAULTS, "checkpoints", "file"], 1),
        ("page-faults", [*FAULTS, "faults"], 1),
        pytest.param(
            "two-runtimes",
            [*FAULTS, "two_runtimes"],
            1,
            marks=pytest.mark.skipif(not os.path.exists(RUNTIMES["llvm"]), reason="needs libomp5"),
        ),
    ],
)
def test_a_planted_fault_comes_first_or_second(code, job, processes, start, tmp_path):
    pid = ready(start(*job, cwd=tmp_path), processes).pid
    assert code in findings(pid, "--seconds", "2")[:2]


@pytest.mark.manycore
@needs_emulator
def test_faults_that_need_a_larger_machine():
    def diagnosed(job):
        wait = "until grep -q ready /tmp/out; do sleep 1; done"
        return f">/tmp/out; {job} >/tmp/out & {wait}; cpuenv doctor --json $!; kill $!"

    job = " ".join(FAULTS)
    out = boot(
        {
            "throttled": diagnosed(
                f"sh -c '{in_cgroup('low', cpu_max='30000 100000')} exec {job} serial'"
            ),
            "remote-memory": diagnosed(f"{job} remote"),
            "cpu0-interrupts": diagnosed(f"{job} packets"),
        }
    )
    for code, text in out.items():
        assert code in [finding["code"] for finding in json_lines(text)[0]["findings"][:2]], text


def test_a_matmul_loop_that_fills_its_cpus_is_healthy(start):
    job = start(*TWO_CPUS, *FAULTS, "matmul", "1000", env={"KMP_AFFINITY": "compact"})
    assert findings(ready(job).pid) == []


@pytest.mark.parametrize("flags", [[], ["--trainers", "2", "--spawn"]], ids=["alone", "ddp"])
def test_the_example_under_run_is_healthy(flags, start):
    command = [*TWO_CPUS, CPUENV, "run", "-q", *flags, "python", EXAMPLE, "--steps", "100000"]
    job = start(*command, env={"GLOO_SOCKET_IFNAME": "lo"})
    while "step 1:" not in job.stdout.readline():
        assert job.poll() is None
    assert findings(job.pid) == []


def test_a_command_is_run_and_its_late_children_are_seen():
    script = "echo hello; sleep 0.5; for n in 1 2 3 4 5 6; do"
    script += ' timeout 2 sh -c "while :; do :; done" & done; wait; exit 9'
    done = cpuenv("doctor", "--json", "--", *TWO_CPUS, "sh", "-c", script, status=1)
    report = json.loads(done.stdout)
    assert report["findings"][0]["code"] == "oversubscribed"
    assert (done.stderr, "status 9" in report["notes"][0]) == ("hello\n", True)


def test_the_report_shows_odd_names_as_text_and_no_secret(start):
    code = "import ctypes; ctypes.CDLL(None).prctl(15, b'a) \\xff\\x1b[2J\\n(');"
    code += " print('ready', flush=True)\nwhile 1: pass"
    env = {"TOKEN": "hunter2", "OMP_PASSWORD": "hunter2", "OMP_NUM_THREADS": "1"}
    job = ready(start(sys.executable, "-c", f"exec({code!r})", "KEY=hunter2", env=env))
    out = cpuenv("doctor", job.pid, "--seconds", "1", status=1).stdout
    assert all(
        words in out for words in ("Load per CPU", "Busy threads", "a) \\udcff\\x1b", "fix:")
    )
    assert "hunter2" not in out
    assert max(map(len, out.splitlines())) <= 80


def test_a_job_that_ends_meanwhile_gets_a_partial_report(start):
    done = cpuenv("doctor", "--seconds", "100", start("sleep", "4").pid)
    assert "partial" in done.stdout


def test_two_thousand_threads(start):
    out = cpuenv("doctor", ready(start(*FAULTS, "sleepers", "2000")).pid, status=1).stdout
    assert "2,001 threads" in out
    assert "1. serial" in out


@needs_root
@pytest.mark.parametrize(
    ("command", "status", "words"), [("doctor", 1, "another user"), ("pin", 1, "cannot pin")]
)
def test_another_users_process(command, status, words, start):
    pid = ready(start(*FAULTS, "serial")).pid
    code = f"""
        import os, sys, cpuenv.cli.main as cli, cpuenv.cli.doctor, cpuenv.cli.pin
        import cpuenv.cli.diagnosis
        import cpuenv.cli.progress, cpuenv.doctor.observe, cpuenv.doctor.checkup, locale
        import cpuenv.doctor.diagnose, cpuenv.doctor.pin, cpuenv.topology.gpus
        os.setuid(65534)
        sys.argv[1:] = ["{command}", "{pid}"]
        cli.main()
    """
    done = python(code, status=status)
    assert words in " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("4194305", "no process"),
        ("abc", "not a pid"),
        ("-- no-such-program", "not found"),
        ("-- true", "before it could be measured"),
        ("1 --seconds nan", "--seconds"),
        ("--data /no/such/folder", "--data"),
    ],
)
def test_when_it_cannot_look(words, cause):
    assert_refused(cpuenv("doctor", *words.split(), status=2), cause)


def test_the_machine_check(tmp_path):
    write(tmp_path, {f"{n % 3}/{n}": "x" * 99 for n in range(30)})
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    env = {"OMP_NUM_THREADS": "9999", "TOKEN": "hunter2"}
    out = cpuenv("doctor", "--json", "--data", tmp_path, env=env, status=1).stdout
    report = json.loads(out)
    assert report["findings"][0]["code"] == "stale-variable"
    assert (report["data"]["files"], report["data"]["size"]) == (30, 3000)
    assert report["matmul_gflops"]["1"] > 0
    assert "hunter2" not in out


def test_the_machine_check_without_torch(tmp_path):
    write(tmp_path, dict.fromkeys(["torch.py", "numpy.py"], "raise ImportError"))
    out = cpuenv("doctor", env={"PYTHONPATH": str(tmp_path)}).stdout
    assert all(
        words in out for words in ("instruction sets", "needs torch or numpy", "No findings")
    )


def test_a_large_folder_is_sampled(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "SAMPLE_FILES", 10)
    found = storage.measure_storage(str(write(tmp_path, dict.fromkeys(map(str, range(500)), "x"))))
    assert (found.files, found.size, found.size_is_exact, found.files_read) == (
        500,
        1000,
        False,
        10,
    )


@pytest.mark.parametrize(
    ("settings", "fixes"),
    [
        ({"OMP_NUM_THREADS": "4", "MKL_NUM_THREADS": "4", "OMP_PROC_BIND": "FALSE"}, []),
        ({"OMP_NUM_THREADS": "4", "MKL_NUM_THREADS": "1"}, ["unset MKL_NUM_THREADS"]),
        ({"OMP_NUM_THREADS": ""}, ["eval $(cpuenv export)"]),
        ({"OMP_PLACES": "cores"}, ["unset OMP_PLACES"]),
    ],
)
def test_variables(settings, fixes):
    assert [finding.fix for finding in variable_findings(settings, 8)] == fixes
