import glob
import json
import os
import sys

import pytest
from emulated import JOBS, RUNTIMES
from machines import plan_of, server, write
from support import (
    CPUENV,
    MASK,
    REPORT,
    compile_c,
    cpuenv,
    json_lines,
    needs,
    needs_two_cpus,
    python,
    reports,
    show,
)

pytestmark = needs_two_cpus
SECOND_OF_TWO = ["env", "LOCAL_RANK=1", "LOCAL_WORLD_SIZE=2"]
OTHER_PYTHONS = glob.glob("/usr/bin/python[23]") + glob.glob(
    os.path.expanduser("~/.pyenv/versions/*/bin/python")
)


@pytest.fixture(scope="module")
def second():
    return show("--trainers", "2")["plan"]["slices"][1]


@pytest.mark.parametrize("trainers", ["2", "1"], ids=["ready slice", "plans anew"])
def test_a_ranked_child_takes_its_slice_once(trainers, second):
    code = f"""
        import cpuenv, subprocess, sys
        exec({REPORT!r})
        subprocess.run([sys.executable, "-c", {REPORT!r}])
        assert cpuenv.apply().rank == 1
        exec({REPORT!r})
    """
    under = [CPUENV, "run", "--trainers", trainers, *SECOND_OF_TWO]
    seen = json_lines(python(code, under=under).stdout)
    assert [report["cpus"] for report in seen] == [second] * 3
    assert all(int(report["env"]["OMP_NUM_THREADS"]) <= len(second) for report in seen)


def test_the_off_switch():
    [seen] = reports(
        CPUENV,
        "run",
        "--trainers",
        "2",
        "--cpu0",
        "use",
        *SECOND_OF_TWO,
        env={"CPUENV_HOOK": "off"},
    )
    assert (seen["cpus"], seen["env"].get("PYTHONPATH")) == (MASK, None)


@pytest.mark.parametrize("interpreter", [sys.executable, *OTHER_PYTHONS])
def test_any_python_keeps_its_own_sitecustomize(interpreter, tmp_path, second):
    write(tmp_path, {"sitecustomize.py": "MINE = 'mine'"})
    code = (
        "import os, sitecustomize, sys; print(sitecustomize.MINE)\n"
        "assert not [entry for entry in sys.path if entry.endswith('hook')]\n"
        f"assert sys.version_info < (3, 8) or sorted(os.sched_getaffinity(0)) == {second}"
    )
    for trainers in "12":
        words = "run", "-q", "--trainers", trainers, *SECOND_OF_TWO, interpreter, "-B", "-c"
        done = cpuenv(*words, code, env={"PYTHONPATH": str(tmp_path)}, cwd="/")
        assert (done.stdout, done.stderr) == ("mine\n", "")
        assert cpuenv(*words, "pass", cwd="/").stderr == ""


def test_a_childs_own_settings_are_left_alone():
    own = ["timeout", "60", "taskset", "-c", str(MASK[0]), "env", "OMP_NUM_THREADS=9"]
    [seen] = reports(CPUENV, "run", *own)
    assert (seen["cpus"], seen["env"]["OMP_NUM_THREADS"]) == (MASK[:1], "9")
    assert seen["env"]["KMP_AFFINITY"] == "none"


@pytest.mark.parametrize(
    ("under", "start"),
    [([CPUENV, "run"], ""), ([], "cpuenv.apply()"), ([], "import joblib; cpuenv.apply()")],
)
def test_joblib_workers_share_the_threads(under, start):
    code = f"""
        import cpuenv
        {start}
        import joblib

        def threads():
            import numpy, threadpoolctl
            return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())

        counts = joblib.Parallel(n_jobs=-1)(joblib.delayed(threads)() for _ in range(4))
        assert max(counts) * joblib.effective_n_jobs(-1) <= len(cpuenv.plan().cpus), counts
        with joblib.parallel_config("loky", inner_max_num_threads=2):
            assert joblib.Parallel(n_jobs=2)([joblib.delayed(threads)()]) == [2]
    """
    python(code, under=under)


def test_loaders_get_the_last_cores_of_each_slice():
    plan = plan_of(server(2, 4, 2, split=True), trainers=2, loaders=2)
    assert (plan.threads, plan.loader_cpus) == (5, [[3, 11], [7, 15]])
    plan = plan_of(server(1, 2, 1), loaders=2)
    assert (plan.threads, plan.loader_cpus, len(plan.warnings)) == (1, [[1]], 1)


@pytest.mark.parametrize("arguments", [["fork"], ["spawn"], ["fork", "init"]])
def test_loader_workers_get_cpus_of_their_own(arguments):
    done = cpuenv("run", "--loaders", "1", "python", JOBS / "loading.py", *arguments)
    seen, plan = json.loads(done.stdout), show("--loaders", "1")["plan"]
    assert seen["worker"] == {"cpus": plan["loader_cpus"][0], "pools": [1]}
    assert sorted(seen["cpus"] + seen["worker"]["cpus"]) == plan["cpus"]


def test_worker_init_alone_shrinks_the_pools():
    done = cpuenv("run", "--cpu0", "use", "python", JOBS / "loading.py", "fork", "init")
    assert json.loads(done.stdout)["worker"] == {"cpus": MASK, "pools": [1]}


@needs("gcc")
@pytest.mark.parametrize("runtime", ["intel", "llvm"])
@pytest.mark.parametrize("bind", ["auto", "off"])
def test_forks_of_forks_run_their_teams_unbound(runtime, bind, tmp_path):
    if not os.path.exists(RUNTIMES[runtime]):
        pytest.skip(f"needs {RUNTIMES[runtime]}")
    compile_c((JOBS / "probe.c").read_text(), tmp_path / "probe.so", "-fopenmp", "-shared", "-fPIC")
    code = f"""
        import ctypes, os
        team = ctypes.CDLL("{tmp_path}/probe.so").team
        team.restype = ctypes.c_char_p
        team()
        for generation in range(2):
            if os.fork():
                os._exit(os.wait()[1] != 0)
            print(len(set(team().split(b";")[:-1])), flush=True)
    """
    done = python(
        code, under=[CPUENV, "run", "-q", "--bind", bind], env={"LD_PRELOAD": RUNTIMES[runtime]}
    )
    assert (done.stdout, done.stderr) == ("1\n1\n", "")
