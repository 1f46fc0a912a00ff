"""The run-time leaves no trace that a job could notice."""

import runpy
import sys

import pytest
from emulated import JOBS
from machines import write
from support import CPUENV, MASK, find_python, needs, needs_two_cpus, python, run

pytestmark = [needs("gcc"), needs_two_cpus]
RUN = [CPUENV, "run", "-q", "--cpus", f"{MASK[0]},{MASK[1]}"]
TRACES = JOBS / "traces.py"
NAMES = [n for n, job in runpy.run_path(TRACES).items() if callable(job) and n[:6] != "count_"]
COUNTS = "subprocess.run('echo $OMP_NUM_THREADS $MKL_NUM_THREADS', shell=True)"


@pytest.mark.parametrize("name", NAMES)
def test_the_same_as_bare(name):
    bare, ours = (run(*under, sys.executable, TRACES, name) for under in ([], RUN))
    assert (ours.stdout, ours.stderr) == (bare.stdout, bare.stderr)
    assert bare.stdout


def test_check_adds_no_signal_and_no_thread():
    job = sys.executable, TRACES, "waits_on_its_wakeup_descriptor"
    assert run(CPUENV, "check", "-q", *job).stdout.startswith(run(*job).stdout)


@pytest.mark.parametrize("command", ["check -q", "doctor --"])
@pytest.mark.parametrize("start", ["pass", "threading.Timer(0.5, int).start()"])
def test_a_fork_warns_of_threads_only_as_it_does_bare(command, start):
    code = f"import os, threading, time; {start}\nos.fork() or os._exit(0); time.sleep(1)"
    job = find_python("3.12"), "-B", "-c", code
    bare, ours = (run(*u, *job, status=None).stderr for u in ([], [CPUENV, *command.split()]))
    assert ("<string>:2: DeprecationWarning" in bare) == (start != "pass")
    assert ours.partition("(pid=")[0].partition("cpuenv: error")[0] == bare.partition("(pid=")[0]


def test_a_subinterpreter_gets_no_warning():
    code = "from concurrent.futures import InterpreterPoolExecutor as Pool\n"
    code += "with Pool(2) as pool: print(pool.submit(abs, -1).result())"
    done = run(CPUENV, "check", "-q", find_python("3.14"), "-B", "-c", code)
    assert (done.stdout[:2], done.stderr) == ("1\n", "")


@pytest.mark.parametrize("clear", ["os.environ.clear()", "pass"])
def test_a_restored_environment_is_no_choice(clear):
    restore = f"saved = os.environ.copy(); {clear}; import json; os.environ.update(saved)\n"
    code = f"import os, subprocess; {restore}os.environ['OMP_NUM_THREADS'] = '1'; {COUNTS}"
    assert python(code, under=RUN).stdout == "1 1\n"
    code = f"import os; {restore}import ctypes, sys; ctypes.CDLL('libgomp.so.1')\n"
    code += "for _ in range(300): sys._cpuenv.counter.step('training', seconds=0.1)"
    assert "settled on" in python(code, under=[*RUN, "--threads", "auto"]).stderr


def test_a_program_of_os_system_gets_the_jobs_count():
    code = "import os; os.environ['OMP_NUM_THREADS'] = '1'; os.system('echo $MKL_NUM_THREADS')"
    assert python(code, under=RUN).stdout == "1\n"


def test_a_monitors_sitecustomize_before_ours_starts_once(tmp_path):
    monitor = """
import importlib.machinery, importlib.util, os, sys
print("monitor")
others = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
spec.loader.exec_module(importlib.util.module_from_spec(spec))
"""
    write(tmp_path, {"monitor/sitecustomize.py": monitor, "own/sitecustomize.py": "print('own')"})
    line = f'PYTHONPATH={tmp_path}/monitor:$PYTHONPATH:{tmp_path}/own "$@"'
    assert python("pass", under=[*RUN, "sh", "-c", line, "-"]).stdout == "monitor\nown\n"


def test_an_error_in_the_users_sitecustomize_is_shown(tmp_path):
    write(tmp_path, {"sitecustomize.py": "import sitecustomize_helpers"})
    job = ["sh", "-c", f'PYTHONPATH=$PYTHONPATH:{tmp_path} "$@"', "-"]
    bare, ours = (python("pass", under=[*under, *job]).stderr for under in ([], RUN))
    assert ours == bare != ""


