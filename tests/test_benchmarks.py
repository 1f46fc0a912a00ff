"""The arithmetic behind the published figures, and the file that lets a benchmark go on."""

import importlib
import math

import pytest
from scipy import stats
from support import PROJECT


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(PROJECT / "scripts/bench")
    return importlib.import_module


def rounds(*ratios, is_cut_off=False):
    return [
        {"base": {"rate": drift}, "rival": {"rate": drift * ratio, "is_cut_off": is_cut_off}}
        for drift, ratio in enumerate(ratios, 1)
    ]


def test_an_interval_is_students_over_the_rounds_ratios(bench):
    ratios = 1.0, 1.1, 1.5, 0.9
    logs = stats.ttest_1samp([math.log(ratio) for ratio in ratios], 0)
    low, high = map(math.exp, logs.confidence_interval(0.95))
    described = bench("ratios").describe([rounds(*ratios)], "rival", "base")
    assert described == f"{stats.gmean(ratios):.2f} ({low:.2f}-{high:.2f})"


def test_more_rounds_give_a_workload_no_more_weight(bench):
    workloads = [rounds(*[1] * 15), rounds(*[4] * 3)]
    assert bench("ratios").describe(workloads, "rival", "base") == "2.00 (2.00-2.00)"


@pytest.mark.parametrize(
    ("workloads", "rival", "base", "expected"),
    [
        ([rounds(0.5, 0.5, is_cut_off=True) + rounds(0.5)], "rival", "base", "under 0.50"),
        ([rounds(0.5, 0.5, is_cut_off=True) + rounds(0.5)], "base", "rival", "over 2.00"),
        ([rounds(2, 2, 2), rounds(2, 2)], "rival", "base", "2.00 (too few rounds)"),
        ([rounds(2, 2, 2), []], "rival", "base", "not run"),
    ],
)
def test_a_figure_that_is_not_whole_says_so(bench, workloads, rival, base, expected):
    assert bench("ratios").describe(workloads, rival, base) == expected


def test_rounds_add_up_only_for_the_same_code(bench, tmp_path, monkeypatch, capsys):
    results, path = bench("results"), tmp_path / "build/rounds.jsonl"
    for runs in rounds(1, 2):
        results.Results(path).add("alone", "resnet", runs)
    assert results.Results(path).rounds("alone", "resnet") == rounds(1, 2)
    assert results.Results(path).count("alone", "resnet", ["base", "rival"]) == 2
    assert results.Results(path).count("alone", "resnet", ["base", "another"]) == 0
    monkeypatch.setattr(results, "fingerprint", lambda: "other code")
    assert results.Results(path).rounds("alone", "resnet") == []
    assert "2 rounds of other code" in capsys.readouterr().err
