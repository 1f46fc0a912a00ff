"""The jobs that the benchmarks time. As a script: run one for a moment, and print its rate."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

import jobs
import numpy

Step = Callable[[], object]
LEAST_STEPS = 2


def with_torch(builder: str, *arguments: int) -> Callable[[], Step]:
    def build() -> Step:
        import models

        return getattr(models, builder)(*arguments)

    return build


def numpy_job() -> Step:
    data = numpy.random.default_rng(0).normal(size=(10_000, 200))

    def principal_components() -> object:
        scaled = (data - data.mean(axis=0)) / data.std(axis=0)
        return scaled @ numpy.linalg.eigh(scaled.T @ scaled)[1]

    return principal_components


def sklearn_job() -> Step:
    from sklearn.ensemble import HistGradientBoostingRegressor

    data = numpy.random.default_rng(0).normal(size=(10_000, 20)).round(1)
    model = HistGradientBoostingRegressor(max_iter=10, early_stopping=False)
    return lambda: model.fit(data, data[:, 0] * data[:, 1])


WORKLOADS: dict[str, Callable[[], Step]] = {
    **{name: with_torch(name) for name in ("dssm", "mlp", "conv", "transformer")},
    "bn-126000x16": with_torch("batch_norm", 126_000, 16),
    "bn-215857x64": with_torch("batch_norm", 215_857, 64),
    "bn-136000x16x16": with_torch("batch_norm", 136_000, 16, 16),
    "wide-conv": with_torch("wide_conv"),
    "loader": with_torch("loader"),
    "numpy": numpy_job,
    "sklearn": sklearn_job,
    "ragged": with_torch("ragged"),
    "tiny": with_torch("tiny"),
    "tiny-transformer": with_torch("tiny_transformer"),
    "tiny-fed": with_torch("tiny_fed"),
}
BENCHMARKED = tuple(name for name in WORKLOADS if not name.startswith(("tiny", "ragged")))
FIGHTING = ("kmeans", "logistic", "numpy-scipy", "numpy-torch", "busy-pool")
CROWDED = ("mlp", "transformer", "boosting", "xgboost", "sklearn", "agent")
IN_JOBS = (*FIGHTING, "heavy-loader", "numpy-alone", "boosting", "xgboost", "agent", "burn")
WORKLOADS |= {name: getattr(jobs, name.replace("-", "_")) for name in IN_JOBS}


def run_for(step: Step, seconds: float) -> tuple[int, float]:
    started, steps = time.perf_counter(), 0
    while steps < LEAST_STEPS or time.perf_counter() - started < seconds:
        step()
        steps += 1
    return steps, time.perf_counter() - started


if __name__ == "__main__":
    one_step = WORKLOADS[sys.argv[1]]()
    run_for(one_step, 0.1)
    count, elapsed = run_for(one_step, 0.5)
    print(f"{count / elapsed:.2f} steps/s")
