"""Jobs with several pools, workers or ranks. Each builder returns a function that does one step."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy

Step = Callable[[], object]
CPUS = os.cpu_count() or 1


def normal(*shape: int) -> numpy.ndarray:
    return numpy.random.default_rng(0).normal(size=shape)


def kmeans() -> Step:
    from sklearn.cluster import KMeans

    data, model = normal(5000, 50), KMeans(16, n_init=1, max_iter=20, random_state=0)
    return lambda: model.fit(data)


def logistic() -> Step:
    from sklearn.linear_model import LogisticRegression

    warnings.simplefilter("ignore")
    data, model = normal(5000, 200), LogisticRegression(max_iter=15)
    return lambda: model.fit(data, data[:, :5].argmax(axis=1))


def numpy_scipy() -> Step:
    from scipy.linalg import lu_factor

    matrix = normal(300, 300)
    return lambda: lu_factor(matrix @ matrix)


def numpy_torch() -> Step:
    from models import mlp

    matrix, train = normal(300, 300), mlp()
    return lambda: (matrix @ matrix, train())


def products(size: int, times: int = 10) -> float:
    matrix = normal(size, size)
    return sum(float(numpy.tanh(matrix @ matrix)[0, 0]) for _ in range(times))


def numpy_alone() -> Step:
    """What a short spin could slow: one pool, with a gap after each small product."""
    matrix = normal(200, 200)
    return lambda: numpy.tanh(matrix @ matrix)


def busy_pool() -> Step:
    pool = ProcessPoolExecutor(CPUS)
    return lambda: list(pool.map(products, [300] * 2 * CPUS))


def boosting() -> Step:
    from lightgbm import LGBMRegressor

    data = normal(20_000, 20)
    return lambda: LGBMRegressor(n_estimators=10, verbose=-1).fit(data, data[:, 0] * data[:, 1])


def xgboost() -> Step:
    from xgboost import XGBRegressor

    data = normal(10_000, 20)
    return lambda: XGBRegressor(n_estimators=5).fit(data, data[:, 0] * data[:, 1])


def agent() -> Step:
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", "CartPole-v1", n_steps=128, seed=0)
    return lambda: model.learn(128)


def burn() -> Step:
    return lambda: sum(range(100_000))


class Augmented:
    def __getitem__(self, index: int) -> numpy.ndarray:
        products(200, 4)
        return normal(64, 572).astype("f")


def heavy_loader() -> Step:
    import models
    import torch

    model, workers = models.perceptron(), {"sampler": itertools.count(), "num_workers": 2}
    batches = iter(torch.utils.data.DataLoader(Augmented(), batch_size=None, **workers))
    return models.training(model, lambda: model(next(batches)).square().mean())
