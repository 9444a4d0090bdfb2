"""Sparse chunks stay sparse on tiles."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from samples import make_blobs

from dask_dbscan import DBSCAN, KDDBSCAN, k_distances


def make_sparse_rows(n_features, row_count=240):
    """Clusters in 12 of the columns, with duplicates and all-zero rows."""
    rng = np.random.default_rng(0)
    values = make_blobs(rng, row_count, 12).round(1) * (rng.random((row_count, 12)) < 0.95)
    values[::40], values[5::30] = 0, values[7]
    values = scipy.sparse.csr_array(values)
    arrays = values.data, values.indices * (n_features // 12), values.indptr
    return scipy.sparse.csr_array(arrays, (row_count, n_features))


def to_dask(matrix, chunks=(100, 0, 1, 139)):
    return da.from_array(matrix, chunks=(chunks, -1), asarray=False)


def choose_eps(matrix, metric):
    return 1.001 * np.median(k_distances(matrix, 4, metric=metric))


@pytest.mark.parametrize("n_features", [12, 300])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "canberra"])
def test_dbscan_equals_scikit_learn(metric, n_features, scratch):
    matrix = make_sparse_rows(n_features)
    weights, eps = np.arange(240) % 3, choose_eps(matrix, metric)
    expected = sklearn.cluster.DBSCAN(eps, metric=metric).fit(matrix.toarray(), None, weights)
    model = DBSCAN(eps, metric=metric, tile_rows=80).fit(to_dask(matrix), None, weights)
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(model.components_.compute().toarray(), expected.components_)
    assert len(set(expected.labels_)) > 2


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_neighbor_algorithms_equal_in_memory_results(metric):
    matrix, settings = make_sparse_rows(300), {"metric": metric, "tile_rows": 80}
    distances = k_distances(to_dask(matrix), 4, **settings)
    assert_allclose(distances, k_distances(matrix, 4, **settings), atol=1e-12)
    labels = KDDBSCAN(**settings).fit_predict(to_dask(matrix))
    assert_array_equal(labels, KDDBSCAN(**settings).fit_predict(matrix))


@pytest.mark.parametrize("estimator", [DBSCAN, KDDBSCAN])
@pytest.mark.parametrize("dense_side", ["none", "model", "queries"])
def test_predict_compares_sparse_and_dense_rows(estimator, dense_side):
    matrix = make_sparse_rows(300)
    parameter = choose_eps(matrix, "euclidean") if estimator is DBSCAN else 10
    queries = matrix * 1.01
    expected = estimator(parameter).fit(matrix).predict(queries)
    rows = to_dask(matrix.toarray() if dense_side == "model" else matrix)
    queries = queries.toarray() if dense_side == "queries" else queries
    model = estimator(parameter, tile_rows=100).fit(rows)
    assert_array_equal(model.predict(queries), expected)
    assert_array_equal(model.predict(to_dask(queries)), expected)
    assert len(set(expected)) > 2


@pytest.mark.parametrize("n_features", [12, 300])
def test_mixed_dense_and_sparse_chunks_equal_in_memory_result(n_features):
    matrix = make_sparse_rows(n_features)
    mixed = to_dask(matrix).map_blocks(
        lambda b: b.toarray() if b.shape[0] == 100 else b, dtype=float
    )
    model = DBSCAN(choose_eps(matrix, "euclidean"), tile_rows=80)
    assert_array_equal(model.fit_predict(mixed), model.fit_predict(matrix))


def test_memory_does_not_depend_on_dense_size(scratch):
    matrix = make_sparse_rows(120_000, 2000)  # 1.9 GB if dense
    model = DBSCAN(choose_eps(matrix, "cosine"), metric="cosine")
    expected = model.fit_predict(matrix)
    tracemalloc.start()
    try:
        labels = model.fit_predict(to_dask(matrix, 500)).compute()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_array_equal(labels, expected)
    assert peak_bytes < 100e6
