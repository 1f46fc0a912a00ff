import os
import pty
import shlex
import subprocess
import sys

import pytest
from machines import server, write
from support import CPUENV, MASK, cpuenv, needs, python, run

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
