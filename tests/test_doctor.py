import json
import os
import sys

import pytest
from emulated import JOBS, RUNTIMES, boot, in_cgroup, needs_emulator
from machines import write
from recordings import JOBS as RECORDED_JOBS
from recordings import recorded
from support import MASK, assert_refused, cpuenv, json_lines, needs_two_cpus, python

from cpuenv.doctor import storage
from cpuenv.doctor.checkup import variable_findings
from cpuenv.doctor.diagnose import diagnose
from cpuenv.doctor.observe import observe_pid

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


@pytest.mark.parametrize(("job", "processes"), [("crowd", 4), ("spinners 6", 6)])
def test_a_crowd_is_oversubscribed_and_was_given_no_count(job, processes, start):
    pid = ready(start(*TWO_CPUS, *FAULTS, *job.split()), processes).pid
    assert findings(pid, "--seconds", "2")[:2] == ["oversubscribed", "not-applied"]


@pytest.mark.skipif(not os.path.exists(RUNTIMES["llvm"]), reason="needs libomp5")
def test_two_runtimes(start):
    assert "two-runtimes" in findings(ready(start(*FAULTS, "two_runtimes")).pid, "--seconds", "1")


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("stacked", "stacked"),
        ("serial", "serial"),
        ("loader", "loader-bound"),
        ("reading", "io-stall"),
        ("checkpoints", "io-stall"),
        ("faults", "page-faults"),
    ],
)
def test_a_recorded_fault_comes_first(name, code):
    assert diagnose(recorded(name))[0].code == code


@pytest.mark.parametrize("name", ["matmul", "example", "ddp"])
def test_a_recorded_healthy_job_has_no_finding(name):
    assert diagnose(recorded(name)) == []


@pytest.mark.parametrize(
    ("name", "holds"),
    [
        ("stacked", lambda seen: [t.mask for t in seen.busy] == [(MASK[-1],)] * 2),
        ("serial", lambda seen: len(seen.busy) == 1 and seen.busy[0].demand > 0.6),
        ("loader", lambda seen: [p.name for p in seen.working] == ["pt_data_worker"]),
        ("reading", lambda seen: seen.threads[0].read >= 32 << 20),
        ("checkpoints", lambda seen: seen.threads[0].written >= 8 << 20),
        ("faults", lambda seen: seen.threads[0].faults > 100 and seen.threads[0].in_kernel),
    ],
)
def test_the_sampler_sees_what_load_cannot_change(name, holds, start, tmp_path):
    seen, _ = observe_pid(ready(start(*RECORDED_JOBS[name], cwd=tmp_path)).pid, 2)
    assert holds(seen), seen.threads


@pytest.mark.slow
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


def test_a_command_is_run_and_its_late_children_are_seen():
    script = "echo hello; sleep 0.5; for n in 1 2 3 4 5 6; do"
    script += ' timeout 2 sh -c "while :; do :; done" & done; wait; exit 9'
    done = cpuenv("doctor", "--json", "--", *TWO_CPUS, "sh", "-c", script, status=1)
    report = json.loads(done.stdout)
    assert report["findings"][0]["code"] == "oversubscribed"
    assert (done.stderr, "status 9" in report["notes"][0]) == ("hello\n", True)


def test_the_report_shows_odd_names_as_text_and_no_secret(start):
    code = "import ctypes; ctypes.CDLL(None).prctl(15, b'a) \\xff\\x1b[2J\\n(');"
    code += " import os; os.fork(); os.fork(); print('ready', flush=True)\nwhile 1: pass"
    env = {"TOKEN": "hunter2", "OMP_PASSWORD": "hunter2", "OMP_NUM_THREADS": "1"}
    job = ready(
        start(*TWO_CPUS, sys.executable, "-c", f"exec({code!r})", "KEY=hunter2", env=env), 4
    )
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
    seen, _ = observe_pid(ready(start(*FAULTS, "sleepers", "2000")).pid, 3)
    assert (len(seen.threads), len(seen.busy)) == (2001, 1)


@needs_root
@pytest.mark.parametrize(
    ("command", "status", "words"), [("doctor", 1, "another user"), ("pin", 1, "cannot pin")]
)
def test_another_users_process(command, status, words, start):
    pid = ready(start(*TWO_CPUS, *FAULTS, "spinners", "6"), 6).pid
    code = f"""
        import os, sys, cpuenv.cli.main as cli, cpuenv.cli.doctor, cpuenv.cli.pin
        import cpuenv.cli.diagnosis, cpuenv.cli.group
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
