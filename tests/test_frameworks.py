"""Real frameworks, on loopback. `make test-frameworks` installs them."""

import importlib.util
import os
import sys

import pytest
from emulated import JOBS
from support import CPUENV, MASK, PROJECT, REPORT, json_lines, needs, needs_two_cpus, run, show

pytestmark = [pytest.mark.frameworks, needs_two_cpus]
slow = pytest.mark.slow
RUN = [CPUENV, "run", "-q", "--cpus", f"{MASK[0]},{MASK[1]}"]
SPAWN = [*RUN, "--trainers", "2", "--spawn"]
LIGHTNING, ACCELERATE = (
    [sys.executable, JOBS / f"{name}_job.py"] for name in ("lightning", "accelerate")
)
IN_SLURM = "JOB_ID=7 JOB_NAME=job NTASKS=1 PROCID=0 LOCALID=0 NODEID=0 STEP_TASKS_PER_NODE=1"
SRUN = ["env", *(f"SLURM_{setting}" for setting in IN_SLURM.split())]
OFFLINE = {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def ranks(*command, env=None, **options):
    done = run(*command, env=OFFLINE | (env or {}), timeout=300, **options)
    assert "cpuenv: warning" not in done.stderr
    return sorted(json_lines(done.stdout), key=lambda seen: seen["rank"]), done.stderr


@pytest.mark.parametrize(
    "job",
    [
        [*LIGHTNING, "trainer", "ddp"],
        pytest.param([*LIGHTNING, "trainer", "ddp_spawn"], marks=slow),
        [*LIGHTNING, "fabric", "ddp_fork"],
        [*SPAWN, *ACCELERATE],
    ],
    ids=["ddp", "ddp_spawn", "fabric", "accelerate"],
)
def test_each_rank_gets_the_same_batches_with_watch(job, tmp_path):
    (plain, _), (watched, said) = (ranks(*job, *more, cwd=tmp_path) for more in ([], ["watch"]))
    assert [len(seen["batches"]) for seen in plain] == [4, 4]
    assert [seen["batches"] for seen in watched] == [seen["batches"] for seen in plain]
    assert said.count(" 4 steps at") == 2


@pytest.mark.parametrize(
    "job",
    [
        [*RUN, *LIGHTNING, "trainer", "ddp"],
        pytest.param([*RUN, "--trainers", "2", *LIGHTNING, "fabric", "ddp"], marks=slow),
        [*RUN, *LIGHTNING, "trainer", "ddp_spawn"],
        [*RUN, *LIGHTNING, "fabric", "ddp_fork"],
        [*LIGHTNING, "fabric", "ddp", "apply"],
        [*SRUN, *SPAWN, *LIGHTNING, "trainer", "ddp"],
        [*RUN, "accelerate", "launch", "--multi_gpu", "--num_processes", "2", ACCELERATE[1]],
        [*RUN, *ACCELERATE, "notebook"],
    ],
    ids="ddp fabric ddp_spawn ddp_fork apply in_slurm accelerate notebook".split(),  # noqa: SIM905
)
def test_late_ranks_get_one_thread_and_one_cpu_each(job, tmp_path):
    seen, _ = ranks("taskset", "-c", RUN[-1], *job, cwd=tmp_path)
    assert [(each["threads"], each["cpus"]) for each in seen] == [(1, [cpu]) for cpu in MASK[:2]]


def library(tmp_path, job, flags="", under=(), env=None):
    words = (
        *under,
        *RUN,
        "--cpu0",
        "use",
        *flags.split(),
        sys.executable,
        JOBS / "libraries.py",
        *job.split(),
    )
    done = run(*words, env=OFFLINE | (env or {}), cwd=tmp_path, timeout=300)
    assert "cpuenv: warning" not in done.stderr.replace("warning: 4 threads are more", "")
    lines = (line for line in done.stdout.splitlines() if line.startswith('{"seen"'))
    return sorted(each["seen"] for each in json_lines("\n".join(lines)))


@pytest.mark.parametrize(
    ("job", "flags", "right"),
    [
        ("dask 2 1", "", [[1], [2]]),
        ("dask 1 2", "", [[1], [2]]),
        ("dask 1 1", "", [[2], [2]]),
        ("dask 1 2 threads", "", [[1], [2]]),
        ("optuna", "", [[1] * 4, [2]]),
        ("datasets", "", [[1]] * 4),
        ("lightgbm", "--threads 1", 1),
        ("lightgbm 2", "--threads 1", 2),
        ("xgboost", "--threads 1", 1),
        ("catboost", "--threads 1", 1),
        ("catboost 2", "--threads 1", 2),
        ("onnxruntime", f"--cpus {MASK[0]}", [1, MASK[:1]]),
        ("frames", "--threads 1", [1, 1]),
        ("opencv", "", [2, [[1, 1]] * 2, [1] * 4]),
    ],
)
def test_what_a_library_really_runs(job, flags, right, tmp_path):
    assert library(tmp_path, job, flags) == [right]


LIBRARY = [sys.executable, JOBS / "libraries.py"]


@pytest.mark.parametrize(
    ("words", "roles"),
    [
        ([*LIGHTNING, "trainer", "ddp"], {"rank"}),
        (["--trainers", "2", "--spawn", *ACCELERATE], {"rank"}),
        (["--trainers", "2", "--spawn", *LIBRARY, "trainer"], {"rank"}),
        ([*LIBRARY, "dask", "2", "1"], {"trainer", "worker"}),
        ([*LIBRARY, "optuna"], {"trainer"}),
    ],
    ids=["lightning", "accelerate", "trainer", "dask", "optuna"],
)
def test_check_passes_on_each_recipe(words, roles, tmp_path):
    done = run(CPUENV, "check", "--json", *RUN[2:], *words, env=OFFLINE, cwd=tmp_path, timeout=300)
    [report] = json_lines(done.stdout)
    assert {each["role"] for each in report["processes"] if each["pools"]} == roles


def test_dasks_own_setting_wins(tmp_path):
    assert 3 in library(tmp_path, "dask 2 1 processes 3")[0][0]


def test_lightgbm_stops_at_the_physical_cores(tmp_path):
    cores = [core for core in show()["machine"]["cores"] if set(core) & set(MASK[:2])]
    assert library(tmp_path, "lightgbm", "--threads 4") == [len(cores)]


def test_the_hugging_face_trainer_under_spawn(tmp_path):
    assert library(tmp_path, "trainer", "--trainers 2 --spawn") == [[1, [cpu]] for cpu in MASK[:2]]


@needs("ip")
@pytest.mark.skipif(os.geteuid() != 0, reason="a network namespace needs root")
def test_a_ray_task_gets_its_num_cpus(tmp_path):
    alone = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    env = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    assert library(tmp_path, "ray", under=alone, env=env) == [[[1], [2], [1], [2]]]


@pytest.mark.parametrize("name", ["tensorflow", "jax"])
def test_optional_libraries_keep_to_the_count(name, tmp_path):
    if not importlib.util.find_spec(name):
        pytest.skip(f"{name} is optional")
    assert library(tmp_path, name, "--threads 1") == [1]


def test_ranks_are_pinned_behind_opentelemetry():
    rank = ["env", "LOCAL_RANK=1", "LOCAL_WORLD_SIZE=2", "OTEL_SDK_DISABLED=true"]
    done = run(*RUN, *rank, "opentelemetry-instrument", "python", "-c", REPORT)
    assert json_lines(done.stdout)[0]["cpus"] == [MASK[1]]


def test_the_manuals_jupyter_kernel(tmp_path, monkeypatch):
    from jupyter_client.manager import run_kernel

    manual = (PROJECT / "docs/always.md").read_text()
    (tmp_path / "kernels/cpuenv").mkdir(parents=True)
    (tmp_path / "kernels/cpuenv/kernel.json").write_text(manual.split("```json")[1].split("```")[0])
    for name in "JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR":
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("CPUENV_THREADS", "1")
    with run_kernel(kernel_name="cpuenv", startup_timeout=120) as kernel:
        asked = {"threads": "__import__('torch').get_num_threads()"}
        reply = kernel.execute("", user_expressions=asked, reply=True, timeout=120)
    assert reply["content"]["user_expressions"]["threads"]["data"]["text/plain"] == "1"


@pytest.mark.parametrize(
    "job",
    [pytest.param([*RUN, *LIGHTNING, "trainer", "ddp"], marks=slow), [*SPAWN, *ACCELERATE]],
    ids=["ddp", "accelerate"],
)
def test_each_rank_gets_the_same_batches_with_other_workers(job, tmp_path):
    plain, _ = ranks(*job, cwd=tmp_path)
    changed, said = ranks(*job, env={"CPUENV_NUM_WORKERS": "2"}, cwd=tmp_path)
    assert [seen["batches"] for seen in changed] == [seen["batches"] for seen in plain]
    assert "--num-workers" not in said


def test_a_stock_hugging_face_trainer_gets_its_workers_and_then_its_threads(tmp_path):
    job = [
        *RUN,
        "--num-workers",
        "auto",
        "--threads",
        "auto",
        sys.executable,
        JOBS / "slow_trainer.py",
    ]
    said = run(*job, env=OFFLINE, cwd=tmp_path, timeout=300).stderr
    assert "--num-workers: settled on" in said
    assert "settled on 0" not in said
    assert "--threads auto: settled on" in said
