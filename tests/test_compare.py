"""cpuenv compare. The planted differences are large, so that load cannot hide them."""

import json
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support import CPUENV, assert_refused, cpuenv, is_running, run, wait_until

from cpuenv.cli.comparison_table import verdict
from cpuenv.job.setup import resolve
from cpuenv.tune.comparison import Comparison, Side, changed_words
from cpuenv.tune.search import Trial

WITH = '[ -n "$OMP_NUM_THREADS" ]'
STEPS = """
import os, time, cpuenv
cpuenv.apply()
for _ in cpuenv.watch(iter(int, 1)): time.sleep(0.01 if "OMP_NUM_THREADS" in os.environ else 0.1)
"""


def compare(script, *flags, **options):
    return json.loads(cpuenv("compare", "--json", *flags, "sh", "-c", script, **options).stdout)


def test_a_planted_gain_with_the_same_result_beside_a_timing():
    found = compare(f"{WITH} || sleep 2; echo loss 0.5 after $$ ms")
    assert found["speedup"] > found["interval"][0] > 1
    assert (found["score"], found["same_output"], found["version"]) == ("wall time", True, 1)
    assert found["runs"] >= 8
    assert found["peak_bytes"]["without"] > 0


def test_a_planted_loss_and_a_changed_result():
    script = f"if {WITH}; then sleep 0.5; echo 'a|b'; else echo 0.91; fi"
    done = cpuenv("compare", "sh", "-c", script, status=1)
    assert done.stderr.startswith("cpuenv: this runs the command several times")
    table, sentence = done.stdout.split("\n\n")
    assert {line.count("|") for line in table.splitlines()} == {3}
    assert "differs: `a b` for `0.91`" in table
    assert "hurts" in sentence
    assert "--" in sentence


def test_a_long_job_is_scored_by_its_steps_and_its_own_apply_is_off_without_cpuenv():
    done = cpuenv("compare", "--json", "--budget", "16", sys.executable, "-c", STEPS)
    found = json.loads(done.stdout)
    assert (found["score"], found["same_output"]) == ("step rate", None)
    assert found["speedup"] > 2


def test_a_long_job_is_scored_by_its_metric():
    script = f"while sleep 0.05; do {WITH} && echo took 2 || echo took 6; done"
    found = compare(script, "--budget", "10", "--metric", r"took (\d)", "--minimize")
    assert (found["score"], found["speedup"]) == ("metric", pytest.approx(3))


def test_without_is_the_users_own_environment(tmp_path):
    job = "echo $OMP_NUM_THREADS-$MKL_NUM_THREADS >> seen"
    script = f"eval $(cpuenv export); cpuenv compare --threads 3 sh -c '{job}'"
    run("sh", "-c", script, env={"OMP_NUM_THREADS": "7"}, cwd=tmp_path, status=None)
    assert set((tmp_path / "seen").read_text().split()) == {"7-", "3-3"}


@pytest.mark.parametrize(
    ("script", "flags", "said"),
    [
        ("echo oops; exit 3", [], "without cpuenv, the command ended with status 3"),
        (f"! {WITH}", [], "with cpuenv, the command ended with status 1"),
        ("mkdir ../$(basename $PWD)-once", [], "it may not be repeatable"),
        ("sleep 600 & echo $! > pid; wait", ["--budget", "2"], "--budget 2 is too small"),
    ],
)
def test_a_failure_is_named_and_leaves_no_process(script, flags, said, tmp_path):
    done = cpuenv("compare", *flags, "sh", "-c", script, status=2, cwd=tmp_path)
    assert said in done.stderr
    assert not done.stdout
    assert not [path for path in tmp_path.iterdir() if is_running(path.read_text().strip())]


def test_ctrl_c_leaves_no_process(start, tmp_path):
    script = "sleep 600 & echo $! > new; mv new pid; wait"
    job = start(CPUENV, "compare", "sh", "-c", script, cwd=tmp_path, stderr=subprocess.PIPE)
    wait_until((tmp_path / "pid").exists)
    os.killpg(job.pid, signal.SIGINT)
    assert "interrupted" in job.communicate(timeout=60)[1]
    wait_until(lambda: not is_running((tmp_path / "pid").read_text().strip()))


@pytest.mark.parametrize(
    ("words", "named"),
    [([], "no command"), (["--minimize", "true"], "--metric"), (["nope"], "nope")],
)
def test_bad_usage(words, named):
    assert_refused(cpuenv("compare", *words, status=2), named)


@pytest.mark.parametrize(
    ("bare", "ours", "changes"),
    [
        (["loss 1 in 3s", "loss 1 in 4s"], ["loss 1 in 9s"], []),
        (["loss 1 in 3s", "loss 1 in 4s"], ["loss 2 in 3s"], [("1", "2")]),
        (["a", "a"], ["a\nb"], [("", "b")]),
        (["a . .\nb", "a .\nb"], ["a . . .\r\nb"], []),
        (["1", "2"], ["1"], None),
        (["1"], ["1"], None),
    ],
)
def test_only_words_that_agree_without_cpuenv_are_compared(bare, ours, changes):
    assert changed_words(bare, ours) == changes


def test_tune_has_a_row_for_it():
    script = f"{WITH} && echo rate 4 || echo rate 2"
    table = cpuenv("tune", "--metric", r"rate (\d)", "sh", "-c", script).stdout
    assert [line.split()[1] for line in table.splitlines() if "without cpuenv" in line] == ["0.50x"]


def test_memory_that_forks_share_counts_once():
    code = "import os, time; x = b'x' * (200 << 20); os.fork(); os.fork(); time.sleep(1)"
    done = cpuenv("compare", "--json", "--budget", "10", sys.executable, "-c", code, status=None)
    assert all(150 << 20 < n < 300 << 20 for n in json.loads(done.stdout)["peak_bytes"].values())


def test_each_run_reads_the_file_on_stdin_and_a_pipe_gets_a_warning(tmp_path):
    (tmp_path / "in").write_text("skipped\nwanted\n")
    compare = "cpuenv compare --budget 3 sh -c 'cat >> seen'"
    done = run("sh", "-c", f"(read x; {compare} >&2; cat) < in", cwd=tmp_path)
    seen = (tmp_path / "seen").read_text().split()
    assert (set(seen), len(seen) > 1, done.stdout) == ({"wanted"}, True, "wanted\n")
    assert "use < FILE" in run("sh", "-c", f"cat in | {compare}", cwd=tmp_path, status=None).stderr


@pytest.mark.parametrize(
    ("basis", "megabytes", "output", "words"),
    [
        ("wall time", 250, "1", "Keep it: a whole run is 2.00 times as fast"),
        ("step rate", 250, "1", "Keep it: the step rate, which leaves out the start"),
        ("wall time", 580, "1", "; but it takes 337 MB more memory."),
        ("wall time", 250, "2", "; but its output differs, as it can with --num-workers auto"),
    ],
)
def test_the_verdict_says_what_was_measured_and_what_it_costs(basis, megabytes, output, words):
    def side(score, megabytes, output):
        trials = [Trial(1, score, peak_bytes=megabytes * 10**6, stdout=output)] * 4
        return Side("", None, trials=trials, scores=[score] * 4)

    sides = side(1, 243, "1"), side(2, megabytes, output)
    comparison = Comparison(*sides, SimpleNamespace(basis=basis))
    assert words in verdict(comparison, resolve({"num_workers": "auto"}))
