"""The search, on simulated commands whose true cost is known."""

import itertools
import math
import random
import re
from types import SimpleNamespace

import pytest
from machines import machine_of, server

from cpuenv.cli.ranking import draw_verdict
from cpuenv.job.setup import Setup
from cpuenv.libraries.catalog import VARIABLES
from cpuenv.policy.allocator import Software
from cpuenv.policy.notes import Notes
from cpuenv.policy.planner import make_plan
from cpuenv.policy.request import Request
from cpuenv.tune.candidates import Space, essence
from cpuenv.tune.scores import compile_metric, numbers_in
from cpuenv.tune.search import Search, Trial
from cpuenv.tune.statistics import gain

SMALL, LARGE = machine_of(server(1, 4, 2)), machine_of(server(2, 32, 2))
SOFTWARE = Software(libraries={"tcmalloc": "/libtcmalloc.so", "jemalloc": "/libjemalloc.so"})


def planner(machine):
    def plan(options):
        made = make_plan(machine, Request(**options), {}, VARIABLES, SOFTWARE, Notes())
        return Setup(machine=machine, options=options, software=SOFTWARE, plan=made)

    return plan


class Simulation:
    def __init__(self, cost, noise, seed, budget):
        self.cost, self.noise, self.random, self.left = cost, noise, random.Random(seed), budget

    def seconds_left(self):
        return self.left

    def run(self, candidate, limit):
        seconds = self.cost(candidate.setup.plan) * self.random.lognormvariate(0, self.noise)
        self.left -= min(seconds, limit)
        if seconds > limit:
            return Trial(limit)
        return Trial(seconds, 1 / seconds) if seconds else Trial(0, failure="crashed")


def search(cost, machine=SMALL, noise=0.02, seed=0, budget=1e6, fixed=None):
    runner = Simulation(cost, noise, seed, budget)
    found = Search(Space(planner(machine), fixed or {}, splits=False), runner, lambda _: None)
    found.run()
    assert runner.left >= -1e-9
    return found


def scaling(overhead):
    """Work that divides, a cost for each thread, weak siblings, and two settings that matter."""

    def cost(plan):
        cores = min(plan.threads, 64) + 0.2 * max(0, plan.threads - 64)
        allocator = 1.0 if "jemalloc" in plan.env.get("LD_PRELOAD", "") else 1.15
        waiting = 1.2 if plan.env.get("OMP_WAIT_POLICY") == "PASSIVE" else 1.0
        return (100 / cores + overhead * plan.threads) * allocator * waiting

    return cost


def best_on_one_thread(plan):
    return 1.0 if plan.threads == 1 else 1.3


@pytest.mark.parametrize("seed", range(10))
def test_a_planted_optimum_and_its_speedup(seed):
    found = search(lambda plan: 1 + 0.25 * abs(plan.threads - 3), seed=seed)
    assert found.winner.setup.plan.threads == 3
    assert found.gain.ratio == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.3])
def test_pure_noise_seldom_has_a_winner(noise):
    claims = [
        search(lambda plan: 1, noise=noise, seed=seed).winner is not None for seed in range(100)
    ]
    assert all(sum(claims[start : start + 20]) <= 1 for start in range(0, 100, 20))


@pytest.mark.parametrize("overhead", [0.001, 0.04, 0.15, 0.8, 5])
@pytest.mark.parametrize("seed", range(4))
def test_128_cpus_within_5_percent_in_40_trials(overhead, seed):
    cost, plan = scaling(overhead), planner(LARGE)
    every = itertools.product(range(1, 129), ["auto", "jemalloc"])
    least = min(cost(plan({"threads": n, "malloc": malloc}).plan) for n, malloc in every)
    found = search(cost, LARGE, noise=0.01, seed=seed)
    assert cost((found.winner or found.default).setup.plan) <= 1.05 * least
    assert len(found.trials) <= 40


