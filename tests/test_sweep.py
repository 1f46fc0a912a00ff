"""cpuenv sweep, with real shells. Its GPUs and its memory limit are in test_manycore.py too."""

import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import time

import pytest
from machines import server, with_gpus, write
from support import (
    CPUENV,
    MASK,
    PROJECT,
    assert_refused,
    cpuenv,
    is_running,
    json_lines,
    needs_two_cpus,
    python,
    run,
    wait_until,
)

from cpuenv.policy.notes import Notes
from cpuenv.sweep.commands import MOST_COMMANDS, parse_commands
from cpuenv.sweep.devices import find_devices, variables_for
from cpuenv.sweep.memory import MemoryGate
from cpuenv.topology.detect import open_root, read_machine

pytestmark = [needs_two_cpus, pytest.mark.usefixtures("no_other_claims")]
SWEEP = ["sweep", "--cpus", f"{MASK[0]},{MASK[1]}", "--logs", "logs"]
GB = 1 << 30


def sweep(folder, lines, *flags, **options):
    done = cpuenv(*SWEEP, "--json", *flags, input="\n".join(lines), cwd=folder, **options)
    return json.loads(done.stdout)["jobs"]


def test_each_command_has_its_own_cpus_and_log_and_a_failure_stops_no_other(tmp_path):
    meet = "touch {}; until [ -e {} ]; do sleep 0.02; done; cat; echo $OMP_NUM_THREADS"
    lines = ["# a comment", meet.format("a", "b"), "", meet.format("b", "a"), "exit 3", "true"]
    jobs = sweep(tmp_path, lines, status=1)
    assert [(job["line"], job["status"]) for job in jobs] == [(2, 0), (4, 0), (5, 3), (6, 0)]
    assert sorted(job["cpus"] for job in jobs[:2]) == [[cpu] for cpu in MASK[:2]]
    assert [(tmp_path / job["log"]).read_text() for job in jobs] == ["1\n", "1\n", "", ""]
    assert " ".join(jobs[0]) == "line command status seconds cpus gpus peak_bytes log"


def test_the_table_shows_failures_as_text_and_a_command_that_retries_them(tmp_path):
    lines = "echo once >> count\nprintf 'bad\\a\\n'; test -e mended # \x1b[2J $(touch no)\n"
    done = cpuenv(*SWEEP, input=lines, cwd=tmp_path, status=1)
    assert "  bad\\x07\n" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    assert len(done.stderr.splitlines()) == 3
    (tmp_path / "mended").touch()
    again = run("sh", "-c", done.stdout.splitlines()[-1], cwd=tmp_path)
    assert "1 of 2 have already succeeded" in again.stderr
    assert (tmp_path / "count").read_text() == "once\n"
    assert {"0002.log", "0002.2.log"} <= set(os.listdir(tmp_path / "logs"))


def test_a_job_is_known_by_its_text_its_occurrence_and_its_folder(tmp_path):
    same = "echo x >> count"
    sweep(tmp_path, [same, same])
    sweep(tmp_path, ["true", same, same, same])
    assert (tmp_path / "count").read_text() == "x\n" * 3
    (other := tmp_path / "other").mkdir()
    sweep(other, [same], "--logs", "../logs")
    assert (other / "count").read_text() == "x\n"


def test_a_seeded_command_gives_the_same_bits_in_any_slot_and_in_a_rerun(tmp_path):
    code = "import numpy as n, os; x = n.random.default_rng(0).random(10**6)"
    code += "; print((x @ x).hex(), os.environ['OMP_NUM_THREADS'])"
    line = shlex.join([sys.executable, "-c", code])
    jobs = sweep(tmp_path, [line] * 3) + sweep(tmp_path, [f"{line} again"], "--trainers", 1)
    assert {len(job["cpus"]) for job in jobs} == {1, 2}
    assert len({(tmp_path / job["log"]).read_text() for job in jobs}) == 1


@pytest.mark.parametrize("seed", range(9))
def test_after_a_signal_nothing_is_left_and_a_rerun_does_the_rest(seed, start, tmp_path):
    number = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)[seed % 3]
    # Each exits with 0 at a signal, as Lightning does, and has a child that would live on.
    line = "trap 'exit 0' INT TERM; echo $$ >> pids; sleep 500 & echo $! >> pids; sleep 0.03"
    lines = [f"{line} && echo {n} >> finished" for n in range(20)]
    (tmp_path / "jobs").write_text("\n".join(lines))
    job = start(CPUENV, *SWEEP, "-q", "jobs", cwd=tmp_path)
    wait_until((tmp_path / "pids").exists)
    time.sleep(random.Random(seed).random() * 0.3)
    (os.killpg if number == signal.SIGINT or seed > 5 else os.kill)(job.pid, number)
    job.wait(60)
    wait_until(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())))
    record = map(json.loads, (tmp_path / "logs/record.jsonl").read_text().splitlines()[1:])
    held = {lines.index(each["command"]) for each in record if each["status"] == 0}
    (finished := tmp_path / "finished").touch()
    assert held <= set(map(int, finished.read_text().split()))
    finished.write_text("")
    sweep(tmp_path, lines)
    assert sorted(map(int, finished.read_text().split())) == sorted(set(range(20)) - held)
    assert not any(map(is_running, (tmp_path / "pids").read_text().split()))


