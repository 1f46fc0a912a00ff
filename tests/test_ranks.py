import pytest
from machines import server, write
from support import CPUENV, MASK, cpuenv, needs_two_cpus, python, reports, show

from cpuenv.job.ranks import find_launch

SRUN = {"SLURM_LOCALID": "1", "SLURM_STEP_TASKS_PER_NODE": "2(x3),1", "SLURM_NODEID": "2"}
TORCHRUN = {"LOCAL_RANK": "3", "LOCAL_WORLD_SIZE": "4"}
SECOND_OF_TWO = ["env", "LOCAL_RANK=1", "LOCAL_WORLD_SIZE=2"]


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        (TORCHRUN, (3, 4)),
        ({"LOCAL_RANK": "1", "LOCAL_SIZE": "2"}, (1, 2)),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": "1", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, (1, 2)),
        ({"MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "2"}, (1, 2)),
        ({"MV2_COMM_WORLD_LOCAL_RANK": "1", "MV2_COMM_WORLD_LOCAL_SIZE": "2"}, (1, 2)),
        ({"PADDLE_RANK_IN_NODE": "1", "PADDLE_LOCAL_SIZE": "2"}, (1, 2)),
        ({"HOROVOD_LOCAL_RANK": "1", "HOROVOD_LOCAL_SIZE": "2"}, (1, 2)),
        (SRUN, (1, 2)),
        (SRUN | {"SLURM_NODEID": "3", "SLURM_LOCALID": "0"}, (0, 1)),
        (SRUN | TORCHRUN, (3, 4)),
        (SRUN | {"LOCAL_RANK": "1"}, (1, 2)),
        (SRUN | {"LOCAL_RANK": "3"}, (3, None)),
        (SRUN | {"SLURM_STEP_ID": "4294967290"}, None),
        ({"SLURM_LOCALID": "0", "SLURM_TASKS_PER_NODE": "32"}, None),
        ({"LOCAL_RANK": "-1"}, None),
        (SRUN | {"SLURM_LOCALID": "0", "SLURM_PTY_PORT": "1"}, None),
        (SRUN | {"SLURM_PTY_PORT": "1"}, (1, 2)),
        ({"PALS_LOCAL_RANKID": "2", "PALS_LOCAL_SIZE": "4"}, (2, 4)),
        ({"JSM_NAMESPACE_LOCAL_RANK": "2", "JSM_NAMESPACE_LOCAL_SIZE": "6"}, (2, 6)),
        ({"FLUX_TASK_LOCAL_ID": "1", "FLUX_JOB_SIZE": "8", "FLUX_JOB_NNODES": "2"}, (1, 4)),
        ({"FLUX_TASK_LOCAL_ID": "1", "FLUX_JOB_SIZE": "7", "FLUX_JOB_NNODES": "2"}, (1, None)),
    ],
)
def test_launchers(environ, expected):
    launch = find_launch(environ)
    assert (launch and (launch.rank, launch.size)) == expected


@pytest.mark.parametrize(
    ("flags", "environ", "expected"),
    [
        ([], TORCHRUN | {"OMP_NUM_THREADS": "1"}, (4, 3, "7")),
        (["--trainers", "8"], TORCHRUN | {"CPUENV_TRAINERS": "16"}, (8, 3, "3")),
        ([], TORCHRUN | {"CPUENV_TRAINERS": "16", "CPUENV_RANK": "9"}, (16, 9, "2")),
        (["--trainers", "2"], TORCHRUN, (2, None, "15")),
        (["--trainers", "4"], {"LOCAL_RANK": "2"}, (4, 2, "7")),
        (
            ["--trainers", "4"],
            {"SLURM_LOCALID": "0", "SLURM_STEP_TASKS_PER_NODE": "1"},
            (4, None, "7"),
        ),
    ],
)
def test_flag_then_variable_then_launcher(flags, environ, expected, tmp_path):
    plan = show("--sysroot", write(tmp_path, server(2, 8, 2)), *flags, env=environ)["plan"]
    assert (plan["trainers"], plan["rank"], plan["env"]["OMP_NUM_THREADS"]) == expected


def test_export_takes_the_launchers_size(tmp_path):
    done = cpuenv("export", "--sysroot", write(tmp_path, server(2, 8, 2)), env=TORCHRUN)
    assert "OMP_NUM_THREADS='8'" in done.stdout


@needs_two_cpus
def test_a_rank_takes_its_slice_unless_it_is_bound_already():
    [free] = reports(*SECOND_OF_TWO, CPUENV, "run")
    assert free["cpus"] == show("--trainers", "2")["plan"]["slices"][1]
    half = MASK[-len(MASK) // 2 :]
    bind = ["taskset", "-c", ",".join(map(str, half))]
    done = python(
        "print()", under=[*SECOND_OF_TWO, *bind, "sh", "-c", '"$@"; :', "-", CPUENV, "run"]
    )
    assert "the launcher bound this rank" in done.stderr
    assert "warning" not in done.stderr


def test_several_trainers_without_a_rank_get_a_hint():
    assert "--rank or --claim" in cpuenv("run", "--trainers", "2", "true").stderr
    assert "--claim" not in cpuenv("run", "--trainers", "2", "--rank", "0", "true").stderr


@needs_two_cpus
def test_a_bound_mask_is_kept_behind_a_wrapper_with_no_environment():
    half = ",".join(map(str, MASK[len(MASK) // 2 :]))
    wrapper = ["taskset", "-c", half, "env", "-i", "/bin/sh", "-c", '"$@"; :', "-"]
    rank = ["/usr/bin/env", "OMPI_COMM_WORLD_LOCAL_RANK=1", "OMPI_COMM_WORLD_LOCAL_SIZE=2"]
    done = python("pass", under=[*wrapper, *rank, CPUENV, "run"])
    assert ("the launcher bound this rank" in done.stderr, "warning" in done.stderr) == (
        True,
        False,
    )