def test_fixed_options_stay_and_equal_plans_are_one_candidate():
    found = search(lambda plan: plan.threads, fixed={"threads": 2, "wait": "sleep"})
    candidates = {candidate for candidate, _ in found.trials}
    assert {(c.setup.plan.threads, c.setup.plan.env["OMP_WAIT_POLICY"]) for c in candidates} == {
        (2, "PASSIVE")
    }
    assert len({essence(c.setup) for c in candidates}) == len(candidates) > 3


def test_crashes_and_hangs_never_win():
    found = search(lambda plan: {1: 0, 2: math.inf}.get(plan.threads, plan.threads))
    assert found.winner.setup.plan.threads == 3
    assert {c.setup.plan.threads for c, trial in found.trials if trial.failure} == {1, 2}


@pytest.mark.parametrize("budget", [8, 20, 90])
def test_a_short_budget_is_kept_and_still_confirms_if_it_can(budget):
    found = search(lambda plan: plan.threads, budget=budget)
    assert (found.winner is not None) == (budget == 90)


def test_a_gain_that_is_clear_as_the_budget_ends_asks_for_no_more_time():
    whole = [search(best_on_one_thread, noise=0.15, seed=seed) for seed in range(10)]
    seed, longest = max(enumerate(whole), key=lambda pair: len(pair[1].trials))
    budget = sum(trial.seconds for _, trial in longest.trials[:-2])
    found = search(best_on_one_thread, noise=0.15, seed=seed, budget=budget)
    assert len(found.trials) < len(longest.trials)
    assert found.winner.setup.plan.threads == 1
    assert not found.ran_out_of_time


def test_the_interval_agrees_with_scipy():
    from scipy import stats

    ours, theirs = [2.0, 2.2, 1.9, 2.1], [1.0, 1.1, 0.95, 1.05]
    expected = stats.ttest_ind(
        *([math.log(x) for x in side] for side in (ours, theirs)), equal_var=False
    )
    interval = [math.exp(end) for end in expected.confidence_interval(0.99)]
    assert [gain(ours, theirs).low, gain(ours, theirs).high] == pytest.approx(interval, rel=0.001)


@pytest.mark.parametrize(
    ("pattern", "line", "numbers"),
    [
        (r"(\S+) it/s", "12,345.5 it/s, 1e3 it/s", [12345.5, 1000]),
        (r"rate \S+", "rate 2,5", [2.5]),
        (r"a(\d)|b(\d)", "b7", [7]),
        (r"rate (\S+)", "rate nan", []),
    ],
)
def test_metrics_as_programs_print_them(pattern, line, numbers):
    assert numbers_in(line, compile_metric(pattern)) == numbers


def test_a_large_gain_is_followed_through_heavy_noise():
    found = [
        search(best_on_one_thread, machine_of(server(1, 2, 1)), 0.2, seed) for seed in range(40)
    ]
    led = [each for each in found if each.best.setup.plan.threads == 1]
    assert len(led) >= 20
    assert sum(each.winner is not None for each in led) >= 0.8 * len(led)


def test_one_socket_is_tried():
    found = search(lambda plan: 1 + (plan.cpus[0] < 64 <= plan.cpus[-1]), LARGE)
    assert "cpus" in found.winner.options


@pytest.mark.parametrize(("budget", "has_compared"), [(120, True), (25, False)])
def test_a_slow_start_spends_the_budget_or_says_what_would_do(budget, has_compared):
    found = search(lambda plan: 18, budget=budget)
    verdict = " ".join(
        " ".join(draw_verdict(found, SimpleNamespace(spawn=False), [], True)).split()
    )
    assert (found.has_tried_all, "Keep the default" in verdict) == (False, False)
    assert ("Nothing was compared" not in verdict) == has_compared
    assert sum(trial.seconds for _, trial in found.trials) > budget - 2 * 18
    enough = int(re.search(r"--budget (\d+) would do", verdict)[1])
    assert search(lambda plan: 18, budget=enough).has_tried_all
