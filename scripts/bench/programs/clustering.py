"""Choose the number of clusters by their silhouette."""

from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import silhouette_score

data = make_blobs(30_000, 50, centers=12, cluster_std=8, random_state=0)[0]
for clusters in range(4, 15):
    labels = KMeans(clusters, n_init=4, random_state=0).fit_predict(data)
    print(clusters, silhouette_score(data, labels, sample_size=4000, random_state=0))
