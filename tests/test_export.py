import os
import pty
import shlex
import subprocess
import sys

import pytest
from machines import server, write
from support import (
    CPUENV,
    MASK,
    REPORT,
    TORCHRUN,
    cpuenv,
    json_lines,
    needs,
    needs_two_cpus,
    python,
    run,
)

EVAL = {"fish": "eval ({})", "tcsh": "eval `{}`"}
FLAGS = {"fish": "--no-config", "tcsh": "-f", "zsh": "-f"}
SHELLS = [pytest.param(name, marks=needs(name)) for name in ("bash", "dash", "zsh", "fish", "tcsh")]
AWKWARD = "a  b\t* [x] 'q' \"d\" $(touch hit) `touch hit` ; ! \\n %s é\udcff"


def in_shell(shell, *lines, **options):
    form = EVAL.get(shell, "eval $({})")
    script = "\n".join(form.format(line) if line.startswith("cpuenv") else line for line in lines)
    return run(shell, *FLAGS.get(shell, "").split(), "-c", script, **options)


def variables(done):
    entries = (entry.partition("=")[::2] for entry in done.stdout.split("\0"))
    return {name: value for name, value in entries if name != "_"}


@pytest.fixture
def sysroot(tmp_path):
    return write(tmp_path / "machine", server(2, 8, 2))


@pytest.mark.parametrize("shell", SHELLS)
def test_eval_sets_the_variables(shell, sysroot):
    stale = {"OMP_NUM_THREADS": "4,3,2", "MKL_NUM_THREADS": "", "OMP_PLACES": "cores"}
    done = in_shell(shell, f"cpuenv export 4 --sysroot {sysroot}", "env -0", env=stale)
    env = variables(done)
    assert env["OMP_NUM_THREADS"] == env["MKL_NUM_THREADS"] == "8"
    assert env["KMP_AFFINITY"] == "granularity=fine,compact,1,0"
    assert "OMP_PLACES" not in env
    assert "OMP_NUM_THREADS=4,3,2" in done.stderr
    assert "OMP_PLACES" in done.stderr


@pytest.mark.parametrize("shell", SHELLS)
def test_unset_restores_what_was_there_before_any_export(shell, tmp_path):
    odd = AWKWARD if shell == "tcsh" else f"-{AWKWARD}\n\n"
    options = {
        "env": {"OMP_NUM_THREADS": odd, "OMP_PLACES": "{0:4}", "MKL_NUM_THREADS": ""},
        "cwd": tmp_path,
    }
    lines = "cpuenv export 4", "cpuenv export 1", "cpuenv export --unset", "env -0"
    assert variables(in_shell(shell, *lines, **options)) == variables(
        in_shell(shell, "cpuenv export --unset", "env -0", **options)
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    "words", ["export 0", "export 4 --bogus", "exprot 4", "export --sysroot /nope"]
)
def test_an_error_fails_the_eval(shell, words):
    assert in_shell(shell, f"cpuenv {words}", status=1).stderr.startswith("cpuenv: error")


@pytest.mark.parametrize("shell", SHELLS)
def test_success_passes_the_eval(shell):
    assert in_shell(shell, "false", "cpuenv export 4 -q").stderr == ""


def test_a_terminal_is_told_to_use_eval():
    ours, theirs = pty.openpty()
    done = subprocess.run([CPUENV, "export", "4"], stdout=theirs, stderr=subprocess.PIPE, text=True)
    os.close(ours)
    os.close(theirs)
    assert "nothing has changed" in done.stderr
    assert "eval $(cpuenv export 4)" in done.stderr


def test_later_commands_inherit_the_trainers():
    code = shlex.join([sys.executable, "-c", "import cpuenv; print(cpuenv.apply().trainers)"])
    done = in_shell(
        "bash", "cpuenv export 4", code, f"{CPUENV} run -- {code}", f"CPUENV_TRAINERS=3 {code}"
    )
    assert done.stdout.split() == ["4", "4", "3"]


def test_numexpr_survives_128_threads(tmp_path):
    code = cpuenv("export", "--sysroot", write(tmp_path, server(2, 64, 1))).stdout
    done = python(
        "import numexpr; print(numexpr.nthreads)", under=["sh", "-c", f'{code} exec "$@"', "-"]
    )
    assert (done.stdout, done.stderr) == ("64\n", "")


def test_export_counts_cpu0():
    assert f"OMP_NUM_THREADS='{len(MASK)}'" in cpuenv("export", "--cpu0", "avoid").stdout


TORCH = "import torch; print(torch.get_num_threads())"
POOL = """
import multiprocessing, os
def count(_): return os.environ["MKL_NUM_THREADS"]
with multiprocessing.get_context("fork").Pool({0}) as pool: print(*set(pool.map(count, range({0}))))
"""


def exported(words, *command, **options):
    code = cpuenv("export", *words).stdout
    return run("sh", "-c", f'{code} exec "$@"', "-", *command, **options)


@needs_two_cpus
@pytest.mark.parametrize(
    "before",
    [
        ["env", "OMP_NUM_THREADS=1", sys.executable],
        ["taskset", "-c", MASK[0], sys.executable],
        [*TORCHRUN, "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"],
    ],
    ids=["own count", "taskset", "torchrun"],
)
def test_what_comes_after_an_export_wins(before, tmp_path):
    (tmp_path / "job.py").write_text(TORCH)
    done = exported(["--cpus", f"{MASK[0]},{MASK[1]}"], *before, tmp_path / "job.py")
    assert set(done.stdout.replace("\n", "")) == {"1"}


@needs_two_cpus
def test_after_an_export_nothing_is_pinned_and_nothing_is_divided_twice():
    child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {REPORT!r}])"
    rank = {"LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "4"}
    for words, threads in (["4", "--threads", "2"], "2"), (["--cpus", MASK[0]], "1"):
        [seen] = json_lines(exported(words, sys.executable, "-c", child, env=rank).stdout)
        assert (seen["cpus"], seen["env"]["MKL_NUM_THREADS"]) == (MASK, threads)
        assert not {"GLIBC_TUNABLES", "LD_PRELOAD"} & seen["env"].keys()


@pytest.mark.parametrize(("workers", "threads"), [(1, "4"), (4, "4"), (8, "2")])
def test_a_pools_workers_are_the_exported_trainers(workers, threads):
    done = exported(["4", "--threads", "4"], sys.executable, "-c", POOL.format(workers))
    assert done.stdout.split() == [threads]


@needs_two_cpus
def test_unset_undoes_all_in_a_shell_where_the_hook_changes_counts():
    lines = "cpuenv export", "export OMP_NUM_THREADS=1", "cpuenv export --unset", "env -0"
    options = {"env": {"MKL_NUM_THREADS": "1"}}
    before = variables(in_shell("bash", "true", "env -0", **options))
    assert variables(in_shell("bash", *lines, **options)) == before
