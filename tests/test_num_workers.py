"""--num-workers: the search on made-up times, and real loaders that must give the right batches."""

import json
import sys

import pytest
from emulated import JOBS
from hypothesis import given
from hypothesis import strategies as st
from support import CPUENV, python, run

from cpuenv.job.program import usual_python
from cpuenv.loading.search import Batch, Search
from cpuenv.tune.candidates import space_for

takes_long = pytest.mark.frameworks  # each starts torch, some of them several times
JOB = [sys.executable, JOBS / "loaders.py"]


def under(count, *words, **options):
    return run(CPUENV, "run", "-q", "--num-workers", count, *words, **options)


def pace(workers, waits, cpu, using, cpus, lanes):
    """Seconds a batch, where storage serves `lanes` workers at once."""
    if not workers:
        return waits + cpu + using
    return max(using, (waits + cpu) / workers, cpu / cpus, waits / lanes) + 0.0005


@given(
    waits=st.sampled_from([0, 0.01, 0.1, 0.6]),
    cpu=st.sampled_from([0.0001, 0.01, 0.1]),
    using=st.sampled_from([0.002, 0.02, 0.1]),
    cpus=st.sampled_from([2, 16]),
    lanes=st.sampled_from([4, 999]),
    first=st.sampled_from([0, 4, 32]),
)
def test_the_search_ends_near_the_fewest_workers_that_are_fast(
    waits, cpu, using, cpus, lanes, first
):
    search, times = Search(first, cpus), (waits, cpu, using, cpus, lanes)
    while not search.is_settled:
        loading = cpu + waits * max(1, search.current / lanes)
        waiting = pace(search.current, *times) - using
        if search.add(Batch(waiting=waiting, using=using, loading=loading, loading_cpu=cpu)):
            search.decide(0, 64)
    paces = [pace(workers, *times) for workers in range(65)]
    assert paces[search.current] <= min(paces) / 0.9
    fewest = next(n for n, each in enumerate(paces) if each <= paces[search.current])
    assert search.current <= 1.5 * fewest + 1


def test_the_search_keeps_within_a_limit_that_falls():
    search, most = Search(0, 2), 8
    for step in range(4000):
        most = 3 if step == 2000 else most
        if search.add(Batch(waiting=1 / max(1, search.current), using=0.01, loading=1)):
            search.decide(0, most)
            assert search.current <= most
    assert search.current == 3


@pytest.mark.frameworks
def test_any_change_of_the_count_gives_the_same_batches():
    assert run(sys.executable, JOBS / "changing_counts.py", timeout=400).stdout == "same\n"


COUNTING = [[n, n + 1] for n in range(0, 48, 2)]


@pytest.mark.parametrize(
    ("count", "job", "why"),
    [
        (2, "unpicklable spawn", "cannot be pickled"),
        (2, "unguarded", "no __main__ guard"),
        ("auto", "open_file", "an open file"),
        (2, "database", "sqlite3.Connection"),
        (2, "fails_in_a_worker", "ZeroDivisionError"),
        (2, "batch_that_cannot_be_sent", "a worker failed"),
        (2, "on_a_device", "device meta"),
        ("auto", "in_a_daemon", "daemon"),
    ],
)
@takes_long
def test_a_script_that_is_not_ready_stays_at_none(count, job, why, tmp_path):
    done = under(count, *JOB, *job.split(), cwd=tmp_path)
    assert json.loads(done.stdout) == COUNTING
    [line] = done.stderr.splitlines()
    assert "stays at 0 workers" in line
    assert why in line


@pytest.mark.parametrize(
    ("count", "job", "why"),
    [
        (3, "own_generator", "its own random generator"),
        (1, "changed_attribute", "changes it"),
        (3, "changed_array", "changes it"),
        (3, "changed_global", "changes it"),
        ("auto", "counter", "as it is read"),
        (3, "stream", "IterableDataset"),
        (3, "subclass", "in its own way"),
    ],
)
@takes_long
def test_the_batches_are_those_without_the_flag(count, job, why):
    done = under(count, *JOB, job)
    assert done.stdout == run(*JOB, job).stdout
    assert why in done.stderr.splitlines()[-1]


@takes_long
def test_every_start_method_gives_the_same_batches_on_one_thread():
    none = json.loads(under(0, *JOB, "seeded").stdout)
    assert {(row[1], row[2]) for row in none} == {(0, 1)}
    for method in "spawn", "forkserver":
        done = under(1, *JOB, "seeded", method)
        assert (json.loads(done.stdout), done.stderr) == ([[r[0], 1, *r[2:]] for r in none], "")


@takes_long
def test_two_ranks_see_other_samples_and_other_noise():
    lines = under("auto", "--trainers", "2", "--spawn", *JOB, "ranks").stdout.splitlines()
    rows = [row for line in lines for row in json.loads(line)]
    assert sorted(row[0] for row in rows) == list(range(48))
    assert len({draw for row in rows for draw in row[3:]}) == 3 * 48


@takes_long
def test_auto_settles_within_one_epoch_and_names_the_flag():
    line = under("auto", "--threads", "auto", *JOB, "slow_storage").stderr
    assert "--num-workers: settled on" in line
    assert int(line.split("; --num-workers ")[1].split()[0]) > 1


def test_without_the_flag_none_of_it_loads():
    code = "import sys, torch; list(torch.utils.data.DataLoader([1]))\n"
    code += "print([name for name in sys.modules if 'cpuenv.loading' in name])"
    assert python(code, under=[CPUENV, "run"]).stdout == "[]\n"


@pytest.mark.parametrize(("wish", "counts"), [("auto", 7), (2, 0), (None, 0)])
def test_tune_searches_the_count_only_for_auto(wish, counts):
    space = space_for({"num_workers": wish}, usual_python(), spawn=False)
    assert len({space.candidate(each) for each in space.workers(space.default)}) == counts


@pytest.mark.frameworks
def test_doctor_shows_the_wait_of_a_loop_that_only_sleeps():
    done = run(CPUENV, "doctor", "--seconds", "15", "--", *JOB, "slow_storage", status=1)
    said = " ".join(done.stdout.split())
    assert all(words in said for words in ("steps/s", "loader-bound", "--num-workers auto"))
    assert "was idle" not in said
