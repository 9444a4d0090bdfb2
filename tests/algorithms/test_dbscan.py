"""DBSCAN's labels against brute-force oracles, in memory and on tiles."""

import json
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import oracles
import pytest
import scipy.sparse
import sklearn.cluster
from numpy.testing import assert_array_equal, assert_equal
from samples import GENERATORS, choose_tied_eps, chunk_unevenly, make_blobs

from benchmarks.workloads import WORKLOADS
from dask_dbscan import DBSCAN, dbscan
from dask_dbscan._tiling import merging, planning
from dask_dbscan._tiling.stores import MemoryStore

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())


def assert_fit_equals(estimator, labels, core_indices):
    actual = dask.compute(estimator.labels_, estimator.core_sample_indices_)
    assert_array_equal(actual[0], labels)
    assert_array_equal(actual[1], core_indices)
    assert estimator.n_clusters_ == max(labels) + 1


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
@pytest.mark.parametrize("chunks, tile_rows", [(None, None), (1, None), (2, 1), (3, 2), (100, 5)])
def test_edge_cases_match_stored_labels(case, chunks, tile_rows):
    X = np.array(case["X"], case.get("dtype", "float64"))
    if chunks:
        X = da.from_array(X, chunks=(chunks, 1))
    metric = case.get("metric", "euclidean")
    estimator = DBSCAN(
        case["eps"], min_samples=case["min_samples"], metric=metric, tile_rows=tile_rows
    )
    assert_fit_equals(
        estimator.fit(X, sample_weight=case.get("sample_weight")), case["labels"], case["core"]
    )


def make_random_job(generator_name, n_features, n_rows):
    rng = np.random.default_rng([list(GENERATORS).index(generator_name), n_features, n_rows])
    X = GENERATORS[generator_name](rng, n_rows, n_features)
    weights = [None, None, rng.integers(0, 9, n_rows) / 4, rng.integers(-3, 9, n_rows) / 2][
        rng.integers(4)
    ]
    eps = choose_tied_eps(X, rng) * rng.choice([1, 1, 3])
    return rng, X, eps, int(rng.integers(1, 12)), weights


@pytest.mark.parametrize("generator_name", GENERATORS)
@pytest.mark.parametrize("n_features", [1, 2, 3, 5, 16, 40])
def test_fit_in_memory_matches_oracle(generator_name, n_features):
    for n_rows in (1, 57, 300, 900):
        rng, X, eps, min_samples, weights = make_random_job(generator_name, n_features, n_rows)
        if weights is not None and not weights.any():
            continue
        estimator = DBSCAN(eps, min_samples=min_samples, n_jobs=int(rng.integers(1, 5)))
        assert_fit_equals(
            estimator.fit(X, None, weights), *oracles.run_dbscan(X, eps, min_samples, weights)
        )
        assert_array_equal(estimator.components_, X[estimator.core_sample_indices_])


@pytest.mark.parametrize("generator_name", GENERATORS)
@pytest.mark.parametrize("n_features", [1, 2, 3, 6, 40])
def test_fit_on_tiles_matches_oracle(generator_name, n_features):
    rng, X, eps, min_samples, weights = make_random_job(generator_name, n_features, 400)
    estimator = DBSCAN(eps, min_samples=min_samples, tile_rows=int(rng.integers(30, 150)))
    estimator.fit(chunk_unevenly(X, rng), sample_weight=weights)
    labels, core_indices = oracles.run_dbscan(X, eps, min_samples, weights)
    assert_fit_equals(estimator, labels, core_indices)
    assert_array_equal(estimator.components_.compute(), X[core_indices])


@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads_match_scikit_learn(name):
    job = WORKLOADS[name].make_job(6000, seed=3)
    parameters = {"eps": job.eps, "min_samples": job.min_samples, "metric": job.metric}
    expected = sklearn.cluster.DBSCAN(**parameters).fit(job.X.astype(np.float64))
    for X in (job.X, da.from_array(job.X, chunks=(1700, -1))):
        estimator = DBSCAN(**parameters, tile_rows=2500).fit(X)
        assert_fit_equals(estimator, expected.labels_, expected.core_sample_indices_)


