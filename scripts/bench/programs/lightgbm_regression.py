"""Fit LightGBM, and watch a validation set."""

import lightgbm
from sklearn.datasets import make_friedman1
from sklearn.model_selection import train_test_split

data, other, values, others = train_test_split(*make_friedman1(200_000, 40, random_state=0))
valid = [lightgbm.Dataset(other, others)]
print(lightgbm.train({"verbose": -1}, lightgbm.Dataset(data, values), 550, valid).best_score)
