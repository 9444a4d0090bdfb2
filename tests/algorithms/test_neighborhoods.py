"""Groups, times, periodic boxes, scales and a minimum size, against a direct adjacency matrix.

Coordinates and times lie on lattices, so many pairs are at exactly eps or time_eps.
"""

import itertools
import pickle
from dataclasses import dataclass

import dask.array as da
import numpy as np
import oracles
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from samples import chunk_unevenly
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from dask_dbscan import DBSCAN, KDDBSCAN, k_distances

N_ROWS, N_QUERIES = 500, 120
FORM = np.array([[1, 0.5], [0.5, 1]])
EPOCH = np.datetime64("2020-01-01", "ns")


def measure_arcs(a, b):
    def convert(rows):
        latitude, longitude = np.radians(rows).T
        x, y = np.cos(latitude) * [np.cos(longitude), np.sin(longitude)]
        return np.column_stack([x, y, np.sin(latitude)])

    return np.degrees(2 * np.arcsin(cdist(convert(a), convert(b)) / 2)).round(11)


# name: (parameters, distances from an array of differences, or None if there is no such form)
METRICS = {
    "euclidean": ({}, lambda d: np.sqrt((d**2).sum(-1))),
    "manhattan": ({"metric": "manhattan"}, lambda d: np.abs(d).sum(-1)),
    "chebyshev": ({"metric": "chebyshev"}, lambda d: np.abs(d).max(-1)),
    "seuclidean": (
        {"metric": "seuclidean", "metric_params": {"V": [4, 0.75]}},
        lambda d: np.sqrt((d**2 / [4, 0.75]).sum(-1)),
    ),
    "weighted": (
        {"metric": "minkowski", "p": 3, "metric_params": {"w": [0.125, 1]}},
        lambda d: (np.abs(d) ** 3 * [0.125, 1]).sum(-1) ** (1 / 3),
    ),
    "mahalanobis": (
        {"metric": "mahalanobis", "metric_params": {"VI": FORM}},
        lambda d: np.sqrt(((d @ FORM) * d).sum(-1)),
    ),
    "angular": ({"metric": "angular"}, None),
    "singular": (  # compared on all pairs
        {"metric": "mahalanobis", "metric_params": {"VI": np.ones((2, 2))}},
        lambda d: np.abs(d.sum(-1)),
    ),
}


@dataclass
class Case:
    """Rows with their keys, of which the last `N_QUERIES` are for `predict`."""

    X: np.ndarray
    keys: dict
    parameters: dict
    distances: np.ndarray  # infinite for pairs that the keys exclude

    def select(self, rows, rng=None):
        X, keys = self.X[rows], {name: values[rows] for name, values in self.keys.items()}
        return X if rng is None else chunk_unevenly(X, rng), keys


