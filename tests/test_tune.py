import json
import signal
import subprocess
import sys

import pytest
from support import (
    CPUENV,
    MASK,
    assert_refused,
    cpuenv,
    is_running,
    needs_two_cpus,
    python,
    wait_until,
)

pytestmark = needs_two_cpus
TWO = ["--cpus", f"{MASK[0]},{MASK[1]}", "--cpu0", "use"]
ONLY_COUNTS = [*TWO, "--malloc", "system", "--wait", "auto", "--bind", "off", "--loaders", "0"]
RATE = ["--metric", r"rate (\S+)"]


def tuned(*arguments, **options):
    return json.loads(cpuenv("tune", "--json", *arguments, **options).stdout)


def test_it_finds_the_planted_plan_and_stores_nothing(tmp_path):
    script = (
        'n=$((4 / OMP_NUM_THREADS)); [ "$OMP_WAIT_POLICY" = PASSIVE ] && n=$((n * 2)); echo rate $n'
    )
    env = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    done = cpuenv("tune", *TWO, *RATE, "sh", "-c", script, cwd=tmp_path, env=env)
    assert "side effects" in done.stderr.splitlines()[0]
    assert "--threads 1 --wait sleep is 4.00 times as fast" in done.stdout
    assert "cpuenv run --threads 1 --cpus" in done.stdout
    assert "threads=1, wait='sleep')" in done.stdout
    assert not list(tmp_path.iterdir())


def test_minimize_and_no_winner():
    command = "sh", "-c", "echo rate $OMP_NUM_THREADS"
    assert tuned(*ONLY_COUNTS, *RATE, "--minimize", *command)["flags"][:2] == ["--threads", "1"]
    result = tuned(*ONLY_COUNTS, *RATE, *command)
    assert (result["version"], result["flags"], result["speedup"]) == (1, [], 1.0)


def test_wall_time_is_the_score_without_a_metric():
    result = tuned(*ONLY_COUNTS, "sh", "-c", "sleep 0.$((OMP_NUM_THREADS * 4 - 3))")
    assert (result["score"], result["flags"][:2]) == ("wall time", ["--threads", "1"])


def test_spawn_adds_up_the_trainers():
    result = tuned(*ONLY_COUNTS, "--threads", "1", "--spawn", *RATE, "sh", "-c", "echo rate 5")
    assert (result["flags"][:2], result["flags"][-1]) == (["--trainers", "2"], "--spawn")
    assert result["speedup"] == pytest.approx(2)


@pytest.mark.parametrize(
    ("flags", "loop", "score"),
    [
        (RATE, "for _ in count(): print('rate 7')", "metric"),
        ([], "for _ in cpuenv.watch(count()): pass", "step rate"),
        ([], "while [*cpuenv.watch(kept := itertools.islice(count(), 3))]: pass", "step rate"),
    ],
)
def test_an_endless_job_is_stopped_once_it_has_a_score(flags, loop, score):
    code = "import cpuenv, itertools, time\n"
    code += f"def count(): return map(time.sleep, itertools.repeat(0.05))\n{loop}"
    result = tuned(
        *ONLY_COUNTS, "--threads", "1", "--budget", "100", *flags, sys.executable, "-c", code
    )
    assert result["score"] == score
    assert all(trial["score"] and trial["peak_bytes"] for trial in result["trials"])


@pytest.mark.parametrize(
    ("misdeed", "reported"),
    [("echo rate 99; exit 3", "status 3"), ("exit", "no metric"), ("sleep 500", "hung")],
)
def test_a_bad_trial_is_reported_and_never_wins(misdeed, reported):
    out = cpuenv(
        "tune",
        *ONLY_COUNTS,
        *RATE,
        "sh",
        "-c",
        f"[ $OMP_NUM_THREADS = 1 ] && {{ {misdeed}; }}; echo rate 1",
    ).stdout
    assert reported in out
    assert "Keep the default" in out


def test_a_failing_default_stops_with_its_output():
    err = cpuenv("tune", "sh", "-c", "echo no such data >&2; exit 4", status=1).stderr
    assert ("no such data" in err, "status 4" in err, "trial 2" in err) == (True, True, False)
    assert "within the budget" in cpuenv("tune", "--budget", "1", "sleep", "500", status=1).stderr


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupt_prints_what_is_known_and_leaves_no_process(name, start, tmp_path):
    script = (
        "[ -e ran ] && { setsid sleep 500 & echo $$ $! >pids; trap '' TERM; sleep 500; }; touch ran"
    )
    tuner = start(CPUENV, "tune", "sh", "-c", script, cwd=tmp_path, stderr=subprocess.DEVNULL)
    pids = wait_until(
        lambda: (tmp_path / "pids").exists() and (tmp_path / "pids").read_text().split()
    )
    tuner.send_signal(signal.Signals[name])
    assert ("default" in tuner.stdout.read(), tuner.wait()) == (True, 130)
    assert not any(map(is_running, pids))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "no command"),
        ("--metric ( true", "regular expression"),
        ("--minimize true", "--metric"),
        ("--budget 0 true", "--budget"),
    ],
)
def test_bad_usage(words, cause):
    assert_refused(cpuenv("tune", *words.split(), status=2), cause)


@pytest.mark.parametrize("best", [1, 2])
def test_watch_settles_across_epochs_and_keeps_every_batch(best):
    code = f"""
        import time, torch, cpuenv
        now, seen = [0.0], []
        time.perf_counter = lambda: now[0]
        for epoch in range(4):
            for batch in cpuenv.watch(range(25), tune=True):
                seen.append(batch)
                now[0] += 0.1 if torch.get_num_threads() == {best} else 0.2
        assert (seen, torch.get_num_threads()) == (list(range(25)) * 4, {best})
    """
    assert python(code, under=[CPUENV, "run", *TWO]).stderr.count(f"settled on {best} thread") == 1


def test_watch_tunes_under_ddp_with_loaders_of_unequal_length():
    code = """
        import torch, cpuenv
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
        with model.join():
            for _ in cpuenv.watch(range(30 + 50 * torch.distributed.get_rank()), tune=True):
                model(torch.ones(8)).sum().backward()
        torch.distributed.destroy_process_group()
    """
    under = [CPUENV, "run", "-q", "--trainers", "2", "--threads", "2", "--spawn"]
    err = python(code, under=under, env={"GLOO_SOCKET_IFNAME": "lo"}).stderr
    assert "(rank 1): settled on" in err
    assert "(rank 0): too few steps" in err