def test_a_command_that_a_signal_ends_while_the_next_one_starts_has_not_succeeded(tmp_path):
    code = """
        import os, signal, time
        from cpuenv.launcher.batch import BatchSupervisor

        def block_and_terminate(*arguments):
            signal.pthread_sigmask = block
            before = block(*arguments)
            os.killpg(0, signal.SIGTERM)
            os.waitid(os.P_PID, *batch.running, os.WEXITED | os.WNOWAIT)
            return before

        os.setpgid(0, 0)
        script = "trap 'exit 0' TERM; touch up; while :; do sleep 0.02; done"
        with BatchSupervisor(grace=60) as batch:
            batch.add(1, lambda: os.execlp("sh", "sh", "-c", script))
            while not os.path.exists("up"):
                time.sleep(0.02)
            block, signal.pthread_sigmask = signal.pthread_sigmask, block_and_terminate
            batch.add(2, lambda: os._exit(0))
            batch.wait()
        print([each.status for each in batch.exits if each.line == 1])
    """
    assert python(code, cwd=tmp_path).stdout == "[143]\n"


def test_a_command_that_will_not_end_is_killed_after_the_grace_time(start, tmp_path):
    (tmp_path / "jobs").write_text("trap '' TERM; touch up; sleep 500\n")
    job = start(CPUENV, *SWEEP, "--json", "--grace", 0.2, "jobs", cwd=tmp_path)
    wait_until((tmp_path / "up").exists)
    assert_refused(cpuenv(*SWEEP, "jobs", cwd=tmp_path, status=2), "in use")
    job.terminate()
    assert (json.loads(job.stdout.read())["jobs"][0]["status"], job.wait(60)) == (137, 1)


def test_a_sweep_takes_its_turn_behind_a_waiting_claim(start, tmp_path):
    (tmp_path / "jobs").write_text("".join(f"touch {n}; sleep 0.1\n" for n in range(2000)))
    start(CPUENV, *SWEEP, "-q", "jobs", cwd=tmp_path)
    wait_until((tmp_path / "0").exists)
    cpuenv("run", "--claim", *SWEEP[1:3], "true")
    assert not (tmp_path / "1999").exists()


def test_a_sweep_inside_a_claim_and_a_claim_inside_a_sweep(tmp_path):
    inner = "cpuenv run --claim true"
    run(CPUENV, "run", "--claim", CPUENV, "sweep", input=f"{inner}\n{inner}; true", cwd=tmp_path)


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")
@pytest.mark.skipif(not os.path.isdir("/proc/driver"), reason="needs /proc/driver")
def test_two_sweeps_take_turns_at_a_stand_in_gpu(tmp_path):
    write(
        tmp_path, with_gpus([0], {"jobs": "mkdir gpu$CUDA_VISIBLE_DEVICES; sleep 0.2; rmdir gpu0"})
    )
    sweeps = (f"cat jobs jobs | cpuenv sweep --json --cpus {cpu} &" for cpu in MASK[:2])
    script = f"mount --bind proc/driver /proc/driver && {{ {' '.join(sweeps)} wait; }}"
    reports = json_lines(run("unshare", "--mount", "sh", "-c", script, cwd=tmp_path).stdout)
    jobs = [job for report in reports for job in report["jobs"]]
    seen = [(job["status"], job["gpus"], (tmp_path / job["log"]).read_text()) for job in jobs]
    assert seen == [(0, ["0"], "")] * 4


def test_a_full_disk_never_damages_the_record(tmp_path):
    lines = [f"echo {n} >> count" for n in range(20)]
    limit = "import os, resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    limited = [sys.executable, "-c", f"{limit}; os.execv(sys.argv[1], sys.argv[1:])", CPUENV]
    done = run(*limited, *SWEEP, input="\n".join(lines), cwd=tmp_path, status=1)
    assert "cannot write the record" in done.stderr
    held = (tmp_path / "logs/record.jsonl").read_text().count("\n") - 1
    (tmp_path / "count").unlink()
    assert [job["status"] for job in sweep(tmp_path, lines)] == [0] * 20
    assert len((tmp_path / "count").read_text().split()) == 20 - held < 20


def test_a_record_of_version_1_is_read(tmp_path):
    (tmp_path / "logs").mkdir()
    shutil.copy(PROJECT / "tests/data/sweep-v1.jsonl", tmp_path / "logs/record.jsonl")
    flags = "--logs", tmp_path / "logs"
    old, new = sweep("/", ["exit 9", "echo $OMP_NUM_THREADS"], *flags)
    assert (old["status"], old["seconds"], old["gpus"]) == (0, 12.5, ["1"])
    assert (tmp_path / new["log"]).read_text() == "3\n"