def make_case(rng, metric, is_periodic, has_groups, time_unit):
    parameters, measure = METRICS[metric]
    n_rows, parameters = N_ROWS + N_QUERIES, dict(parameters)
    side = rng.choice([10, 20]) if has_groups or time_unit else 36
    X = rng.integers(-side // 2, side // 2, (n_rows, 2)).astype(float)
    differences = X[:, None] - X
    if is_periodic:
        boxsize = parameters["boxsize"] = [[side, side], [4, 0], [side - 3, 6]][rng.integers(3)]
        wrapped = np.where(boxsize, X % np.maximum(boxsize, 1), X)
        differences = wrapped[:, None] - wrapped
        differences -= boxsize * np.round(differences / np.maximum(boxsize, 1))
    distances = measure(differences) if measure else measure_arcs(X, X)
    keys = {}
    if has_groups:  # one large group, a few small ones and many of one or two rows
        codes = np.where(rng.random(n_rows) < 0.6, 0, rng.zipf(1.4, n_rows) % 1000)
        keys["groups"] = codes * 7 - 50 if rng.random() < 0.5 else codes.astype(str)
        distances[codes[:, None] != codes] = np.inf
    if time_unit:
        step = 10**15 + 1 if time_unit == "ns" else 60  # Float64 cannot hold such nanoseconds.
        ticks = rng.integers(0, 9, n_rows) * step + rng.integers(0, 2, n_rows)
        keys["times"] = EPOCH.astype(f"M8[{time_unit}]") + ticks
        parameters["time_eps"] = np.timedelta64(2 * step, time_unit)
        distances[np.abs(ticks[:, None] - ticks) > 2 * step] = np.inf
    return Case(X, keys, parameters, distances)


def remove_small_clusters(labels, min_size, weights):
    clusters = [c for c in range(labels.max() + 1) if weights[labels == c].sum() >= min_size]
    return np.array([clusters.index(label) if label in clusters else -1 for label in labels])


# Each combination compiles its own kernels, so other metrics take only the two extremes.
COMBINATIONS = [
    *itertools.product(["euclidean"], [False, True], [False, True], [None, "s", "ns"]),
    *((metric, True, True, "s") for metric in list(METRICS)[1:6]),
    *((metric, False, False, None) for metric in list(METRICS)[3:7]),
    ("angular", False, True, "s"),
    *(("singular", False, *keys) for keys in [(True, None), (False, "ns"), (True, "s")]),
]
FITTED, QUERIES = slice(N_ROWS), slice(N_ROWS, None)


@pytest.mark.parametrize("combination", COMBINATIONS, ids=str)
def test_dbscan_and_predict_match_adjacency_matrix(combination):
    for seed, tile_rows in enumerate([None, None, None, None, 40, 150]):
        rng = np.random.default_rng([seed, COMBINATIONS.index(combination)])
        case, min_samples = make_case(rng, *combination), int(rng.integers(1, 7))
        weights = rng.integers(-1, 5, N_ROWS) / 2 if seed % 2 else np.ones(N_ROWS)
        min_size = int(rng.integers(2, 12)) if seed % 3 else None
        adjacency = case.distances <= 2
        labels, cores = oracles.run_dbscan_on_adjacency(
            adjacency[FITTED, FITTED], min_samples, weights
        )
        labels = remove_small_clusters(labels, min_size or -np.inf, weights)
        cores = cores[labels[cores] >= 0]
        model = DBSCAN(2, min_samples=min_samples, min_cluster_size=min_size, tile_rows=tile_rows)
        X, keys = case.select(FITTED, rng if tile_rows else None)
        model.set_params(**case.parameters).fit(X, None, weights if seed % 2 else None, **keys)
        assert_array_equal(model.labels_, labels)
        assert_array_equal(model.core_sample_indices_, cores)
        assert_array_equal(model.components_, case.X[cores])
        assert model.n_clusters_ == labels.max() + 1
        expected = [min(labels[cores[row]], default=-1) for row in adjacency[QUERIES][:, cores]]
        X, keys = case.select(QUERIES, rng if seed > 2 else None)
        model = model if seed % 2 else pickle.loads(pickle.dumps(model))
        assert_array_equal(model.predict(X, **keys), expected)


@pytest.mark.parametrize("combination", [COMBINATIONS[i] for i in (3, 6, 11, 16, 21, 24)], ids=str)
@pytest.mark.parametrize("tile_rows", [None, 60])
def test_k_distances_match_sorted_matrix(combination, tile_rows):
    rng = np.random.default_rng(COMBINATIONS.index(combination))
    case = make_case(rng, *combination)
    X, keys = case.select(FITTED, rng if tile_rows else None)
    result = k_distances(X, 4, tile_rows=tile_rows, **case.parameters, **keys)
    assert_allclose(result, np.sort(case.distances[FITTED, FITTED])[:, 4], atol=1e-9)


@pytest.mark.parametrize("is_periodic, has_groups", [(True, False), (False, True)])
@pytest.mark.parametrize("tile_rows", [None, 60])
def test_kddbscan_matches_definition(is_periodic, has_groups, tile_rows):
    rng = np.random.default_rng(0)
    X, groups = rng.random((360, 2)).round(2), rng.integers(3, size=360) * has_groups

    def compute_distances(rows):
        differences = np.abs(
            rows[:, None, :2] % (1 if is_periodic else 2) - rows[:, :2] % (1 if is_periodic else 2)
        )
        differences = np.minimum(differences, 1 - differences) if is_periodic else differences
        return np.where(rows[:, None, 2] == rows[:, 2], np.sqrt((differences**2).sum(-1)), np.inf)

    X = X + rng.random((360, 1)) * 1e-3
    labels, deviations = oracles.run_kddbscan(np.c_[X, groups], 6, 1, 1.7, compute_distances)
    labels = remove_small_clusters(labels, 5, np.ones(360))
    model = KDDBSCAN(6, alpha=1.7, min_cluster_size=5, tile_rows=tile_rows)
    model.set_params(boxsize=1 if is_periodic else None)
    keys = {"groups": groups} if has_groups else {}
    assert_array_equal(
        model.fit_predict(chunk_unevenly(X, rng) if tile_rows else X, **keys), labels
    )
    assert_allclose(model.deviation_, deviations)
    assert model.n_clusters_ == labels.max() + 1
    cores = np.asarray(model.core_sample_indices_)
    predicted = model.predict(X, **keys)
    assert_array_equal(predicted[cores][labels[cores] >= 0], labels[cores][labels[cores] >= 0])
    assert predicted.max() == labels.max()


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    "metric, tile_rows", [("euclidean", None), ("cosine", None), ("cosine", 90)]
)
def test_wide_rows_respect_groups_and_times(is_sparse, metric, tile_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12, 40))[rng.integers(12, size=700)] + rng.normal(0, 0.1, (700, 40))
    groups, times = rng.integers(5, size=700), rng.integers(20, size=700)
    eps = 0.9 if metric == "euclidean" else 0.01
    adjacency = (cdist(X, X, metric) <= eps) & (groups[:, None] == groups)
    adjacency &= np.abs(times[:, None] - times) <= 5
    labels, cores = oracles.run_dbscan_on_adjacency(adjacency, 4)
    X = scipy.sparse.csr_array(X) if is_sparse else X
    model = DBSCAN(eps, min_samples=4, metric=metric, time_eps=5, tile_rows=tile_rows)
    chunks = da.from_array(X, (200, -1), asarray=False) if tile_rows else X
    assert_array_equal(model.fit_predict(chunks, groups=groups, times=times), labels)
    assert_array_equal(model.predict(X, groups=groups, times=times), labels)
    assert model.components_.shape == (len(cores), 40)


