"""Search a pipeline's parameters by cross-validation."""

from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

data, labels = make_classification(15_000, 200, n_informative=60, n_classes=5, random_state=0)
pipeline = make_pipeline(StandardScaler(), PCA(random_state=0), LogisticRegression(max_iter=200))
grid = {"pca__n_components": [20, 50, 100, 200], "logisticregression__C": [0.01, 0.1, 1, 10]}
print(GridSearchCV(pipeline, grid, n_jobs=-1).fit(data, labels).best_params_)