def test_live_progress_in_a_terminal(tmp_path):
    ours, theirs = os.openpty()
    (tmp_path / "jobs").write_text("true\nsleep 1 # slow\n")
    command = ["setsid", "--ctty", "--wait", CPUENV, *SWEEP, "jobs"]
    streams = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.DEVNULL}
    subprocess.run(
        command, cwd=tmp_path, check=True, env={**os.environ, "TERM": "xterm"}, **streams
    )
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError):  # at its end
        while True:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert all(words in shown for words in (b"1 done, 0 failed, 1 running", b"left", b"# slow"))


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbfecho a b\r\n\r\necho \xc3\xa9\r\n",
        "echo a b\r\n#\r\necho é".encode("utf-16"),
        "  echo a b \r # c \\\recho é\t\r".encode(),
        "echo a \\ \nb\n\ufeffecho é".encode(),
    ],
)
def test_a_list_as_people_save_it(data):
    assert parse_commands(data, "jobs") == [(1, "echo a b", 0), (3, "echo é", 0)]


@pytest.mark.parametrize(
    ("data", "flags", "cause"),
    [
        (b"\n# nothing\n", [], "no command"),
        (b"touch ran\n\x7fELF\0", [], "binary"),
        (b"touch ran\n" * (MOST_COMMANDS + 1), [], "limit"),
        (b"touch ran " + b"x" * 200_000, [], "limit"),
        (b"touch ran", ["--logs", "jobs/x"], "cannot write"),
        (b"touch ran", ["--rank", "0"], "--rank"),
        (b"touch ran", ["--cpus", "9999"], "9999"),
    ],
    ids=range(7),
)
def test_bad_input_changes_nothing(data, flags, cause, tmp_path):
    (tmp_path / "jobs").write_bytes(data)
    assert_refused(cpuenv("sweep", *flags, "jobs", cwd=tmp_path, status=2), cause)
    assert os.listdir(tmp_path) == ["jobs"]


@pytest.mark.parametrize(("text", "cause"), [('{"version": 2}\n', "later"), ("[1]\n", "damaged")])
def test_a_record_that_cannot_be_read_is_left_alone(text, cause, tmp_path):
    (tmp_path / "logs").mkdir()
    (record := tmp_path / "logs/record.jsonl").write_text(text)
    assert_refused(cpuenv(*SWEEP, input="true", cwd=tmp_path, status=2), cause)
    assert record.read_text() == text


@pytest.mark.parametrize(
    ("environ", "models", "names", "are_located"),
    [
        ({}, (), "0 1 2 3", True),
        ({"CUDA_VISIBLE_DEVICES": "3, 1,-1,2"}, (), "3 1", True),
        ({"CUDA_VISIBLE_DEVICES": "GPU-2abc"}, (), "GPU-2abc", True),
        ({"CUDA_VISIBLE_DEVICES": ""}, (), "", True),
        ({"SLURM_JOB_GPUS": "2,3"}, (), "2 3", True),
        ({"CUDA_VISIBLE_DEVICES": "MIG-a,MIG-b"}, (), "MIG-a MIG-b", False),
        ({}, "abab", "0 1 2 3", False),
    ],
)
def test_only_the_allowed_gpus_are_handed_out(environ, models, names, are_located, tmp_path):
    files = with_gpus([0, 0, 1, 1], server(2, 8, 1), models)
    machine, notes = read_machine(open_root(write(tmp_path, files))), Notes()
    devices = find_devices(machine, environ, 0, notes)
    shown = [variables_for([each], machine, environ)["CUDA_VISIBLE_DEVICES"] for each in devices]
    assert shown == names.split()
    assert len({each.identity for each in devices}) == len(devices)
    assert all(each.gpu for each in devices) == are_located == (not notes.texts())


@pytest.mark.parametrize(
    ("sizes", "has_succeeded", "running", "free", "has_room"),
    [
        ([], False, [0] * 7, 70, True),
        ([], False, [0], 10, False),
        ([1] * 7, False, [1], 10, True),
        ([1] * 7, False, [1, 1], 10, False),
        ([1] * 12, False, [1, 1], 10, True),
        (range(1, 8), False, [7], 12, False),
        ([4], True, [4], 5, True),
        ([4], True, [1], 5, False),
    ],
)
def test_memory_starts_commands_in_stages(sizes, has_succeeded, running, free, has_room):
    """`sizes` are the largest command's, a second apart. All are in GiB."""
    gate = MemoryGate(0, has_succeeded, 0)
    for second, size in enumerate(sizes):
        gate.see(size * GB, second)
    assert gate.has_room([size * GB for size in running], free * GB) == has_room
