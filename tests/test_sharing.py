"""One budget for the whole tree. Counts come from the libraries, and masks from the kernel."""

import json
import sys

import pytest
from emulated import JOBS
from support import CPUENV, MASK, needs, needs_two_cpus, python, run

pytestmark = needs("gcc")  # for libgomp
EIGHT = [CPUENV, "run", "-q", "--threads", "8"]
TWO_CPUS = [CPUENV, "run", "-q", "--cpus", ",".join(map(str, MASK[:2]))]
METHODS = ["fork", "spawn", "forkserver"]
PHASES = [[8], [4, 4], [2, 2, 2, 2], [8]]


def seen(tmp_path, *job, under=EIGHT, budget=8, **options):
    done = run(*under, sys.executable, JOBS / "sharing.py", *job, cwd=tmp_path, **options)
    assert not [
        line for line in done.stderr.splitlines() if "cpuenv:" in line and "take turns" not in line
    ]
    result = json.loads(done.stdout)
    assert result["after"] == [budget] * 2
    return result["seen"]


@pytest.mark.parametrize(
    "job",
    [
        *(f"{kind} {method}" for kind in ("pool", "executor") for method in METHODS),
        "imap",
        "joblib loky",
        "joblib threading",
        "joblib multiprocessing",
        pytest.param("multiprocess", marks=pytest.mark.frameworks),
        pytest.param("optuna", marks=pytest.mark.frameworks),
    ],
)
def test_busy_workers_divide_the_budget_and_a_lone_task_keeps_it(job, tmp_path):
    assert seen(tmp_path, *job.split()) == PHASES


@pytest.mark.parametrize("job", ["pool spawn", "executor fork", "joblib threading"])
def test_the_same_after_apply(job, tmp_path):
    assert seen(tmp_path, *job.split(), under=[], env={"APPLY": "8"}) == PHASES


@pytest.mark.parametrize("job", ["pool fork", "joblib threading"])
def test_the_off_switch(job, tmp_path):
    counts = seen(tmp_path, *job.split(), env={"CPUENV_HOOK": "off"})
    assert {count for phase in counts for count in phase} == {8}


def test_a_program_that_can_see_timing_gets_equal_shares(tmp_path):
    assert seen(tmp_path, "timed_by_the_program") == [8, 2, 2, 2, 2, 2, 8, 2]


def test_a_task_divides_with_those_that_are_not_collected(tmp_path):
    assert seen(tmp_path, "submitted") == [[8, 4, 2, 2]] * 2


@pytest.mark.parametrize("job", ["nested fork", "nested spawn", "threads_in_processes"])
def test_pools_inside_pools(job, tmp_path):
    assert seen(tmp_path, *job.split()) == [[2, 2], [2, 2]]


@pytest.mark.parametrize("initializer", ["set_three", "assign_three", "apply_three"])
def test_a_workers_own_count_wins(initializer, tmp_path):
    assert seen(tmp_path, "chosen", initializer) == [3]


@pytest.mark.frameworks
def test_every_task_of_dasks_threads_gets_its_share(tmp_path):
    assert seen(tmp_path, "dask_threads") == [4]


def test_the_budget_returns_after_teams_that_overlap(tmp_path):
    assert seen(tmp_path, "teams_in_turn") == [4, 4]


def test_other_thread_pools_are_left_alone(tmp_path):
    assert seen(tmp_path, "other_threads") == [8]


def test_a_forked_worker_never_gets_a_team_that_would_hang(tmp_path):
    assert seen(tmp_path, "after_a_team") == [[1] * 4, 1]


@needs_two_cpus
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_ranks_that_torch_starts_take_a_slice_each(method, tmp_path):
    ranks = seen(tmp_path, "ranks", method, under=TWO_CPUS, budget=2)
    assert ranks == [{"cpus": [cpu], "threads": 1, "pool": [1, 1]} for cpu in MASK[:2]]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_loader_workers_share_with_the_trainer(method, tmp_path):
    assert seen(tmp_path, "loader", method) == [[1, 2]] * 3


@needs_two_cpus
def test_numpy_and_numba_in_busy_workers_and_after_threads():
    code = """
        import joblib, multiprocessing, numba, numpy, threadpoolctl

        def blas(_=None):
            return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())

        def both(_):
            return numba.get_num_threads(), blas()

        with multiprocessing.Pool(2) as pool:
            assert pool.map(both, range(4)) == [(1, 1)] * 4
            assert pool.apply(both, [0]) == (2, 2)
        assert joblib.Parallel(2, "threading")(map(joblib.delayed(blas), range(4)))[0] == 1
        assert blas() == 2
        with threadpoolctl.threadpool_limits(1):
            joblib.Parallel(2, "threading")(map(joblib.delayed(blas), range(4)))
            assert blas() == 1
    """
    assert python(code, under=TWO_CPUS).stderr == ""


@needs_two_cpus
def test_a_forked_workers_matrix_product_starts_no_team():
    code = """
        import multiprocessing, os, torch

        def new_threads(_):
            before = len(os.listdir("/proc/self/task"))
            torch.ones(600, 600) @ torch.ones(600, 600)
            return len(os.listdir("/proc/self/task")) - before

        with multiprocessing.Pool(2) as pool:
            print(pool.map(new_threads, range(2)), pool.apply(new_threads, [0]))
    """
    assert python(code, under=TWO_CPUS).stdout == "[0, 0] 1\n"


@needs_two_cpus
def test_only_a_grant_lowers_the_number_of_workers():
    code = "import joblib, os; print(joblib.effective_n_jobs(-1), os.cpu_count() > 1)"
    assert python(code, under=[*TWO_CPUS, "--threads", "1", "--cpu0", "use"]).stdout == "2 True\n"
    assert python(code, under=TWO_CPUS, env={"JOB_ID": "1", "NSLOTS": "1"}).stdout == "1 True\n"


@needs_two_cpus
def test_compile_workers_keep_to_the_budget_unless_set():
    code = "from torch._inductor import config; print(config.compile_threads)"
    one = [*TWO_CPUS, "--threads", "1", "--cpu0", "use"]
    assert python(code, under=one).stdout == "1\n"
    assert python(code, under=one, env={"TORCHINDUCTOR_COMPILE_THREADS": "5"}).stdout == "5\n"


def test_a_patch_stands_aside_on_a_version_that_it_does_not_fit(tmp_path, faults):
    (tmp_path / "lightgbm").mkdir()
    (tmp_path / "lightgbm/__init__.py").touch()
    (tmp_path / "lightgbm/sklearn.py").write_text("class LGBMModel: pass")
    done = python("import lightgbm.sklearn; print('ran')", under=TWO_CPUS, cwd=tmp_path)
    assert done.stdout == "ran\n"
    [warning] = done.stderr.splitlines()
    assert "cannot patch this version of lightgbm" in warning
    assert "has no LGBMModel._process_n_jobs" in faults.read()