@pytest.mark.parametrize(
    "name, n_rows", [("gps", 70_000), ("uniform", 150_000), ("lidar", 140_000)]
)
def test_parallel_tree_build_matches_scikit_learn(name, n_rows):
    job = WORKLOADS[name].make_job(n_rows, seed=4)
    X, eps = job.X.astype(np.float64), job.eps / (3 if name == "gps" else 1)
    expected = sklearn.cluster.DBSCAN(eps, min_samples=job.min_samples, algorithm="kd_tree").fit(X)
    for rows in (job.X, da.from_array(job.X, chunks=(100_000, -1))):
        estimator = DBSCAN(eps, min_samples=job.min_samples, n_jobs=3).fit(rows)
        assert_fit_equals(estimator, expected.labels_, expected.core_sample_indices_)


@pytest.mark.parametrize("min_samples", [2, 150, 700])
@pytest.mark.parametrize("eps", [0.3, 1.5, 50.0])
@pytest.mark.parametrize("n_features", [2, 40])
def test_dense_tiles_and_eps_larger_than_tiles_match_oracle(eps, min_samples, n_features):
    X, eps = make_blobs(np.random.default_rng(0), 1500, n_features), eps * (n_features / 2) ** 0.6
    for rows in (X, da.from_array(X, chunks=(400, -1))):
        estimator = DBSCAN(eps, min_samples=min_samples, tile_rows=180).fit(rows)
        assert_fit_equals(estimator, *oracles.run_dbscan(X, eps, min_samples))


def test_brute_force_without_cached_pairs_matches_oracle(monkeypatch):
    monkeypatch.setattr("dask_dbscan._spatial.brute_force.index.MAX_EDGES_PER_POINT", 0)
    monkeypatch.setattr("dask_dbscan._spatial.brute_force.index.MIN_EDGE_CAPACITY", 0)
    rng, X, eps, _, _ = make_random_job("blobs", 40, 500)
    for rows in (X, chunk_unevenly(X, rng)):
        assert_fit_equals(DBSCAN(eps, tile_rows=200).fit(rows), *oracles.run_dbscan(X, eps, 5))


@pytest.mark.parametrize("generator_name", GENERATORS)
@pytest.mark.parametrize("precision", ["highest", "medium"])
def test_torch_products_match_oracle_at_any_matmul_precision(generator_name, precision):
    torch = pytest.importorskip("torch")
    _, X, eps, min_samples, weights = make_random_job(generator_name, 48, 500)
    previous_precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        estimator = DBSCAN(eps, min_samples=min_samples, device="cpu").fit(X, sample_weight=weights)
    finally:
        torch.set_float32_matmul_precision(previous_precision)
    assert_fit_equals(estimator, *oracles.run_dbscan(X, eps, min_samples, weights))


@pytest.mark.parametrize("generator_name", GENERATORS)
@pytest.mark.parametrize("n_features", [3, 60])
def test_sparse_input_matches_oracle(generator_name, n_features):
    rng = np.random.default_rng(n_features)
    X = (
        GENERATORS[generator_name](rng, 300, n_features)
        * (rng.random(n_features) < 0.7)
        * (rng.random((300, n_features)) < 0.97)
    )
    eps = choose_tied_eps(X, rng)
    estimator = DBSCAN(eps, min_samples=4).fit(scipy.sparse.csc_matrix(X))
    assert_fit_equals(estimator, *oracles.run_dbscan(X, eps, 4))
    assert_array_equal(estimator.predict(X), estimator.labels_)


def test_decimal_weights_sum_to_min_samples_in_any_order():
    X = np.zeros((10, 2))
    for rows in (X, da.from_array(X, chunks=3)):
        estimator = DBSCAN(min_samples=3, tile_rows=3).fit(rows, sample_weight=np.full(10, 0.3))
        assert_fit_equals(estimator, [0] * 10, range(10))


