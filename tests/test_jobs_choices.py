"""What a job chooses after cpuenv wins, and no count of ours makes it hang."""

import sys
from pathlib import Path

import pytest
from support import CPUENV, MASK, cpuenv, needs_two_cpus, python, reports

pytestmark = needs_two_cpus
RUN = [CPUENV, "run", "-q", "--cpus", f"{MASK[0]},{MASK[1]}"]
HOGWILD = """
    import multiprocessing, os
    {start}
    import torch
    layer = torch.nn.Linear(512, 512)

    def step():
        layer(torch.ones(512, 512)).exp()
        os.write(1, b"%d " % torch.get_num_threads())

    step()
    workers = [multiprocessing.get_context("fork").Process(target=step) for _ in range(2)]
    for action in "start", "join":
        [getattr(worker, action)() for worker in workers]
"""
FREES = """
blocks = [bytearray(1 << 20) for _ in range(480)]
resident = lambda: int(open("/proc/self/statm").read().split()[1]) >> 8
full = resident(); del blocks; print(480 - (full - resident()))
"""
HUGE = "import numpy; a = numpy.ones(20_000_000); "
HUGE += "print(open('/proc/self/smaps_rollup').read().split('AnonHugePages:')[1].split()[0])"
MODE = Path("/sys/kernel/mm/transparent_hugepage/enabled")


@pytest.mark.parametrize(
    ("start", "before", "inside", "counts"),
    [
        ("os.environ['OMP_NUM_THREADS'] = '1'", [], [], "1 1 1"),
        ("os.environ.setdefault('OMP_NUM_THREADS', '1')", [], [], "2 1 1"),
        ("", ["env", "OMP_NUM_THREADS=1"], [], "2 1 1"),
        ("", [], ["env", "OMP_NUM_THREADS=1"], "1 1 1"),
    ],
)
def test_hogwild_ends(start, before, inside, counts):
    done = python(HOGWILD.format(start=start), under=[*before, *RUN, *inside])
    assert done.stdout.strip() == counts
    assert ("--threads 1" in done.stderr) == bool(before)


def test_a_child_forked_after_scikit_learns_team_ends():
    code = """
        import numpy, os
        from sklearn.cluster import KMeans
        fit = lambda: KMeans(4, n_init=1).fit(numpy.random.rand(3000, 8))
        fit()
        if not os.fork():
            fit()
            os._exit(0)
        assert os.wait()[1] == 0
    """
    python(code, under=RUN)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("e['OMP_NUM_THREADS'] = '1'", "1 1"),
        ("e.update(OMP_NUM_THREADS='1'); e['OMP_NUM_THREADS'] = '5,2'", "5 5"),
        ("e['MKL_NUM_THREADS'] = '2'; e['OMP_NUM_THREADS'] = '1'", "2 1"),
        (
            "e['OMP_NUM_THREADS'] = '1'; e['MKL_NUM_THREADS'] = '3'; e['OMP_NUM_THREADS'] = '4'",
            "3 4",
        ),
        ("del e['OMP_NUM_THREADS']", ""),
        ("e = {**e, 'OMP_NUM_THREADS': '1'}", "1 1"),
    ],
)
def test_our_stronger_counts_follow_the_jobs(change, expected):
    show = "echo $MKL_NUM_THREADS $OPENBLAS_NUM_THREADS"
    code = f"import os, subprocess; e = os.environ; {change}; "
    code += f"subprocess.run({show!r}, shell=True, env=e)"
    assert python(code, under=RUN, env={"OPENBLAS_NUM_THREADS": "9"}).stdout.strip() == expected


@pytest.mark.parametrize("trainers", ["1", "2"], ids=["plans anew", "ready slice"])
def test_a_ranks_own_count_wins(trainers):
    rank = ["env", "LOCAL_RANK=1", "LOCAL_WORLD_SIZE=2", "OMP_NUM_THREADS=3"]
    [seen] = reports(*RUN, "--trainers", trainers, *rank)
    assert (seen["cpus"], seen["env"]["OMP_NUM_THREADS"], seen["env"]["MKL_NUM_THREADS"]) == (
        [MASK[1]],
        "3",
        "3",
    )


@pytest.mark.parametrize(
    ("flags", "env"), [(["--threads", "2"], {}), ([], {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"})]
)
def test_no_warning_where_the_count_was_asked_for_or_a_launchers(flags, env):
    assert cpuenv(*RUN[1:], *flags, "true", env={"OMP_NUM_THREADS": "1", **env}).stderr == ""


@pytest.mark.parametrize(
    "start",
    [
        "subprocess.run(child, env={**os.environ, name: '65536'})",
        "os.environ[name] = '65536'; subprocess.run(child)",
        "subprocess.run(['env', f'{name}=65536', *child])",
    ],
)
def test_a_childs_trim_threshold_wins(start):
    code = "import os, subprocess, sys; name = 'MALLOC_TRIM_THRESHOLD_'\n"
    code += f"child = [sys.executable, '-c', {FREES!r}]; subprocess.run(child)\n{start}"
    ours, its_own = map(int, python(code, under=RUN).stdout.split())
    assert its_own < 8 < 400 < ours


@pytest.mark.skipif(
    "[madvise]" not in (MODE.read_text() if MODE.exists() else ""),
    reason="needs huge pages on request",
)
@pytest.mark.parametrize("where", ["before", "wrapper", "script"])
def test_no_huge_pages_if_the_job_wants_none(where):
    off = ["env", "NUMPY_MADVISE_HUGEPAGE=0"]
    under = {"before": [*off, *RUN], "wrapper": [*RUN, *off], "script": RUN}[where]
    start = "import os; os.environ['NUMPY_MADVISE_HUGEPAGE'] = '0'\n" * (where == "script")
    assert int(python(start + HUGE, under=under).stdout) <= 4096  # what Python itself began with


def test_deepspeeds_own_binding_gets_no_kmp_affinity():
    code = "import os; assert 'KMP_AFFINITY' not in os.environ"
    cpuenv("run", sys.executable, "-c", code, "--bind_cores_to_rank")


def test_a_new_variable_is_the_jobs_even_at_a_count_that_ours_once_had():
    code = """
        import os, subprocess
        ours, os.environ["OMP_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"], "400"
        subprocess.run("true")
        os.environ.update(OMP_NUM_THREADS=ours, OPENBLAS_NUM_THREADS="400")
        subprocess.run(["printenv", "OPENBLAS_NUM_THREADS"])
    """
    assert python(code, under=[CPUENV, "run", "-q"]).stdout == "400\n"
