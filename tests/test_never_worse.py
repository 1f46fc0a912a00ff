"""Ordinary jobs, bare and under cpuenv. Every default has to pass this."""

import inspect
import runpy
import sys

import pytest
from emulated import JOBS
from support import CPUENV, MASK, needs, needs_two_cpus, run

ORDINARY = str(JOBS / "ordinary.py")
FUNCTIONS = [name for name, job in runpy.run_path(ORDINARY).items() if inspect.isfunction(job)]
NAMES = [name for name in FUNCTIONS if not name.startswith("_")]
WAYS = {
    "run": [CPUENV, "run", "-q"],
    "spawn": [CPUENV, "run", "-q", "--spawn"],
    "apply": ["env", "APPLY=1"],
}
# Runs the job, and writes the peak memory of its largest process, and that of its whole tree.
MEASURE = """
import os, sys, time
if not (pid := os.fork()):
    os.environ["STARTED"] = str(os.getpid())
    os.execvp(sys.argv[2], sys.argv[2:])
from cpuenv.system.tree import ProcessTree, proportional_bytes
tree, peak = ProcessTree(pid), 0
while not (ended := os.wait4(pid, os.WNOHANG))[0]:
    peak = max(peak, proportional_bytes(tree.refresh()))
    time.sleep(0.05)
open(sys.argv[1], "w").write(f"{ended[2].ru_maxrss >> 10} {peak >> 20}")
sys.exit(os.waitstatus_to_exitcode(ended[1]))
"""


def outcome(name, under, folder):
    folder.mkdir()
    peak = folder.with_suffix(".peak")
    two_cpus = ["taskset", "-c", ",".join(map(str, MASK[:2]))]  # where the plan's count is bare's
    job = [*two_cpus, sys.executable, "-c", MEASURE, peak, *under, sys.executable, ORDINARY, name]
    done = run(*job, cwd=folder, input="text", status=None)  # also waits for what it leaves running
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    return (done.stdout, done.returncode, files), done.stderr, [*map(int, peak.read_text().split())]


@needs("gcc")
@pytest.mark.parametrize("name", NAMES)
def test_the_same_output_files_status_signals_and_memory(name, tmp_path):
    bare, bare_errors, bare_peak = outcome(name, [], tmp_path / "bare")
    assert bare[0] or bare[2], bare_errors
    for way, under in WAYS.items():
        seen, errors, peak = outcome(name, under, tmp_path / way)
        assert seen == bare, (way, errors)
        assert peak[0] <= 1.1 * bare_peak[0] + 64, way
        assert peak[1] <= 1.1 * max(bare_peak) + 128, way  # a sample may miss bare's peak
        if name != "drops_privileges":  # which may hide cpuenv's files, and so gets a warning
            assert errors == bare_errors, way


@pytest.mark.parametrize("spawn", [[], ["--spawn", "--trainers", "2"], ["--claim"]])
def test_switched_off_run_changes_nothing(spawn):
    def variables(*under):
        script = "env; grep Cpus_allowed_list /proc/self/status"
        return run(*under, "sh", "-c", script, env={"CPUENV_OFF": "1"}).stdout.splitlines()

    added = set(variables(CPUENV, "run", "--threads", "1", *spawn)) - set(variables())
    if "--spawn" in spawn:
        assert {"RANK=0", "RANK=1", "WORLD_SIZE=2"} <= added
        assert not [line for line in added if "THREADS" in line or "Cpus" in line]
    else:
        assert not added


def test_switched_off_export_and_apply_change_nothing():
    code = "import os, cpuenv; before = dict(os.environ), os.sched_getaffinity(0)\n"
    code += "with cpuenv.apply(threads=1): cpuenv.worker_init()\n"
    code += "cpuenv.apply(threads=1); assert before == (dict(os.environ), os.sched_getaffinity(0))"
    run(sys.executable, "-c", code, env={"CPUENV_OFF": "1"})
    assert run(CPUENV, "export", "4", env={"CPUENV_OFF": "yes"}).stdout == "true;\n"
    assert "OMP" in run(CPUENV, "export", "4", env={"CPUENV_OFF": "0"}).stdout


@needs_two_cpus
@pytest.mark.frameworks
def test_the_seeded_job_would_show_another_count(tmp_path):
    one, two = (
        outcome("seeded_training", [*WAYS["run"], "--threads", n], tmp_path / n)[0] for n in "12"
    )
    assert one != two
