"""The pure parts of the run-time."""

import signal
import threading
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpuenv.errors import tolerate
from cpuenv.libraries.catalog import VARIABLES
from cpuenv.libraries.library import PROCESS, Pool
from cpuenv.libraries.patching import around
from cpuenv.policy.allotment import PLAN, POOL, TASK, THREAD, TUNER, WORKER, Allotment
from cpuenv.policy.handoff import VARIABLE, Handoff, read_handoff
from cpuenv.policy.sharing import OpenTasks, share
from cpuenv.policy.variables import change
from cpuenv.runtime.overrides import Overrides

EIGHT = Handoff({"maker": "run", "threads": 8, "base": "0-7", "slice": "0-7::"})
OMP, MKL, POLARS, OPENCV = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS"),
    *("POLARS_MAX_THREADS", "OPENCV_FOR_THREADS_NUM"),
)


@given(st.integers(1, 512), st.integers(1, 512), st.none() | st.integers(0, 9999))
def test_the_tasks_that_run_at_once_fit_the_budget(budget, workers, tasks):
    at_once = workers if tasks is None else max(1, min(workers, tasks))
    threads = share(budget, workers, tasks)
    assert threads == 1 or threads * at_once <= budget
    assert (threads + 1) * at_once > budget


def test_open_tasks_are_counted_until_the_program_can_see_timing():
    tasks = OpenTasks(4, 8)
    assert [share(8, 4, tasks.submit()) for _ in range(5)] == [8, 4, 2, 2, 2]
    tasks.note_timing()
    assert tasks.submit() is None


def test_another_threads_calls_change_nothing_for_the_owner():
    tasks, counts = OpenTasks(4, 8), []
    other = threading.Thread(target=lambda: (counts.append(tasks.submit()), tasks.note_timing()))
    other.start()
    other.join()
    assert [*counts, tasks.submit()] == [None, 1]


def after(*steps):
    """Each step is an allotment, or what the job writes. Return the variables, and the job's."""
    environ, overrides = {OMP: "8", MKL: "8", VARIABLE: EIGHT.encode()}, Overrides()
    for step in steps:
        if isinstance(step, dict):
            change(environ, step)
            change(environ, overrides.changes_for(environ))
        else:
            plan = step.applied_to(read_handoff(environ))
            change(environ, overrides.changes_for(environ, plan, **step.more_counts(VARIABLES)))
    counts = [environ.get(name) for name in (OMP, MKL, POLARS, OPENCV)]
    return " ".join(count or "-" for count in counts), list(overrides.settings(environ))


@pytest.mark.parametrize(
    ("steps", "counts", "own"),
    [
        ([Allotment(WORKER, 2)], "2 2 2 2", []),
        ([Allotment(POOL, 2)], "8 8 2 -", []),
        ([Allotment(POOL, 2), Allotment(TASK, 4), Allotment(TASK, 8)], "8 8 2 8", []),
        ([Allotment(THREAD, 4)], "4 4 - -", []),
        ([Allotment(TUNER, 1), Allotment(PLAN, 8)], "8 8 - -", []),
        ([{OMP: "3,1"}], "3,1 3 - -", [OMP]),
        ([{OMP: "3"}, {OMP: "8"}], "8 8 - -", []),
        ([{OMP: "2"}, Allotment(TASK, 2), Allotment(TASK, 8)], "2 2 - 8", [OMP]),
        ([{MKL: "5"}, Allotment(TASK, 2)], "2 5 - 2", [MKL]),
        ([{POLARS: "3"}, Allotment(WORKER, 2)], "2 2 3 2", [POLARS]),
        ([{OMP: None}], "- - - -", []),
        ([{OMP: "many"}], "many - - -", [OMP]),
        ([{VARIABLE: None, OMP: "1"}], "1 8 - -", []),
    ],
)
def test_our_variables_follow_allotments_and_the_job(steps, counts, own):
    assert after(*steps) == (counts, own)


def test_a_pool_is_the_jobs_while_it_has_the_jobs_size():
    size, overrides = [1], Overrides()
    facts = {"name": "blas", "key": "blas:/a.so", "scope": PROCESS, "uses_openmp": False}
    pool = Pool(read=lambda: size[0], write=None, **facts)
    overrides.note_our_sizes([pool])
    for size[0], is_chosen in (1, False), (3, True), (3, True), (1, False):
        overrides.look_at_sizes([pool], 8)
        assert overrides.has("blas") == is_chosen


def test_a_patch_that_fails_warns_once_and_the_original_runs(capfd):
    owner = types.SimpleNamespace(double=lambda number: 2 * number)

    @around(owner, "double")
    def failing(number):
        yield (number.missing,), {}

    assert [owner.double(1), owner.double(2)] == [2, 4]
    assert capfd.readouterr().err.count("stands aside (AttributeError") == 1


@pytest.mark.parametrize("handler", [lambda n, frame: int("x"), lambda *given: int("x")])
def test_what_a_signal_handler_raises_is_never_tolerated(handler):
    earlier = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(ValueError), tolerate(Exception):
            signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    with tolerate(Exception):
        handler(0, None)
