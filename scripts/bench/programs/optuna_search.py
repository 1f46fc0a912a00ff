"""Tune LightGBM with Optuna."""

import optuna
from lightgbm import LGBMClassifier
from sklearn.datasets import make_classification
from sklearn.model_selection import cross_val_score

data, labels = make_classification(10_000, 30, n_informative=15, random_state=0)


def objective(trial: optuna.Trial) -> float:
    leaves = trial.suggest_int("num_leaves", 8, 64)
    rate = trial.suggest_float("learning_rate", 0.01, 0.3, log=True)
    model = LGBMClassifier(num_leaves=leaves, learning_rate=rate, verbose=-1)
    return cross_val_score(model, data, labels, cv=3).mean()


study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
study.optimize(objective, n_trials=6)
