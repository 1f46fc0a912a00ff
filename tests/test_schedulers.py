"""Grants without a cpuset, and plans that reach other machines."""

import inspect
import os
import shutil
import sys

import pytest
from machines import cgroup2, server, write
from support import (
    CPUENV,
    MASK,
    PROJECT,
    REPORT,
    cpuenv,
    json_lines,
    needs_two_cpus,
    python,
    reports,
    run,
    show,
)

from cpuenv.job.grants import SNAKEMAKE_COUNTS
from cpuenv.job.program import inspect_program, locate
from cpuenv.launcher.commands import changes_for

STEP = "SLURM_JOB_ID=7 SLURM_LOCALID=1 SLURM_STEP_TASKS_PER_NODE=4"
SECOND_OF_TWO = ["env", "LOCAL_RANK=1", "LOCAL_WORLD_SIZE=2"]
MPIRUNS = [path for path in (shutil.which("mpirun"), os.environ.get("OPEN_MPI_5")) if path]


def variables(text):
    return {name: value.replace("+", " ") for name, value in (w.split("=") for w in text.split())}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return write(tmp_path_factory.mktemp("large"), server(2, 32, 2))


@pytest.mark.parametrize(
    ("environ", "threads"),
    [
        ("JOB_ID=7 NSLOTS=4", 4),
        ("JOB_ID=7 NSLOTS=8 NHOSTS=2", 4),
        ("PBS_JOBID=7.x NCPUS=4", 4),
        ("PBS_JOBID=7.x PBS_NUM_PPN=4", 4),
        ("LSB_JOBID=7 LSB_DJOB_NUMPROC=4", 4),
        ("LSB_JOBID=7 LSB_DJOB_NUMPROC=10 LSB_MCPU_HOSTS=a+4+b+6", 4),
        ("_CONDOR_SLOT=slot1 OMP_NUM_THREADS=4", 4),
        ("SLURM_JOB_ID=7 SLURM_CPUS_ON_NODE=4", 4),
        ("SLURM_JOB_ID=7 SLURM_CPUS_ON_NODE=16 SLURM_CPUS_PER_TASK=4", 16),
        (f"{STEP} SLURM_CPUS_ON_NODE=32 SLURM_CPUS_PER_TASK=4", 4),
        (f"{STEP} SLURM_CPUS_ON_NODE=32", 8),
        (f"{STEP} SLURM_CPUS_PER_TASK=4 LOCAL_RANK=0 LOCAL_WORLD_SIZE=2", 2),
        ("JOB_ID=7 NSLOTS=4 CPUENV_THREADS=9", 9),
    ],
)
def test_a_grant_caps_the_count(environ, threads, large):
    plan = show("--sysroot", large, env=variables(environ))["plan"]
    assert (plan["threads"], plan["env"]["KMP_AFFINITY"]) == (threads, "none")
    assert "OMP_WAIT_POLICY" not in plan["env"]
    assert any("granted" in note for note in plan["notes"])


@pytest.mark.parametrize(
    ("environ", "mask", "threads"),
    [
        ("NSLOTS=4 NCPUS=4", range(128), 127),
        ("JOB_ID=7 NSLOTS=x", range(128), 127),
        ("SLURM_JOB_ID=7 SLURM_CPUS_ON_NODE=4", range(8, 16), 8),
        ("PBS_JOBID=7 NCPUS=1", range(16, 32), 16),
        ("PBS_JOBID=7 NCPUS=4", range(4, 128), 4),
    ],
)
def test_only_a_real_grant_counts_and_only_without_confinement(environ, mask, threads, tmp_path):
    write(tmp_path, server(2, 32, 2, mask=mask))
    assert show("--sysroot", tmp_path, env=variables(environ))["plan"]["threads"] == threads


@pytest.fixture(scope="module")
def sixty_four(tmp_path_factory):
    return write(tmp_path_factory.mktemp("sixty_four"), server(2, 32, 1))


PBS_RANK = "PBS_JOBID=1 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=8"
FIRST_SRUN = "SLURM_JOB_ID=1 SLURM_LOCALID=0 SLURM_NODEID=0 SLURM_STEP_TASKS_PER_NODE=4"
FLUX = "FLUX_TASK_LOCAL_ID=0 FLUX_JOB_NNODES=2"
SIX = " ".join(f"{name}=4" for name in SNAKEMAKE_COUNTS)