def test_large_group_beside_many_tiny_ones_equals_separate_fits():
    rng = np.random.default_rng(0)
    X, is_large = rng.random((300_000, 2)), rng.random(300_000) < 0.5
    groups = np.where(is_large, 12345, rng.integers(2**40, size=50_000)[np.arange(300_000) // 6])
    X[~is_large] = X[~is_large].round(0) / 2
    labels = DBSCAN(0.003, min_samples=3).fit_predict(X, groups=groups)
    expected = DBSCAN(0.003, min_samples=3).fit_predict(X[is_large])
    assert_array_equal(np.unique(labels[is_large], return_inverse=True)[1] - 1, expected)
    tiny = np.c_[X, groups][~is_large]
    _, inverse, counts = np.unique(tiny, axis=0, return_inverse=True, return_counts=True)
    assert_array_equal(labels[~is_large] >= 0, counts[inverse] >= 3)
    assert labels.max() == expected.max() + (counts >= 3).sum()


@pytest.mark.parametrize("tile_rows", [None, 9000])
@pytest.mark.parametrize("linking_length", [0.2, 0.9], ids=["halos", "percolating"])
def test_friends_of_friends_matches_scipy(linking_length, tile_rows):
    rng = np.random.default_rng(0)
    X = rng.random((70_000, 3)).astype(np.float32)
    eps = linking_length / len(X) ** (1 / 3)
    pairs = KDTree(X, boxsize=1).query_pairs(eps, output_type="ndarray")
    graph = scipy.sparse.coo_array((np.ones(len(pairs)), pairs.T), (len(X), len(X)))
    model = DBSCAN(eps, min_samples=1, boxsize=1, tile_rows=tile_rows)
    labels = model.fit_predict(chunk_unevenly(X, rng) if tile_rows else X)
    assert_array_equal(labels, scipy.sparse.csgraph.connected_components(graph, directed=False)[1])


def test_coordinates_on_a_tile_face_and_just_below_zero_wrap():
    X = np.array([[0.0]] * 30 + [[-1e-20], [9.5], [5.0]])
    model = DBSCAN(0.5, min_samples=32, boxsize=10, tile_rows=4)
    labels = model.fit_predict(chunk_unevenly(X, np.random.default_rng(0)))
    assert_array_equal(labels, [0] * 32 + [-1])
