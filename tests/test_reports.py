"""What the commands say, as a new user reads it."""

import sys

from support import CPUENV, MASK, TRAIN, cpuenv, needs_two_cpus, python

from cpuenv.doctor.fixes import one_fix_for_all
from cpuenv.doctor.samples import Finding, Process, Window


@needs_two_cpus
def test_check_lists_each_cpu_of_several_children_once():
    code = "import multiprocessing as m; p = m.Pool(3); p.map(abs, range(9)); p.close(); p.join()"
    shown = cpuenv("check", "--cpus", f"{MASK[0]},{MASK[1]}", sys.executable, "-c", code).stdout
    trainer, workers = (line[25:].split()[0] for line in shown.splitlines()[2:4])
    assert workers == trainer


def test_check_gives_a_bare_jobs_figures_and_no_verdict():
    shown = cpuenv("check", sys.executable, *TRAIN, env={"CPUENV_OFF": "1"}).stdout
    [row] = (line.split() for line in shown.splitlines() if line.startswith("trainer"))
    assert float(row[3]) > 0
    assert "The plan" not in shown


def test_doctor_merges_its_fixes_and_the_worst_wins():
    job = Process(7, command=("python", "a b.py"), options={"bind": "off"})
    flags = "--threads 2 --bind off", "--threads 3 --malloc tcmalloc --bind off", "--cpu0 avoid"
    findings = [Finding("code", "", f"cpuenv run {each} -- python 'a b.py'") for each in flags]
    window = Window(1, [], {7: job}, {})
    merged = "cpuenv run --threads 2 --cpu0 avoid --bind off --malloc tcmalloc -- python 'a b.py'"
    assert one_fix_for_all(findings, window) == merged
    assert one_fix_for_all(findings[:1], window) == ""


def test_a_notebook_shows_the_summary_for_apply():
    shown = python("import cpuenv; print(repr(cpuenv.apply(threads=1)))").stdout
    assert shown.startswith("cpuenv: 1 thread on CPU")
    assert len(shown) < 250


@needs_two_cpus
def test_only_show_explains_that_cpu0_is_kept():
    two = ["taskset", "-c", "0,1", CPUENV]
    assert "CPU0 is kept" not in python("", under=[*two, "run"]).stderr
    assert (
        "CPU0 is kept" in python("import cpuenv; print(cpuenv.plan().notes)", under=two[:3]).stdout
    )


def test_a_run_with_nothing_surprising_prints_one_line():
    assert len(cpuenv("run", "true").stderr.splitlines()) == 1
    assert "allocator:" in cpuenv("show").stdout