@pytest.mark.frameworks
@pytest.mark.parametrize(
    "how",
    [
        "child, env={**os.environ, name: '1'}",
        "f'{name}=1 {child}'",
        "'echo $MKL_NUM_THREADS', env={**os.environ, name: '1'}",
    ],
)
def test_gevents_children_get_the_jobs_count(how):
    code = f"""
        from gevent import monkey; monkey.patch_all()
        import os, subprocess
        name = "OMP_NUM_THREADS"
        child = "python -c 'import os; print(os.environ[\\"MKL_NUM_THREADS\\"])'"
        subprocess.run({how}, shell=True)
    """
    done = python(code, under=RUN)
    assert (done.stdout, done.stderr) == ("1\n", "")


def test_a_sub_interpreter_that_has_loaded_libgomp_can_be_destroyed():
    code = "import _xxsubinterpreters as sub; other = sub.create(isolated=False)\n"
    code += (
        "sub.run_string(other, 'import ctypes; ctypes.CDLL(\"libgomp.so.1\")'); sub.destroy(other)"
    )
    assert run(*RUN, find_python("3.11"), "-B", "-c", code).stderr == ""


def test_a_fork_is_silent_where_there_are_no_masks():
    code = "import os, cpuenv; del os.sched_getaffinity, os.sched_setaffinity; cpuenv.apply()\n"
    assert python(code + "os.fork() and os.wait()").stderr == ""


OLD_INDUCTOR = "_config = {'compile_threads': 9}; compile_threads = 9"


@pytest.mark.parametrize(
    ("files", "code", "said"),
    [
        ({"lightgbm/__init__.py": "__version__ = '3.3.5'"}, "import lightgbm.sklearn", ""),
        ({"lightgbm-3.3.5.dist-info/METADATA": ""}, "import lightgbm.sklearn", ""),
        ({"lightgbm/__init__.py": "__version__ = '1.0'"}, "import lightgbm.sklearn", "before 2.0"),
        ({}, "from torch._inductor import config; assert config.compile_threads == 2", ""),
    ],
)
def test_an_old_version_gets_a_warning_only_if_it_loses_something(files, code, said, tmp_path):
    empty = "lightgbm/__init__.py lightgbm/sklearn.py torch/__init__.py torch/_inductor/__init__.py"
    files = dict.fromkeys(empty.split(), "") | {"torch/_inductor/config.py": OLD_INDUCTOR} | files
    stderr = python(code, under=RUN, cwd=write(tmp_path, files)).stderr
    assert said in stderr if said else stderr == ""


@pytest.mark.parametrize(
    ("skip", "patched"),
    [("", "True True"), ("joblib", "False True"), (" Joblib, multiprocessing ", "False False")],
)
def test_single_libraries_can_be_left_unpatched(skip, patched):
    code = "import joblib, multiprocessing as m\n"
    code += (
        "print(*(hasattr(f, '__wrapped__') for f in (joblib.Parallel._dispatch, m.Process.start)))"
    )
    done = python(code, under=RUN, env={"CPUENV_SKIP": skip})
    assert (done.stdout.strip(), done.stderr) == (patched, "")


def test_a_misspelt_name_to_skip_gets_a_warning():
    stderr = run(*RUN, "true", env={"CPUENV_SKIP": "torch,jolib"}).stderr
    assert "CPUENV_SKIP names jolib," in stderr


def test_one_object_on_sys():
    code = "import cpuenv, joblib, sys; cpuenv.apply(threads='auto'); list(cpuenv.watch('a'))\n"
    code += "print([name for name in vars(sys) if 'cpuenv' in name])"
    assert python(code, under=[CPUENV, "check", "-q"]).stdout.startswith("['_cpuenv']\n")


def test_seeded_tasks_give_one_result_however_they_are_timed():
    code = """
        import numpy, random, time
        from concurrent.futures import ProcessPoolExecutor

        def task(seed):
            numbers = numpy.random.default_rng(seed).normal(size=300_000)
            time.sleep(random.SystemRandom().random() / 50)
            return numbers @ numbers

        with ProcessPoolExecutor(2) as pool:
            futures = [time.sleep(random.random() / 25) or pool.submit(task, n) for n in range(10)]
            print([future.result().hex() for future in futures])
    """
    assert len({python(code, under=RUN).stdout for _ in range(4)}) == 1
