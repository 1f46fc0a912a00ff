"""The pure parts of the run-time."""

import json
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
from cpuenv.policy import process
from cpuenv.policy.handoff import VARIABLE, Handoff, Launch
from cpuenv.policy.process import Context, GotShare, Loader, PoolWorker, Rank, TookTask, Worker
from cpuenv.policy.sharing import OpenTasks, share
from cpuenv.policy.state import ProcessState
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
    """Each step is an event, or what the job writes. Return the variables, and the job's."""
    environ, overrides = {OMP: "8", MKL: "8", VARIABLE: EIGHT.encode()}, Overrides()
    state = ProcessState(plan=EIGHT)
    for step in steps:
        if isinstance(step, dict):
            change(environ, step)
            change(environ, overrides.changes_for(environ))
        else:
            state, settings = step.decide(state, Context(environ=environ, known=VARIABLES))
            if settings.follows:
                change(
                    environ, overrides.changes_for(environ, settings.children, settings.more_counts)
                )
    counts = [environ.get(name) for name in (OMP, MKL, POLARS, OPENCV)]
    return " ".join(count or "-" for count in counts), list(overrides.settings(environ))


@pytest.mark.parametrize(
    ("steps", "counts", "own"),
    [
        ([Worker(threads=2)], "2 2 2 2", []),
        ([PoolWorker(threads=2, budget=8)], "8 8 2 -", []),
        (
            [PoolWorker(threads=2, budget=8), TookTask(threads=4), TookTask(threads=8)],
            "8 8 2 8",
            [],
        ),
        ([process.ThreadTookTask(threads=4)], "4 4 - -", []),
        ([process.Tuned(threads=1), process.ThreadsEnded(budget=8)], "8 8 - -", []),
        ([{OMP: "3,1"}], "3,1 3 - -", [OMP]),
        ([{OMP: "3"}, {OMP: "8"}], "8 8 - -", []),
        ([{OMP: "2"}, TookTask(threads=2), TookTask(threads=8)], "2 2 - 8", [OMP]),
        ([{MKL: "5"}, TookTask(threads=2)], "2 5 - 2", [MKL]),
        ([{POLARS: "3"}, Worker(threads=2)], "2 2 3 2", [POLARS]),
        ([{OMP: None}], "- - - -", []),
        ([{OMP: "many"}], "many - - -", [OMP]),
        ([{VARIABLE: None, OMP: "1"}], "1 8 - -", []),
    ],
)
def test_our_variables_follow_events_and_the_job(steps, counts, own):
    assert after(*steps) == (counts, own)


EXPORTED = Handoff({"maker": "export", "-trainers": 4, "threads": 4})
WITH_LOADERS = EIGHT.changed(threads=6, slice="0-7:6-7:")
ASKED = process.Replanned(plan=EIGHT, variables={}, is_request=True, has_options=True)
NARROWED = process.SawMask(mask=[2, 3])


def decided(plan, *events):
    """The process's budget and its reason, and what the last event has it write."""
    state = ProcessState(plan=plan)
    for event in events:
        state, settings = event.decide(state, Context(environ={}, known=VARIABLES))
    writes = [f"{settings.threads} in {settings.reach}"] * bool(settings.threads)
    writes += [f"CPUs {settings.cpus}"] * bool(settings.cpus)
    writes += ["unbinds"] * (settings.unbinds or "KMP_AFFINITY" in settings.variables)
    return state.plan and state.plan.threads, state.why, "; ".join(writes)


