"""Cross-validate an XGBoost classifier."""

from sklearn.datasets import make_classification
from sklearn.model_selection import cross_val_score
from xgboost import XGBClassifier

data, labels = make_classification(100_000, 50, n_informative=20, random_state=0)
print(cross_val_score(XGBClassifier(n_estimators=70), data, labels).mean())
