"""kDDBSCAN and k-distances against brute-force oracles."""

import dask
import dask.array as da
import numpy as np
import oracles
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from samples import GENERATORS, chunk_unevenly, make_blobs
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from dask_dbscan import DBSCAN, KDDBSCAN, k_distances
from dask_dbscan._algorithms.neighbors.algorithm import find_nearest_neighbors
from dask_dbscan._tiling.stores import MemoryStore


def assert_fit_equals(estimator, labels, deviations):
    actual = dask.compute(estimator.labels_, estimator.deviation_, estimator.core_sample_indices_)
    assert_array_equal(actual[0], labels)
    assert_allclose(actual[1], deviations, rtol=1e-9)
    assert_array_equal(actual[2], np.flatnonzero(deviations <= estimator.alpha))
    assert estimator.n_clusters_ == max(labels) + 1


@pytest.mark.parametrize("generator_name", GENERATORS)
@pytest.mark.parametrize("n_features", [1, 2, 3, 40])
def test_fit_in_memory_and_on_tiles_matches_oracle(generator_name, n_features):
    rng = np.random.default_rng([list(GENERATORS).index(generator_name), n_features])
    X, k = GENERATORS[generator_name](rng, 300, n_features), int(rng.integers(3, 12))
    min_shared, alpha = int(rng.integers(0, 3)), rng.choice([1.4, 2, np.inf])
    expected = oracles.run_kddbscan(X, k, min_shared, alpha)
    estimator = KDDBSCAN(
        k, min_shared=min_shared, alpha=alpha, tile_rows=int(rng.integers(40, 120))
    )
    assert_fit_equals(estimator.fit(X), *expected)
    assert_fit_equals(estimator.fit(chunk_unevenly(X, rng)), *expected)


@pytest.mark.parametrize("min_shared", [0, 1])
def test_tiles_smaller_than_n_neighbors_with_an_outlier_match_oracle(monkeypatch, min_shared):
    monkeypatch.setattr(MemoryStore, "fan_out", 4)
    X = np.vstack([make_blobs(np.random.default_rng(0), 59, 2), [[1e4, -1e4]]])
    estimator = KDDBSCAN(9, min_shared=min_shared, alpha=2.5, tile_rows=4).fit(da.from_array(X, 25))
    assert_fit_equals(estimator, *oracles.run_kddbscan(X, 9, min_shared, 2.5))


@pytest.mark.parametrize("metric", ["cityblock", "chebyshev", "cosine", "canberra", "precomputed"])
def test_other_metrics_match_oracle(metric):
    rng = np.random.default_rng(1)
    X, name = make_blobs(rng, 250, 4), "euclidean" if metric == "precomputed" else metric
    X[200:] = X[:50]
    expected = oracles.run_kddbscan(X, 7, 1, 1.8, lambda rows: cdist(rows, rows, name))
    estimator = KDDBSCAN(7, alpha=1.8, metric=metric, tile_rows=70)
    inputs = [cdist(X, X)] if metric == "precomputed" else [X, chunk_unevenly(X, rng)]
    for rows in inputs:
        assert_array_equal(estimator.fit_predict(rows), expected[0])
        assert (np.asarray(estimator.predict(rows)) == expected[0]).mean() > 0.85


def test_sparse_input_matches_oracle():
    rng = np.random.default_rng(2)
    X = make_blobs(rng, 200, 50) * (rng.random((200, 50)) < 0.9)
    X[150:] = X[:50]
    assert_fit_equals(
        KDDBSCAN(6).fit(scipy.sparse.csr_array(X)), *oracles.run_kddbscan(X, 6, 1, np.inf)
    )


@pytest.mark.parametrize("repeat_count", [2, 25])
def test_repeating_every_row_preserves_labels(repeat_count):
    X = make_blobs(np.random.default_rng(3), 200, 2)
    expected, repeated = KDDBSCAN(alpha=2).fit_predict(X), np.tile(X, (repeat_count, 1))
    for rows in (repeated, da.from_array(repeated, 333)):
        assert_array_equal(
            KDDBSCAN(alpha=2, tile_rows=900).fit_predict(rows), np.tile(expected, repeat_count)
        )


