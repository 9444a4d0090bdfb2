"""Each metric against SciPy's distances or scikit-learn's own DBSCAN."""

import dask.array as da
import numpy as np
import oracles
import pytest
import scipy.sparse
import sklearn.cluster
from numpy.testing import assert_array_equal
from samples import chunk_unevenly, make_blobs
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph

from dask_dbscan import DBSCAN


def choose_untied_eps(distances, quantile=0.03):
    """Return an eps between two distances, since equivalent formulas round ties differently."""
    values = np.unique(distances.round(9))
    index = np.searchsorted(values, np.quantile(distances, quantile))
    return float(values[index : index + 2].mean())


def assert_all_inputs_match_oracle(
    X, distances, eps, input_types=("memory", "dask", "sparse"), **parameters
):
    expected, _ = oracles.run_dbscan_on_adjacency(distances <= eps, 5)
    assert expected.max() >= 0
    inputs = {"memory": X, "dask": chunk_unevenly(X, np.random.default_rng(0))}
    for input_type in input_types:
        rows = inputs[input_type] if input_type in inputs else scipy.sparse.csr_array(X)
        labels = DBSCAN(eps, tile_rows=70, **parameters).fit_predict(rows)
        assert_array_equal(labels, expected, input_type)


@pytest.mark.parametrize("n_features", [2, 40])
@pytest.mark.parametrize(
    "parameters, reference",
    [
        ({"metric": "manhattan"}, {"metric": "cityblock"}),
        ({"metric": "chebyshev"}, None),
        ({"metric": "minkowski", "p": 3}, None),
        ({"metric": "minkowski", "p": 0.7}, None),
        ({"metric": "minkowski", "metric_params": {"p": 1}}, {"metric": "cityblock"}),
        ({"metric": "euclidean", "p": 1}, {"metric": "euclidean"}),
        ({"metric": "sqeuclidean"}, None),
        ({"metric": "cosine"}, None),
        ({"metric": "canberra"}, None),
        ({"metric": "braycurtis"}, None),
    ],
    ids=str,
)
def test_named_metrics_match_scipy(parameters, reference, n_features):
    X = make_blobs(np.random.default_rng(n_features), 250, n_features)
    distances = cdist(X, X, **(reference or parameters))
    assert_all_inputs_match_oracle(X, distances, choose_untied_eps(distances), **parameters)


@pytest.mark.parametrize(
    "metric, parameters",
    [
        ("mahalanobis", {"VI": np.diag([1.0, 2, 3])}),
        ("seuclidean", {"V": np.array([1.0, 2, 3])}),
        ("minkowski", {"p": 2, "w": np.array([1.0, 2, 3])}),
        ("correlation", {}),
    ],
)
def test_metrics_with_parameters_match_scipy(metric, parameters):
    X = make_blobs(np.random.default_rng(1), 200, 3)
    distances = cdist(X, X, metric, **parameters)
    eps = choose_untied_eps(distances)
    assert_all_inputs_match_oracle(X, distances, eps, metric=metric, metric_params=parameters)


@pytest.mark.parametrize("metric", ["jaccard", "hamming", "yule"])
def test_boolean_metrics_match_scipy(metric):
    rng = np.random.default_rng(2)
    X = (rng.random((6, 30)) < 0.5)[rng.integers(6, size=200)] ^ (rng.random((200, 30)) < 0.08)
    distances = cdist(X, X, metric)
    assert_all_inputs_match_oracle(X, distances, choose_untied_eps(distances, 0.08), metric=metric)


def test_callable_metric_receives_metric_params():
    def compute_scaled_chebyshev(a, b, factor):
        return factor * abs(a - b).max()

    X = make_blobs(np.random.default_rng(3), 120, 2)
    parameters = {"metric": compute_scaled_chebyshev, "metric_params": {"factor": 2}}
    assert_all_inputs_match_oracle(
        X, 2 * cdist(X, X, "chebyshev"), 0.9, ("memory", "dask"), **parameters
    )