@pytest.mark.parametrize(
    ("environ", "threads", "warning"),
    [
        (f"{PBS_RANK} NCPUS=8", 8, ""),
        (f"{PBS_RANK} NCPUS=2", 2, ""),
        (f"{PBS_RANK} NCPUS=32", 4, ""),
        (f"{PBS_RANK} OMPI_COMM_WORLD_LOCAL_SIZE=4 NCPUS=8", 2, "for each rank or for all"),
        ("LSB_JOBID=1 LSB_DJOB_NUMPROC=1 LSB_BIND_CPU_LIST=0,1,2,3,4,5", 6, ""),
        ("LSB_JOBID=1 LSB_DJOB_NUMPROC=1 LSB_AFFINITY_HOSTFILE=hosts", 63, ""),
        (f"{FLUX} FLUX_JOB_SIZE=8 FLUX_TASK_LOCAL_ID=5", 9, "tasks are uneven"),
        ("OMP_NUM_THREADS=1 SPARK_LOCAL_DIRS=/scratch", 63, ""),
        ("PBS_JOBID=1 NCPUS=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2", 4, ""),
        ("PBS_JOBID=1 NCPUS=8 CPUENV_TRAINERS=4", 2, ""),
        (f"{FIRST_SRUN} SLURM_STEP_ID=0 SLURM_PTY_PORT=4000", 15, ""),
        (f"{FIRST_SRUN} SLURM_STEP_ID=-6", 63, ""),
        (f"{FIRST_SRUN} SLURM_STEP_ID=4294967290", 63, ""),
        (f"{FLUX} FLUX_JOB_SIZE=4", 31, ""),
        (f"{FLUX} FLUX_JOB_SIZE=3", 31, "tasks are uneven"),
        ("JOB_ID=1 NSLOTS=20 NHOSTS=2", 10, "PE_HOSTFILE"),
        ("JOB_ID=1 NSLOTS=20 NHOSTS=2 PE_HOSTFILE=hosts", 16, ""),
        ("OMP_NUM_THREADS=4 MKL_NUM_THREADS=4 OPENBLAS_NUM_THREADS=4", 63, ""),
        ("OMP_NUM_THREADS=1 RAY_JOB_ID=01 LOCAL_RANK=0 LOCAL_WORLD_SIZE=2", 31, ""),
        ("OMP_NUM_THREADS=1 RAY_JOB_ID=01 RAY_JOB_CONFIG_JSON_ENV_VAR={}", 63, ""),
    ],
)
def test_each_ranks_and_hosts_part(environ, threads, warning, sixty_four, tmp_path):
    here = os.uname().nodename.partition(".")[0]
    (tmp_path / "hosts").write_text(f"far 4 q@far 0\r\n{here}.example 12 a 0\n\n{here} 4 b 0\n")
    options = {"env": variables(environ), "cwd": tmp_path, "input": ""}
    plan = show("--sysroot", sixty_four, **options)["plan"]
    assert plan["threads"] == threads
    assert [warning in each for each in plan["warnings"]] == [True] * bool(warning)


@pytest.mark.parametrize(
    "environ",
    [
        SIX,
        f"{SIX} SLURM_JOB_ID=1 SLURM_CPUS_ON_NODE=32",
        "OMP_NUM_THREADS=4 SPARK_REUSE_WORKER=1",
        "OMP_NUM_THREADS=4 RAY_RAYLET_PID=9",
    ],
)
def test_a_workflows_task_gets_its_count_unbound_on_all_cpus(environ, sixty_four):
    plan = show("--sysroot", sixty_four, env=variables(environ))["plan"]
    assert (plan["threads"], plan["env"]["KMP_AFFINITY"], len(plan["cpus"])) == (4, "none", 64)


@needs_two_cpus
def test_six_counts_that_cpuenv_rewrote_are_no_grant():
    inner = [CPUENV, "run", "--threads", "1", CPUENV, "show", "--json"]
    assert "Snakemake" not in run(*inner, env=variables(SIX) | {"OMP_NUM_THREADS": "3"}).stdout


