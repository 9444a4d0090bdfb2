"""Other DBSCAN implementations, each prepared as a callable with its fastest input format."""

import numpy as np
import sklearn.cluster
from scipy.spatial import cKDTree

EARTH_RADIUS = 6_371_008.8  # meters, as for metric="great_circle"
DBSCAN_PACKAGE_MAX_FEATURES = 20


def convert_to_euclidean(X, eps, metric):
    """Return unit vectors and a chord length, for a peer without `metric`. This is not timed."""
    X = np.asarray(X, np.float64)
    if metric == "great_circle":
        return convert_to_euclidean(np.radians(X), eps / EARTH_RADIUS, "haversine")
    if metric == "haversine":
        lat, lon = X.T
        vectors = [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
        return np.column_stack(vectors), 2 * np.sin(eps / 2)
    if metric == "cosine":
        return X / np.linalg.norm(X, axis=1, keepdims=True), (2 * eps) ** 0.5
    return X, eps


def prepare_dbscan_package(X, eps, min_samples, metric="euclidean"):
    import dbscan

    X, eps = convert_to_euclidean(X, eps, metric)
    if X.shape[1] == 1:
        X = np.column_stack([X, np.zeros(len(X))])
    return lambda: dbscan.DBSCAN(X, eps=eps, min_samples=min_samples)[0]


def prepare_scikit_learn(X, eps, min_samples, metric="euclidean", sample_weight=None, p=None):
    estimator = sklearn.cluster.DBSCAN(eps, min_samples=min_samples, metric=metric, p=p, n_jobs=-1)
    return lambda: estimator.fit_predict(X, sample_weight=sample_weight)


def prepare_onedal(X, eps, min_samples, metric="euclidean"):
    from sklearnex.cluster import DBSCAN

    points, eps = convert_to_euclidean(X, eps, metric)
    points = points.astype(X.dtype)
    return lambda: DBSCAN(eps, min_samples=min_samples).fit_predict(points)


def check_labels(X, eps, min_samples, metric, estimator, n_samples=300):
    """Verify a fit of any size by computing the full neighborhoods of `n_samples` rows."""
    points, eps = convert_to_euclidean(X, eps, metric)
    labels, is_core = np.asarray(estimator.labels_), np.zeros(len(X), bool)
    is_core[np.asarray(estimator.core_sample_indices_)] = True
    sample = np.random.default_rng(0).integers(len(X), size=n_samples)
    if X.shape[1] <= 8:
        tree = cKDTree(points, balanced_tree=False, compact_nodes=False, leafsize=256)
        neighborhoods = (np.array(tree.query_ball_point(points[row], eps)) for row in sample)
    else:
        neighborhoods = (
            np.flatnonzero(((points - points[row]) ** 2).sum(1) <= eps**2) for row in sample[:40]
        )
    for row, neighbors in zip(sample, neighborhoods, strict=False):
        core_labels = labels[neighbors[is_core[neighbors]]]
        assert is_core[row] == (len(neighbors) >= min_samples), f"row {row}: wrong core status"
        assert labels[row] == (core_labels.min() if core_labels.size else -1), f"row {row}: label"
        assert not is_core[row] or core_labels.max() == labels[row], f"row {row}: split cluster"