def test_nan_euclidean_with_missing_values_matches_scikit_learn():
    rng = np.random.default_rng(4)
    X = np.where(rng.random((200, 6)) < 0.05, np.nan, make_blobs(rng, 200, 6))
    expected = sklearn.cluster.DBSCAN(1.3, metric="precomputed").fit_predict(
        sklearn.metrics.pairwise_distances(X, metric="nan_euclidean")
    )
    for rows in (X, chunk_unevenly(X, rng)):
        labels = DBSCAN(1.3, metric="nan_euclidean", tile_rows=60).fit_predict(rows)
        assert_array_equal(labels, expected)


@pytest.mark.parametrize("eps", [0.1, 0.5, 1.0, 2.0])
@pytest.mark.parametrize("n_features", [4, 40])
def test_cosine_with_zero_vectors_and_exact_angles_matches_scipy(eps, n_features):
    rng = np.random.default_rng(5)
    X = np.zeros((150, n_features))
    X[:, :4] = rng.integers(-1, 2, (150, 4)) * rng.integers(0, 4, (150, 1))
    distances = np.nan_to_num(cdist(X, X, "cosine"), nan=1).round(12)
    assert_all_inputs_match_oracle(X, distances, eps, metric="cosine")


@pytest.mark.parametrize("center", [(0, 0), (89.99, 0), (-20, 180)])
def test_spherical_metrics_at_pole_and_antimeridian_match_haversine(center):
    X = np.random.default_rng(6).normal(center, (0.01, 0.01 if center[0] < 80 else 60), (300, 2))
    X[:, 0], X[:, 1] = X[:, 0].clip(max=90), (X[:, 1] + 180) % 360 - 180
    angles = haversine_distances(np.radians(X))
    assert_all_inputs_match_oracle(np.radians(X), angles, 4e-5, metric="haversine")
    assert_all_inputs_match_oracle(X, angles * 6_371_008.8, 250, metric="great_circle")


@pytest.mark.parametrize(
    "matrix_type", ["dense", "float32", "radius graph", "asymmetric graph", "asymmetric"]
)
def test_precomputed_matches_scikit_learn(matrix_type):
    rng = np.random.default_rng(7)
    X, weights = make_blobs(rng, 300, 2).round(1), rng.integers(0, 4, 300)
    matrix = {
        "dense": cdist(X, X),
        "float32": cdist(X, X).astype(np.float32),
        "radius graph": radius_neighbors_graph(X, 0.5, mode="distance"),  # stores explicit zeros
        "asymmetric graph": kneighbors_graph(X, 5, mode="distance"),
        "asymmetric": cdist(X, X) * rng.uniform(0.5, 3, (300, 300)),
    }[matrix_type]
    expected = sklearn.cluster.DBSCAN(0.3, metric="precomputed").fit(matrix, None, weights)
    is_dense = isinstance(matrix, np.ndarray)
    for rows in (matrix, da.from_array(matrix, (70, 110 if is_dense else -1), asarray=False)):
        estimator = DBSCAN(0.3, metric="precomputed").fit(rows, None, weights)
        assert_array_equal(estimator.labels_, expected.labels_)
        assert_array_equal(estimator.core_sample_indices_, expected.core_sample_indices_)
        if matrix_type in ("dense", "radius graph"):
            assert_array_equal(estimator.predict(rows), expected.labels_)


def test_manhattan_accepts_sparse_rows_with_int64_indices():
    X = scipy.sparse.random_array((200, 50), density=0.05, format="csr", rng=0)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    adjacency = cdist(X.toarray(), X.toarray(), "cityblock") <= 0.6
    expected, _ = oracles.run_dbscan_on_adjacency(adjacency, 3)
    assert_array_equal(DBSCAN(0.6, min_samples=3, metric="manhattan").fit_predict(X), expected)