@pytest.mark.frameworks
@needs_two_cpus
@pytest.mark.parametrize("outer", [[], [CPUENV, "run"]])
def test_real_snakemake(outer, tmp_path):
    pytest.importorskip("snakemake")
    (tmp_path / "job.py").write_text(REPORT)
    rule = 'rule a:\n  threads: 1\n  output: "a"\n  shell: "cpuenv run python job.py > a"\n'
    (tmp_path / "Snakefile").write_text(rule)
    run(*outer, "snakemake", "--cores", "2", cwd=tmp_path, env={"XDG_CACHE_HOME": str(tmp_path)})
    [seen] = json_lines((tmp_path / "a").read_text())
    assert (seen["env"]["OMP_NUM_THREADS"], seen["env"]["KMP_AFFINITY"]) == ("1", "none")
    assert seen["cpus"] == MASK


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ("ulimit -s 1000000; ulimit -v 8000000", ["ulimit -s", "ulimit -v", "--threads 2"]),
        ("ulimit -n 128", ["ulimit -n", "DataLoader"]),
        ("ulimit -s 1000000", []),
    ],
)
def test_a_limit_that_the_plan_would_run_into_is_named(limits, words, sixty_four):
    done = run("bash", "-c", f"{limits}; {CPUENV} show --json --sysroot {sixty_four}")
    warnings = json_lines(done.stdout.replace("\n", ""))[0]["plan"]["warnings"]
    assert len(warnings) == bool(words)
    assert all(word in warnings[0] for word in words)


def test_the_count_that_fits_a_low_pids_max_gets_no_warning(tmp_path):
    write(tmp_path, server(2, 32, 1) | cgroup2("/job", {}) | {"sys/fs/cgroup/pids.max": 32})
    [warning] = show("--sysroot", tmp_path)["plan"]["warnings"]
    assert "pids.max of 32" in warning
    assert "--threads 11," in warning
    assert not show("--sysroot", tmp_path, "--threads", "11")["plan"]["warnings"]


@needs_two_cpus
def test_our_own_count_is_no_grant():
    env = {"_CONDOR_SLOT": "slot1", "OMP_NUM_THREADS": str(len(MASK))}
    inner = [CPUENV, "run", "--trainers", "1", "--cpu0", "use"]
    [seen] = reports(CPUENV, "run", "--trainers", "2", "--cpu0", "use", *inner, env=env)
    assert seen["env"]["OMP_NUM_THREADS"] == str(len(MASK))


@needs_two_cpus
@pytest.mark.parametrize(
    ("before", "after", "cpus", "threads"),
    [
        ([], f"taskset -c {MASK[1]} env SLURM_LOCALID=0", MASK[1:2], 1),
        (["taskset", "-c", MASK[1]], f"taskset -c {MASK[0]},{MASK[1]}", MASK[:2], 2),
        (["taskset", "-c", f"{MASK[0]},{MASK[1]}"], "env JOB_ID=7 NSLOTS=1", MASK[1:2], 1),
    ],
)
def test_a_plan_is_made_anew_for_another_mask_or_batch_job(before, after, cpus, threads):
    [seen] = reports(*before, CPUENV, "run", *after.split())
    assert (seen["cpus"], seen["env"]["OMP_NUM_THREADS"], seen["env"]["MKL_NUM_THREADS"]) == (
        cpus,
        *[str(threads)] * 2,
    )


@needs_two_cpus
@pytest.mark.parametrize("shell", [False, True])
@pytest.mark.parametrize("mpirun", MPIRUNS)
def test_one_mpi_rank_keeps_the_plans_cpus(mpirun, shell):
    words = [mpirun, "--allow-run-as-root", "--mca", "plm_rsh_agent", "false", "-n", "1"]
    words = ["sh", "-c", f'{" ".join(words)} "$@"', "-"] if shell else words
    for flags, cpus in (["--cpu0", "use"], MASK), (["--cpus", MASK[1]], MASK[1:2]):
        [seen] = reports(CPUENV, "run", *flags, *words)
        assert (seen["cpus"], seen["env"]["OMP_NUM_THREADS"]) == (cpus, str(len(cpus)))


