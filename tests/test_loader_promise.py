"""Under --num-workers a script gets what torch would give it, and cannot notice added workers."""

import json
import subprocess
import sys
from typing import Any, NamedTuple

import pytest
from emulated import JOBS
from support import is_running, json_lines, run, wait_until

pytestmark = pytest.mark.frameworks


class Done(NamedTuple):
    seen: Any
    said: str


@pytest.fixture(scope="module")
def server():
    command = [sys.executable, "-W", "ignore", JOBS / "loader_cases.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as it:
        yield it


@pytest.fixture
def case(server, tmp_path):
    def case(wish, words, status=0):
        print(tmp_path, wish, words, file=server.stdin, flush=True)
        code = int(server.stdout.readline())
        out, said = ((tmp_path / name).read_text() for name in ("out", "err"))
        assert code == status, said
        return Done(json.loads(out or "null"), said)

    return case


def test_generated_programs_get_what_torch_gives():
    covered = json.loads(run(sys.executable, JOBS / "differential.py", 0, 10, timeout=600).stdout)
    assert covered["programs"] == 10
    assert covered["auto changes"] > 0 < covered["fixed changes"]


@pytest.mark.parametrize(
    ("wish", "words"),
    [
        ("auto", "generator_from_init"),
        ("auto", "shards different"),
        ("auto", "shards equal"),
        (6, "shards equal"),
        ("auto", "shared_generator 0"),
        (6, "shared_generator 0.01"),
        ("auto", "persistent_and_changed reset"),
        ("auto", "persistent_and_changed kept"),
        ("auto", "dropped_with_a_bound_method"),
        (3, "dropped_with_a_bound_method"),
        (2, "reused_list"),
        (2, "numpy_generator"),
        ("auto", "numpy_generator"),
        ("auto", "timed_out"),
        (2, "on_a_stand_in_device 0"),
        (0, "on_a_stand_in_device 0"),
        (3, "on_a_stand_in_device 1"),
    ],
)
def test_the_result_is_that_without_cpuenv(case, wish, words):
    assert case(wish, words).seen == case("bare", words).seen


def test_a_script_with_workers_keeps_its_dataset_from_changes_in_place(case):
    assert case("auto", "scaled_in_place").seen == [50] * 5
    assert "warning" in case(0, "scaled_in_place").said


@pytest.mark.parametrize("workers", [0, 2])
def test_the_same_state_gives_the_same_noise_at_any_count_and_another_gives_other(case, workers):
    for way in "reseed", "restore":
        first, second = case("auto", f"repeated {workers} {way}").seen
        assert first == second == case(3, f"repeated {workers} {way}").seen[0]
    first, second = case("auto", f"repeated {workers} neither").seen
    assert len({draw for row in first + second for draw in row[1:]}) == 3 * 80


def test_noise_follows_the_seeds_that_worker_init_fn_sets(case):
    def numpys(rows):
        return [row[2] for row in rows]

    first, second = case("auto", "seeded_by_init 0").seen
    assert [first, second] == case(0, "seeded_by_init 0").seen == case(5, "seeded_by_init 0").seen
    assert numpys(first) == numpys(second) != numpys(case("auto", "seeded_by_init 9").seen[0])
    assert first != second


def test_like_seeded_ranks_with_the_same_indices_get_the_same_noise(case):
    assert case("auto", "like_seeded_rank 0").seen == case("auto", "like_seeded_rank 1").seen


def test_a_newly_seeded_generator_does_not_repeat_the_noise_without_workers(case):
    epochs = case("auto", "new_generator_each_epoch").seen
    assert len({draw for rows in epochs for row in rows for draw in row[1:]}) == 3 * 3 * 24
    assert epochs == case(2, "new_generator_each_epoch").seen


@pytest.mark.parametrize(("wish", "workers"), [("auto", 2), ("auto", 0), (0, 0), (2, 0)])
def test_a_prefetching_thread_leaves_the_trainers_generators_alone(case, wish, workers):
    assert case(wish, f"prefetched {workers}").seen == [True, True, 100]


@pytest.mark.parametrize("wish", ["auto", 2])
def test_a_sampler_that_keeps_its_position_is_not_read_ahead(case, wish):
    done = case(wish, "sampler_with_a_position")
    assert done.seen == list(range(4, 161, 4))
    assert "stays at 0 workers" in done.said
    assert "sampler keeps its position" in done.said


def test_another_sampler_of_the_scripts_gets_workers(case):
    done = case("auto", "own_sampler")
    assert done.seen == list(reversed(range(160)))
    assert "stays" not in done.said


@pytest.mark.parametrize(
    ("wish", "cause"),
    [("auto", "polars"), ("auto", "threads"), ("auto", "tokenizer"), (2, "threads"), (2, "late")],
)
def test_what_hangs_in_a_worker_ends_at_none(case, wish, cause):
    done = case(wish, f"hangs {cause}")
    assert done.seen == [list(range(160)), 0]
    assert "stays at 0 workers" in done.said


@pytest.mark.parametrize(("wish", "cause"), [("auto", "gradient"), (2, "gradient"), (2, "late")])
def test_a_batch_that_cannot_be_sent_ends_at_none(case, wish, cause):
    done = case(wish, f"unsendable {cause}")
    assert done.seen == list(range(800))
    assert "stays at 0 workers" in done.said


@pytest.mark.parametrize("wish", ["auto", 4])
def test_workers_share_no_file_offset_or_socket_with_the_trainer(case, wish):
    assert case(wish, "cached_file").seen == list(range(2000))
    done = case(wish, "raw_socket")
    assert done.seen == [list(range(160)), True]
    assert "stays at 0 workers" in done.said


@pytest.mark.parametrize(
    ("wish", "words"), [("auto", "native"), ("auto", "column"), (2, "column 50"), (2, "data 50")]
)
def test_what_the_loop_changes_is_never_stale(case, wish, words):
    done = case(wish, f"changed_by_the_loop {words}")
    assert done.seen == 0
    assert "stays at 0 workers" in done.said


def test_a_fixed_count_warns_of_a_difference_that_only_the_trial_finds(case):
    assert "warning" in case(2, "changed_by_the_loop native").said
    assert "own objects" in case(2, "updated_objects").said


def test_a_batch_of_the_datasets_own_objects_keeps_the_count(case):
    done = case("auto", "updated_objects")
    assert done.seen == 800
    assert "own objects" in done.said


@pytest.mark.parametrize(("wish", "name"), [("auto", "SIGTERM"), (2, "SIGUSR1"), (2, "SIGINT")])
def test_only_the_trainer_handles_a_signal_to_its_group(case, wish, name):
    done = case(wish, f"signalled {name}")
    assert done.seen == [list(range(400)), True]
    assert "stays" not in done.said


@pytest.mark.parametrize("name", ["SIGKILL", "SIGSTOP"])
def test_the_trainer_goes_on_without_an_added_worker(case, name):
    done = case(2, f"worker_gets {name}")
    assert done.seen == list(range(400))
    assert "stays at 0 workers" in done.said


def test_the_death_of_one_of_the_scripts_own_workers_raises_as_in_torch(case):
    assert case("auto", "own_worker_killed").seen is True


def test_added_workers_end_when_the_trainer_dies(case, tmp_path):
    case(2, "trainer_killed", status=-9)
    workers = (tmp_path / "workers").read_text().split()
    assert len(workers) >= 2
    wait_until(lambda: not any(map(is_running, workers)))


def test_a_fixed_count_works_in_a_joblib_worker(case):
    assert case("bare", "in_joblib").seen == [2, 2]


def test_added_workers_leave_the_start_method_open(case):
    assert case(2, "start_method_left_open").seen == 2


@pytest.mark.parametrize("where", ["sparse", "windows"])
def test_there_is_a_search(case, where):
    done = case("auto", f"searched {where}")
    assert done.seen is True
    assert "warning" not in done.said


def test_workers_that_are_slow_to_start_are_not_multiplied(case):
    done = case("auto", "slow_to_start")
    assert done.seen[0] == done.seen[1] <= 24
    assert "persistent_workers=True" in done.said.splitlines()[-1]


@pytest.mark.parametrize(
    ("kind", "words"), [("stream", "it has 4 shards"), ("stateful", "StatefulDataLoader iterates")]
)
def test_a_loader_that_is_left_alone_gets_one_line_of_what_to_write(case, kind, words):
    done = case(2, f"left_alone {kind}")
    [line] = done.said.splitlines()
    assert words in line
    assert "Write num_workers=2 in the script" in line
    assert done.seen == case("bare", f"left_alone {kind}").seen


def test_the_job_ends_with_a_line_for_each_loader_as_status_has_them(case):
    done = case("auto", "several_loaders")
    lines = done.said.partition("the end\n")[2].splitlines()
    assert len(lines) == len(done.seen) == 4
    for line, loader in zip(lines, done.seen):
        assert set(loader) == {"name", "workers", "wait", "reason"}
        assert loader["name"].startswith("loader_cases.py:")
        assert loader["name"] in line
    training, stream, validation, _ = lines
    assert "(900 of Slow)" in training
    assert "the wait for data went from" in training
    assert "(Stream) stays at 0 workers" in stream
    assert "(100 of Slow)" in validation


@pytest.mark.parametrize("framework", ["trainer", "lightning"])
def test_a_resumed_job_ends_with_the_weights_of_an_unbroken_one(framework, tmp_path):
    job = [sys.executable, "-W", "ignore", JOBS / "resuming.py", framework, "bare", "auto"]
    done = run(*job, env={"HF_HUB_OFFLINE": "1"}, cwd=tmp_path, timeout=600)
    results = json_lines(done.stdout)
    assert len(results) == 4
    assert [each for each in results if each["runs"][0] != each["runs"][1]] == []
    assert "--num-workers: resuming.py:" in done.stderr
