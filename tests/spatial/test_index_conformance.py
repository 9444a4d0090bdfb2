"""Every back end answers every query as a direct distance matrix does, at several radii."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from dask_dbscan._spatial.brute_force.blocks import MatrixPairFinder
from dask_dbscan._spatial.brute_force.index import BruteForceIndex
from dask_dbscan._spatial.brute_force.products import ProductPairFinder
from dask_dbscan._spatial.index import NO_ROW
from dask_dbscan._spatial.kdtree.index import KDTreeIndex
from dask_dbscan._spatial.norms import make_norm
from dask_dbscan._spatial.precomputed import PrecomputedIndex
from dask_dbscan._utils.threads import Threads

RNG = np.random.default_rng(0)
POINTS, QUERIES = (RNG.integers(0, 14, (n, 3)).astype(float) for n in (700, 200))
WEIGHTS = RNG.integers(-1, 4, len(POINTS)).astype(float)
RADII = [0.0, 1.0, 2.0, 9.0]


def compute_squared(a, b):
    return cdist(a, b, "sqeuclidean")


def build_products(points, device=None):
    return BruteForceIndex(points, ProductPairFinder(points, 2.0, device), Threads(2))


BACK_ENDS = {
    "kdtree": lambda: (KDTreeIndex(POINTS, make_norm(2, 3), Threads(2)), QUERIES),
    "products": lambda: (build_products(POINTS), QUERIES),
    "torch": lambda: (build_products(POINTS, "cpu"), QUERIES),
    "sparse": lambda: (
        build_products(scipy.sparse.csr_array(POINTS)),
        scipy.sparse.csr_array(QUERIES),
    ),
    "matrix": lambda: (BruteForceIndex(POINTS, MatrixPairFinder(compute_squared, 2)), QUERIES),
    "precomputed": lambda: (
        PrecomputedIndex(compute_squared(POINTS, POINTS)),
        compute_squared(QUERIES, POINTS),
    ),
}


@pytest.fixture(scope="module", params=BACK_ENDS)
def back_end(request):
    """One index for all tests, since a query must not depend on earlier ones."""
    return BACK_ENDS[request.param]()


def to_pair_set(pairs):
    return set(zip(*np.asarray(pairs).tolist(), strict=True))


@pytest.mark.parametrize("radius", RADII)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
def test_find_components_matches_adjacency_matrix(back_end, radius, weights):
    adjacency = compute_squared(POINTS, POINTS) <= radius
    initial = np.arange(len(POINTS)) % 2.0
    is_core = adjacency @ (np.ones(len(POINTS)) if weights is None else weights) + initial >= 4
    expected = np.full(len(POINTS), -1)
    expected[is_core] = connected_components(adjacency[is_core][:, is_core])[1]
    threshold = 4 if weights is None else np.inf
    result = back_end[0].find_components(radius, weights, 4, threshold, initial)
    assert_array_equal(result.labels, expected)
    assert_array_equal(expected[result.first_rows], np.arange(expected.max() + 1))
    rows, cores = np.nonzero(adjacency & ~is_core[:, None] & is_core)
    expected_borders = to_pair_set([rows, expected[cores]])
    min_borders = dict(sorted(expected_borders, reverse=True))
    assert set(min_borders.items()) <= to_pair_set(result.borders) <= expected_borders


@pytest.mark.parametrize("radius", RADII)
def test_radius_queries_match_adjacency_matrix(back_end, radius):
    index, queries = back_end
    adjacency = compute_squared(QUERIES, POINTS) <= radius
    totals = index.sum_weights_in_radius(queries, radius, WEIGHTS, np.inf)
    assert_array_equal(totals, adjacency @ WEIGHTS)
    counts = index.sum_weights_in_radius(queries, radius, None, 3)
    assert_array_equal(np.minimum(counts, 3), np.minimum(adjacency.sum(axis=1), 3))
    components = np.arange(len(POINTS)) % 5 - 1
    rows, columns = np.nonzero(adjacency & (components >= 0))
    pairs = index.find_components_in_radius(queries, radius, components)
    assert to_pair_set(pairs) == to_pair_set([rows, components[columns]])
    if (pairs := index.find_pairs_in_radius(queries, radius)) is not None:
        assert to_pair_set(pairs) == to_pair_set(np.nonzero(adjacency))


@pytest.mark.parametrize("radius", [None, 2.0])
def test_find_nearest_matches_stable_sort(back_end, radius):
    index, queries = back_end
    distances = compute_squared(QUERIES, POINTS)
    expected = np.argsort(distances, axis=1, kind="stable")[:, :7]
    expected[np.take_along_axis(distances, expected, 1) > (radius or np.inf)] = NO_ROW
    radii = None if radius is None else np.full(len(QUERIES), radius)
    assert_array_equal(index.find_nearest(7, queries, radii).indices, expected)


def test_build_neighbor_graph_excludes_each_point_itself(back_end):
    distances = compute_squared(POINTS, POINTS) + np.diag(np.full(len(POINTS), np.inf))
    order, graph_distances, indices = back_end[0].build_neighbor_graph(7)
    assert_array_equal(order[indices], np.argsort(distances, axis=1, kind="stable")[order, :7])
    assert_array_equal(graph_distances, np.sort(distances, axis=1)[order, :7])