@pytest.mark.parametrize(
    ("line", "environ", "is_off"),
    [
        ("mpirun -n 4 x", {}, True),
        ("mpirun -H localhost:4 x", {}, True),
        ("mpirun --host a:2,b:2 x", {}, False),
        ("mpirun --hostfile hosts x", {}, False),
        ("mpirun x", {"SLURM_JOB_NUM_NODES": "2"}, False),
        ("python x", {}, False),
    ],
)
def test_mpis_binding_stays_for_ranks_on_other_machines(line, environ, is_off, tmp_path):
    script = write(tmp_path, {"job.sh": line}) / "job.sh"
    for command in ["sh", "-c", line], ["sh", str(script)]:
        assert bool(changes_for(inspect_program(locate("sh")), command, environ)) == is_off


@needs_two_cpus
@pytest.mark.parametrize(
    "start", [["env", "PYTHONPATH=/x", sys.executable], [sys.executable, "-I"]]
)
def test_the_hook_needs_no_pythonpath(start):
    [seen] = json_lines(cpuenv("run", *SECOND_OF_TWO, *start, "-c", REPORT).stdout)
    assert seen["cpus"] == show("--trainers", "2")["plan"]["slices"][1]


def test_outside_a_job_nothing_of_ours_loads():
    code = "import sys; print([n for n in sys.modules if 'cpuenv' in n and 'editable' not in n])"
    assert python(code).stdout == "[]\n"
    unset = 'eval $(cpuenv export); eval $(cpuenv export --unset); "$@"'
    assert python(code, under=["sh", "-c", unset, "-"]).stdout == "[]\n"


@pytest.fixture
def copy(tmp_path):
    """Another cpuenv, in a folder with a colon, and the words that run it."""
    shutil.copytree(PROJECT / "cpuenv", tmp_path / "a:b/cpuenv")
    return tmp_path / "a:b"


@needs_two_cpus
def test_a_colon_in_the_install_path(copy):
    [seen] = reports(sys.executable, "-m", "cpuenv", "run", *SECOND_OF_TWO, cwd=copy)
    assert seen["cpus"] == show("--trainers", "2")["plan"]["slices"][1]


def test_uninstalling_during_a_job_gives_at_most_warnings(tmp_path, faults):
    shutil.copytree(PROJECT / "cpuenv", tmp_path / "cpuenv")
    code = f"""
        import os, shutil
        shutil.rmtree("{tmp_path}/cpuenv")
        os.environ["OMP_NUM_THREADS"] = "1"
        import multiprocessing
        print(multiprocessing.Pool(2).map(abs, (-1, -2)))
    """
    without_cpuenv = f"{sys.base_prefix}/bin/python3", "-c", inspect.cleandoc(code)
    done = run(sys.executable, "-m", "cpuenv", "run", "-q", *without_cpuenv, cwd=tmp_path)
    assert done.stdout == "[1, 2]\n"
    assert {line[:16] for line in done.stderr.splitlines()} == {"cpuenv: warning:"}
    assert "ModuleNotFoundError" in faults.read()


@pytest.mark.parametrize(
    ("flags", "env", "is_reached"),
    [
        ("-u", {}, True),
        ("-I", {}, True),
        ("-W ignore -uS", {}, False),
        ("", {"CPUENV_HOOK": "off"}, False),
    ],
)
def test_the_summary_promises_only_what_the_hook_can_reach(flags, env, is_reached):
    err = cpuenv(
        "run", "--trainers", "2", sys.executable, *flags.split(), "-c", "''", "-S", env=env
    ).stderr
    assert ("take a slice each" in err, "will not run" in err) == (is_reached, not is_reached)


def test_on_windows_ranks_do_not_bind_and_only_programs_are_found(tmp_path):
    for name in "python", "python.bat":
        (tmp_path / name).touch(0o755)
    python(f"""
        import os, sys, cpuenv
        from cpuenv.job.program import locate
        del os.sched_getaffinity, os.sched_setaffinity
        assert cpuenv.plan(trainers=2, rank=1, threads=1).env["KMP_AFFINITY"] == "none"
        sys.platform, os.environ["PATH"] = "win32", "{tmp_path}"
        assert locate("python") == locate("python.bat") == "{tmp_path}/python.bat"
    """)