@pytest.mark.parametrize(
    ("plan", "events", "budget", "why", "writes"),
    [
        (EIGHT, [Worker(threads=2)], 2, "worker's share", "2 in free"),
        (EIGHT, [Loader(threads=1)], 1, "loader's share", "1 in free"),
        (WITH_LOADERS, [Loader(threads=3)], 1, "one thread", "1 in every; CPUs (6, 7); unbinds"),
        (EIGHT, [PoolWorker(threads=2, budget=8)], 8, "plan's count", ""),
        (EIGHT, [TookTask(threads=4)], 4, "task's share", "4 in free"),
        (EIGHT, [TookTask(threads=4), TookTask(threads=4)], 4, "task's share", ""),
        (EIGHT, [TookTask(threads=4), TookTask(threads=8)], 8, "task's share", "8 in free"),
        (EIGHT, [ASKED], 8, "apply()", "8 in every"),
        (EIGHT, [ASKED, TookTask(threads=2)], 8, "apply()", ""),
        (EIGHT, [ASKED, process.Forked(), TookTask(threads=2)], 2, "task's share", "2 in free"),
        (EIGHT, [process.WorkerInit(), GotShare(threads=4, why="")], 1, "one thread", ""),
        (EIGHT, [process.ThreadTookTask(threads=2)], 8, "plan's count", "2 in unshared"),
        (EIGHT, [process.ThreadsEnded(budget=8)], 8, "plan's count", "8 in free"),
        (EIGHT, [process.Tuned(threads=3), process.ThreadsEnded(budget=8)], 8, "", "3 in free"),
        (EIGHT, [process.Tuned(threads=2, cpus=(4, 5))], 8, "", "2 in free; CPUs (4, 5)"),
        (EIGHT, [process.Forked(team_would_hang=True)], 8, "", "1 in openmp"),
        (EIGHT, [process.Forked(cpus=(1,), was_binding=True)], 8, "", "CPUs (1,); unbinds"),
        (EIGHT, [NARROWED], 2, "narrowed", "2 in free; unbinds"),
        (EIGHT, [process.SawMask(mask=[2], is_openmps=True)], 8, "plan's count", ""),
        (EIGHT.changed(**{"-threads": 8}), [NARROWED], 8, "plan's count", ""),
        (EIGHT, [process.Tuned(cpus=(2, 3)), NARROWED], 8, "plan's count", ""),
        (EIGHT, [Rank(rank=1, ranks=2)], 8, "plan's count", ""),
        (EXPORTED, [Rank(rank=1, ranks=4)], 4, "rank's part", "unbinds"),
        (EXPORTED, [Rank(rank=1, ranks=8)], 2, "rank's part", "2 in free; unbinds"),
        (EXPORTED, [process.RankedUnderExport(launch=Launch("R", 0, 8))] * 2, 2, "part", ""),
        (EXPORTED, [Worker(threads=4)], 4, "worker's share", "unbinds"),
        (None, [Worker(threads=2)], None, "", ""),
        (None, [process.WorkerInit()], None, "one thread", "1 in every; unbinds"),
    ],
)
def test_what_each_event_calls_for(plan, events, budget, why, writes):
    seen = decided(plan, *events)
    assert (seen[0], seen[2]) == (budget, writes)
    assert why in seen[1]


@pytest.mark.parametrize(
    "role",
    [Worker(threads=2), Loader(threads=2), PoolWorker(threads=2, budget=4), Rank(rank=0, ranks=2)],
)
def test_a_role_travels_as_plain_data(role):
    arrived = process.role_from(json.loads(json.dumps(role._asdict())))
    assert (arrived, type(arrived)) == (role, type(role))


def test_a_pool_is_the_jobs_while_it_has_the_jobs_size():
    size, overrides = [1], Overrides()
    facts = {"name": "blas", "key": "blas:/a.so", "scope": PROCESS, "uses_openmp": False}
    pool = Pool(read=lambda: size[0], write=None, **facts)
    overrides.note_our_sizes([pool])
    for size[0], is_chosen in (1, False), (3, True), (3, True), (1, False):
        overrides.look_at_sizes([pool], 8)
        assert overrides.has("blas") == is_chosen


def test_a_patch_that_fails_warns_once_and_the_original_runs(capfd, faults):
    owner = types.SimpleNamespace(double=lambda number: 2 * number)

    @around(owner, "double")
    def failing(number):
        yield (number.missing,), {}

    assert [owner.double(1), owner.double(2)] == [2, 4]
    assert capfd.readouterr().err.count("stands aside (AttributeError") == 1
    assert "no attribute 'missing'" in faults.read()


@pytest.mark.parametrize("handler", [lambda n, frame: int("x"), lambda *given: int("x")])
def test_what_a_signal_handler_raises_is_never_tolerated(handler, faults):
    earlier = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(ValueError), tolerate(Exception):
            signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    with tolerate(Exception):
        handler(0, None)
    assert faults.read().count("ValueError") == 1