def test_many_duplicates_of_one_row_form_a_cluster():
    X = np.vstack(
        [np.full((40, 2), 1e3), make_blobs(np.random.default_rng(4), 100, 2), [[-0.0, 0], [0, 0]]]
    )
    for rows in (X, da.from_array(X, 30)):
        labels = np.asarray(KDDBSCAN(tile_rows=30).fit_predict(rows))
        assert_array_equal(np.flatnonzero(labels == 0), range(40))
        assert labels[-1] == labels[-2]
    assert_array_equal(KDDBSCAN().fit_predict(np.ones((50, 3))), 0)


@pytest.mark.parametrize("n_features", [2, 40])
def test_predict_returns_label_of_nearest_clustered_core_within_its_k_distance(n_features):
    rng = np.random.default_rng(5)
    X, queries = np.split(make_blobs(rng, 500, n_features), [300])
    queries[:10] += 50
    estimator = KDDBSCAN(6, tile_rows=80).fit(X)
    core_indices = np.intersect1d(
        estimator.core_sample_indices_, np.flatnonzero(estimator.labels_ >= 0)
    )
    distances, core_k_distances = (
        cdist(queries, X[core_indices]),
        np.sort(cdist(X, X))[core_indices, 6],
    )
    nearest = distances.argmin(axis=1)
    expected = np.where(
        distances.min(axis=1) <= core_k_distances[nearest],
        estimator.labels_[core_indices][nearest],
        -1,
    )
    assert_array_equal(estimator.predict(queries), expected)
    assert_array_equal(estimator.predict(chunk_unevenly(queries, rng)), expected)
    assert_array_equal(
        estimator.fit(chunk_unevenly(X, rng)).predict(chunk_unevenly(queries, rng)), expected
    )


@pytest.mark.parametrize("generator_name", GENERATORS)
@pytest.mark.parametrize("n_features", [2, 40])
def test_k_distances_match_oracle(generator_name, n_features):
    rng = np.random.default_rng(n_features)
    X = GENERATORS[generator_name](rng, 300, n_features)
    expected = np.sqrt(np.sort(oracles.compute_squared_distances(X))[:, 5])
    for rows in (X, chunk_unevenly(X, rng)):
        assert_allclose(k_distances(rows, 5, tile_rows=70), expected, rtol=1e-14)


def test_k_distances_identify_cores_with_cosine_and_zero_vectors():
    X = np.vstack([np.zeros((8, 3)), make_blobs(np.random.default_rng(6), 200, 3) - 5])
    core_indices = DBSCAN(0.01, metric="cosine").fit(X).core_sample_indices_
    for rows in (X, da.from_array(X, 50)):
        distances = np.asarray(k_distances(rows, 4, metric="cosine", tile_rows=60))
        assert_array_equal(np.flatnonzero(distances <= 0.01), core_indices)


@pytest.mark.parametrize("n_rows, n_features", [(70_000, 2), (5000, 12)])
def test_nearest_neighbors_match_scipy(n_rows, n_features):
    X = make_blobs(np.random.default_rng(7), n_rows + 500, n_features)
    X, queries = X[:n_rows], X[n_rows:]
    tree = cKDTree(X)
    assert_array_equal(find_nearest_neighbors(X, 7)[1], tree.query(X, 8)[1][:, 1:])
    assert_allclose(find_nearest_neighbors(X, 7, queries=queries)[0], tree.query(queries, 7)[0])


@pytest.mark.parametrize(
    "parameters, message",
    [
        ({"n_neighbors": 20}, "n_neighbors=20 needs at least 21 rows"),
        ({"n_neighbors": 0}, "n_neighbors must be"),
        ({"min_shared": -1}, "min_shared must be"),
        ({"min_shared": 10}, "min_shared=10"),
        ({"alpha": 0.5}, "alpha"),
    ],
)
def test_invalid_parameter_raises(parameters, message):
    X = make_blobs(np.random.default_rng(8), 20, 2)
    for rows in (X, da.from_array(X, 7)):
        with pytest.raises(ValueError, match=message):
            KDDBSCAN(**parameters).fit(rows)