def test_overflowing_differences_give_exact_labels():
    X = np.array([[1e308, 0], [-1e308, 0], [1e308, 1], [0, 5e-324], [0, 0]] * 20)
    for rows in (X, da.from_array(X, chunks=30)):
        assert_fit_equals(DBSCAN(1, tile_rows=30).fit(rows), [0, 1, 0, 2, 2] * 20, range(100))


def test_multistage_shuffle_and_partitioned_numbering_match_oracle(monkeypatch):
    monkeypatch.setattr(MemoryStore, "fan_out", 3)
    monkeypatch.setattr(merging, "_ROOTS_PER_TASK", 20)
    monkeypatch.setattr("dask_dbscan._tiling.dataset._MIN_SECTION_ROWS", 1)
    rng = np.random.default_rng(1)
    X = rng.random((700, 2))
    estimator = DBSCAN(0.03, min_samples=2, tile_rows=24).fit(chunk_unevenly(X, rng))
    assert_fit_equals(estimator, *oracles.run_dbscan(X, 0.03, 2))


@pytest.mark.parametrize("first_row", [2**31 - 100, 2**32 - 100, 2**40])
@pytest.mark.parametrize("n_features", [2, 40])
def test_row_indices_beyond_32_bits_are_preserved(monkeypatch, first_row, n_features):
    get_starts = planning.get_chunk_starts
    monkeypatch.setattr(planning, "get_chunk_starts", lambda counts: get_starts(counts) + first_row)
    rng, X, eps, _, _ = make_random_job("blobs", n_features, 400)
    labels, core_indices = oracles.run_dbscan(X, eps, 5)
    assert_fit_equals(
        DBSCAN(eps, tile_rows=60).fit(chunk_unevenly(X, rng)), labels, core_indices + first_row
    )


@pytest.mark.parametrize("n_features", [2, 40])
@pytest.mark.parametrize("fit_on_dask", [False, True])
@pytest.mark.parametrize("predict_on_dask", [False, True])
def test_predict_returns_min_label_of_cores_within_eps(n_features, fit_on_dask, predict_on_dask):
    rng, X, eps, _, _ = make_random_job("blobs", n_features, 700)
    X, queries = X[:400], X[400:]
    estimator = DBSCAN(eps, tile_rows=120).fit(chunk_unevenly(X, rng) if fit_on_dask else X)
    labels, core_indices = oracles.run_dbscan(X, eps, 5)
    is_neighbor = oracles.compute_squared_distances(queries, X[core_indices]) <= eps * eps
    expected = [min(labels[core_indices][row], default=-1) for row in is_neighbor]
    predicted = estimator.predict(chunk_unevenly(queries, rng) if predict_on_dask else queries)
    assert isinstance(predicted, da.Array if predict_on_dask else np.ndarray)
    assert_array_equal(predicted, expected)
    assert len(set(expected)) > 2


def test_predict_with_tiled_or_empty_model_matches_oracle(monkeypatch):
    monkeypatch.setattr("dask_dbscan._algorithms.predict._MAX_BROADCAST_CORES", 10)
    rng, X, eps, _, _ = make_random_job("blobs", 2, 500)
    estimator = DBSCAN(eps, tile_rows=100).fit(X)
    assert_array_equal(estimator.predict(chunk_unevenly(X, rng)), oracles.run_dbscan(X, eps, 5)[0])
    for rows in (X, chunk_unevenly(X, rng)):
        assert_array_equal(DBSCAN(1e-9).fit(rows).predict(rows), -1)


def test_dbscan_function_matches_scikit_learn():
    X = make_blobs(np.random.default_rng(0), 300, 2)
    parameters = {"min_samples": 4, "p": 1, "sample_weight": np.arange(300) % 3}
    assert_equal(dbscan(X, 0.3, **parameters), sklearn.cluster.dbscan(X, 0.3, **parameters))
