"""`cpuenv run [-q] COMMAND` does without click, and must not differ for it."""

import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import CPUENV, assert_refused, cpuenv, reports, run

from cpuenv.cli.main import plain_run
from cpuenv.cli.run import run as run_command
from cpuenv.launcher.commands import python_flags

WORDS = ["-q", "--quiet", "--", "-", "", "python", "-h", "--help", "--threads", "1", "-qq", "run"]


@given(st.lists(st.sampled_from(WORDS), max_size=5))
@example(["-q", "--", "python", "--", "-q"])
@example(["python", "--help"])
def test_a_plain_line_is_read_as_click_reads_it(words):
    if plain := plain_run(["run", *words], {}):
        command, is_quiet = plain
        defaults = run_command.make_context("run", []).params
        expected = defaults | {"command": tuple(command), "quiet": is_quiet}
        assert run_command.make_context("run", words).params == expected


def test_click_reads_each_variable_of_its_own():
    variables = [flag.envvar for flag in run_command.params if flag.envvar]
    assert variables
    assert not any(plain_run(["run", "true"], {name: "1"}) for name in variables)
    assert cpuenv("run", "true", env={"CPUENV_QUIET": "yes"}).stderr == ""


def test_a_bad_variable_is_refused_as_under_click():
    done = cpuenv("run", "true", env={"CPUENV_THREADS": "x"}, status=None)
    assert_refused(done, "CPUENV_THREADS")


@pytest.mark.parametrize("words", [["--"], ["-q", "--"], []])
def test_a_plain_run_imports_nothing_heavy(words):
    def imported(*arguments):
        lines = run(sys.executable, "-X", "importtime", *arguments).stderr.splitlines()
        return {line.rpartition("|")[2].strip() for line in lines}

    code = "from cpuenv.cli.main import main; main()"
    ours = imported("-c", code, "run", *words, sys.executable, "-uc", "") - imported("-c", "")
    assert "cpuenv.launcher.execute" in ours
    assert not ours & {"click", "typing", "re", "enum", "dataclasses"}


def test_the_job_is_the_same_either_way():
    [plain], [parsed] = reports(CPUENV, "run", "-q"), reports(CPUENV, "run", "-qq")
    for seen in plain, parsed:
        del seen["pid"]
        seen["env"].pop("_CPUENV_PLAN", None)  # which holds the pid too
    assert plain == parsed


@pytest.mark.parametrize(
    ("words", "letters"),
    [
        ("-u -IS train.py -E", "uIS"),
        ("-um pip -S", "u"),
        ("-cimport -S", ""),
        ("-W ignore -S", "S"),
        ("-uX importtime -E", "uE"),
        ("-Wignore::ImportWarning -B", "B"),
        ("--version -S", "S"),
    ],
)
def test_pythons_own_flags_are_told_from_their_values(words, letters):
    assert python_flags(words.split()) == letters


@pytest.mark.parametrize(
    ("name", "is_old"), [("python2.7", True), ("python3.6m", True), ("python3.10", False)]
)
def test_a_python_that_is_too_old_for_the_hook_is_named(name, is_old, tmp_path):
    (tmp_path / name).write_bytes(b"")
    (tmp_path / name).chmod(0o755)
    assert ("too old" in cpuenv("run", tmp_path / name).stderr) == is_old
