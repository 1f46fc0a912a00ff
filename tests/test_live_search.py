"""The searches of --threads auto, on simulated jobs whose true cost is known."""

import random
import sys

import pytest
from machines import machine_of, plan_of, server
from support import PROJECT, run

from cpuenv.policy.places import Places
from cpuenv.steps.lockstep import CYCLE_STEPS, Lockstep
from cpuenv.steps.search import Search

SERVER = machine_of(server(2, 16, 2, split=True, l3_groups=4))
PLACES = Places(SERVER, SERVER.allowed[1:], 63)
TABLES = PROJECT.parent / "shared/scaling/boosting.csv"
HYBRID = server(1, 12, 2) | {"sys/devices/cpu_core/cpus": "0-11"}


def best_at(threads):
    return lambda placed, step: 0.1 * (threads / placed.threads + placed.threads / threads)


def simulate(cost, steps, seed=0, search=None, noise=0.05):
    search, draw = search or Search(lambda: PLACES, PLACES.start), random.Random(seed)
    used = []
    for step in range(steps):
        used.append(search.current)
        search.after_step(cost(search.current, step) * draw.lognormvariate(0, noise))
    return search, used


@pytest.mark.parametrize(
    ("files", "options", "threads"),
    [
        (server(2, 16, 2), {}, 32),
        (server(1, 16, 1), {}, 14),
        (server(1, 8, 1), {}, 7),
        (server(2, 16, 2), {"trainers": 4, "loaders": 2}, 7),
        (HYBRID, {}, 6),
    ],
)
def test_the_start(files, options, threads):
    assert plan_of(files, threads="auto", **options).threads == threads


def test_candidates_keep_to_the_slice_and_the_quota():
    places = Places(SERVER, list(range(4, 40)), 5)
    every = [*places.named(), *places.rungs(), places.near(places.start, 1.5)]
    assert all(each.threads <= 5 and set(each.cpus) <= set(range(4, 40)) for each in every)
    assert {(each.threads, len(each.cpus)) for each in PLACES.named()} == {
        (32, 63), (16, 16), (30, 31), (62, 63), (8, 8),
    }  # fmt: skip


def test_a_socket_that_another_job_uses_is_passed_over():
    loads = dict.fromkeys(range(16), 1.0)
    assert Places(SERVER, SERVER.allowed, 64, loads).socket_cores == tuple(range(16, 32))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("threads", [1, 4, 16, 62])
@pytest.mark.parametrize("kind", [Search, Lockstep])
def test_a_planted_optimum(kind, threads, seed):
    cost = best_at(threads)
    search, _ = simulate(cost, 600, seed, kind(lambda: PLACES, PLACES.start))
    assert cost(search.best, 0) <= (1.1 if kind is Search else 1.26) * 0.2


def test_a_clear_loser_is_dropped_after_two_steps():
    _, used = simulate(lambda placed, step: 0.1 if placed == PLACES.start else 0.5, 90)
    assert sum(placed != PLACES.start for placed in used) <= 2


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    "disturb",
    [
        lambda step: 40 if step % 23 == 5 else 1,
        lambda step: 1 + 0.8 * (step * 389 % 1024) / 512,
        lambda step: 30 if step < 6 else 1,
    ],
    ids=["evaluation", "uneven batches", "warm-up"],
)
def test_it_is_not_fooled(disturb, seed):
    search, _ = simulate(lambda placed, step: best_at(16)(placed, step) * disturb(step), 1500, seed)
    assert 8 < search.best.threads < 30


def test_once_settled_it_seldom_looks():
    _, used = simulate(best_at(8), 20_000)
    assert sum(best_at(8)(placed, 0) for placed in used[1000:]) < 1.01 * 0.2 * 19_000


@pytest.mark.parametrize("kind", [Search, Lockstep])
def test_it_looks_again_when_the_step_time_shifts(kind):
    search, _ = simulate(best_at(32), 500, search=kind(lambda: PLACES, PLACES.start))
    assert simulate(best_at(2), 1200, search=search)[0].best.threads <= 3


def test_it_looks_again_when_told_of_room():
    search, _ = simulate(best_at(4), 500)
    search.is_disturbed = True
    faster_above = simulate(lambda placed, step: 0.8 / placed.threads, 150, search=search)[0]
    assert faster_above.best.threads >= 32


def test_ranks_in_lockstep_try_the_same_thing_at_the_same_step():
    slices = [Places(SERVER, cpus, 31) for cpus in (SERVER.sockets[0][1:], SERVER.sockets[1])]
    ranks = [Lockstep(lambda places=places: places, places.start) for places in slices]
    for _ in range(2 * CYCLE_STEPS):
        assert len({rank.current.threads for rank in ranks}) == 1
        seconds = max(best_at(4)(rank.current, 0) for rank in ranks)
        for rank in ranks:
            rank.after_step(seconds)
    assert [rank.best.threads for rank in ranks] == [4, 4]


@pytest.mark.skipif(not TABLES.exists(), reason="no published timings here")
def test_replayed_against_published_timings():
    lines = run(sys.executable, PROJECT / "scripts/bench/replay.py", TABLES, "--seeds", 2).stdout
    _, short, long, pick = map(float, lines.splitlines()[-2].split()[2:])
    assert (short <= 1.25, long <= 1.08, pick <= 1.05) == (True,) * 3, lines
