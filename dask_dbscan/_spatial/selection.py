"""Selects the cheapest index for a set of points, and estimates quadratic work."""

import time

import numpy as np

from dask_dbscan._spatial.brute_force.blocks import MatrixPairFinder, PairFinder
from dask_dbscan._spatial.brute_force.index import BruteForceIndex
from dask_dbscan._spatial.brute_force.keys import KeyedBruteForceIndex
from dask_dbscan._spatial.brute_force.products import ProductPairFinder
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._spatial.index import NeighborIndex, QuerySpec
from dask_dbscan._spatial.kdtree.index import KDTreeIndex
from dask_dbscan._spatial.precomputed import PrecomputedIndex
from dask_dbscan._utils.exceptions import QuadraticWorkWarning, warn_caller
from dask_dbscan._utils.threads import SERIAL, Threads
from dask_dbscan._utils.types import Rows

WARNING_SECONDS = 60.0
MIN_QUADRATIC_ROWS = 2000  # fewer rows are fast under any metric
_MAX_TREE_ONLY_AXES = 10
_MIN_PROBED_ROWS = 4096  # on fewer rows, probing the tree costs as much as the product
_TREE_NS_PER_AXIS = 0.2  # per comparison, over all passes of a fit


def build_index(
    points: Rows,
    geometry: Geometry,
    query: QuerySpec,
    threads: Threads = SERIAL,
    device: str | None = None,
) -> NeighborIndex:
    """Build the fastest index for `query`. Every back end gives the same results."""
    metric, n_points, n_axes = geometry.metric, points.shape[0], points.shape[1]
    if metric.is_precomputed:
        return PrecomputedIndex(points)
    is_dense = isinstance(points, np.ndarray)
    if not (geometry.has_boxes(points) or (geometry.is_plain_norm and metric.power == 2)):
        finder = MatrixPairFinder(metric.compute_distances, metric.power)
        return _build_brute_force(points, finder, geometry, threads)
    is_small = n_points <= _MIN_PROBED_ROWS
    prefers_tree = is_small and n_axes <= 3 * _MAX_TREE_ONLY_AXES
    if is_dense and (prefers_tree or not may_use_brute_force(geometry, n_axes)):
        return _build_tree(points, geometry, query.radius, threads)
    radius = np.inf if query.radius is None else geometry.reduce(query.radius)
    products = ProductPairFinder(geometry.get_features(points), radius, device)
    if is_dense and not is_small:
        tree = _build_tree(points, geometry, query.radius, threads)
        n_compared = n_points * _estimate_allowed_fraction(points, geometry) / 2
        n_compared += products.block_size if geometry.n_keys else 0
        max_comparisons = n_compared * products.pair_ns / n_axes / _TREE_NS_PER_AXIS
        if _is_selective(tree, geometry, query, max_comparisons):
            return tree
        del tree
    return _build_brute_force(points, products, geometry, threads)


def build_index_with_warning(
    points: Rows, geometry: Geometry, query: QuerySpec, threads: Threads, device: str | None
) -> NeighborIndex:
    """Build the index of a whole data set, and warn if its queries will take quadratic time."""
    index, n_points = build_index(points, geometry, query, threads, device), points.shape[0]
    if may_be_quadratic(geometry, *points.shape):
        pair_seconds = _estimate_pair_seconds(index, points, n_points, geometry, query)
        warn_if_quadratic(n_points, pair_seconds, threads.count)
    return index


def find_dense_rows(
    points: Rows,
    geometry: Geometry,
    reduced_radius: float,
    weights: np.ndarray | None,
    weight_threshold: float,
) -> np.ndarray:
    """The mask of the points that reach `weight_threshold` by a test on bounding boxes alone."""
    if not (points.shape[0] and geometry.has_boxes(points) and weight_threshold < np.inf):
        return np.zeros(points.shape[0], bool)
    radius = float(geometry.restore(np.array(reduced_radius)))
    tree = _build_tree(points, geometry, radius, SERIAL)
    return tree.find_dense_points(reduced_radius, weights, weight_threshold)


def may_use_brute_force(geometry: Geometry, n_axes: int) -> bool:
    is_euclidean = geometry.is_plain_norm and geometry.metric.power == 2
    is_wide = n_axes - geometry.n_keys > _MAX_TREE_ONLY_AXES
    return not geometry.metric.is_norm or (is_euclidean and is_wide)


def may_be_quadratic(geometry: Geometry, n_rows: int, n_axes: int) -> bool:
    is_indexed = geometry.metric.is_norm and n_axes - geometry.n_keys <= _MAX_TREE_ONLY_AXES
    return n_rows > MIN_QUADRATIC_ROWS and not is_indexed


def estimate_pair_seconds(
    sample: Rows, n_rows: int, geometry: Geometry, query: QuerySpec, device: str | None = None
) -> float:
    """The time per pair among `n_rows` points like `sample`, or 0 if an index prunes most pairs."""
    if not may_be_quadratic(geometry, n_rows, sample.shape[1]):
        return 0.0
    index = build_index(sample, geometry, query, device=device)
    return _estimate_pair_seconds(index, sample, n_rows, geometry, query)


def warn_if_quadratic(n_rows: int, pair_seconds: float, n_threads: int) -> None:
    n_pairs = n_rows * (n_rows - 1) / 2
    seconds = n_pairs * pair_seconds / n_threads
    if seconds > WARNING_SECONDS:
        duration = (
            f"{seconds / 3600:,.1f} hours" if seconds > 5400 else f"{seconds / 60:.0f} minutes"
        )
        warn_caller(
            f"This job is quadratic: no index prunes these rows under this metric, so up to "
            f"{n_pairs:.1e} pairs will be compared, in about {duration} on {n_threads} threads. "
            "Fewer columns (PCA), fewer rows, a built-in metric or more cores would shorten it.",
            QuadraticWorkWarning,
        )


def _build_tree(
    points: Rows, geometry: Geometry, radius: float | None, threads: Threads
) -> KDTreeIndex:
    points = np.asarray(points)
    scales = (
        None
        if geometry.is_plain_norm and not geometry.n_keys
        else geometry.get_axis_scales(points, radius)
    )
    return KDTreeIndex(points, geometry.get_norm(points.shape[1]), threads, scales)


def _build_brute_force[T](
    points: Rows, finder: PairFinder[T], geometry: Geometry, threads: Threads
) -> NeighborIndex:
    if geometry.n_keys:
        return KeyedBruteForceIndex(points, finder, geometry, threads)
    return BruteForceIndex(points, finder, threads)


def _estimate_allowed_fraction(points: Rows, geometry: Geometry) -> float:
    """The fraction of the pairs of `points` that their groups and times do not exclude."""
    if not geometry.n_keys:
        return 1.0
    rows = np.random.default_rng(0).integers(points.shape[0], size=8192)
    keys = geometry.get_key_coordinates(points[rows])
    return float(geometry.find_allowed_pairs(keys, keys, np.arange(8192).reshape(2, -1)).mean())


def _is_selective(
    tree: KDTreeIndex, geometry: Geometry, query: QuerySpec, max_comparisons: float
) -> bool:
    radius = geometry.reduce(query.radius)
    return tree.is_selective(radius, query.weight_threshold, query.n_neighbors, max_comparisons)


def _estimate_pair_seconds(
    index: NeighborIndex, sample: Rows, n_rows: int, geometry: Geometry, query: QuerySpec
) -> float:
    if isinstance(index, KDTreeIndex):
        seconds = 2e-9 * sample.shape[1] * _TREE_NS_PER_AXIS
        is_short = n_rows * n_rows * seconds < WARNING_SECONDS  # too short to be worth a probe
        is_fast = is_short or _is_selective(index, geometry, query, sample.shape[0] / 4)
        return 0.0 if is_fast else seconds
    if not isinstance(index, BruteForceIndex | KeyedBruteForceIndex):
        return 0.0
    fraction = _estimate_allowed_fraction(sample, geometry)
    if isinstance(index.finder, ProductPairFinder):
        return fraction * index.finder.pair_ns * 1e-9
    block, start = geometry.get_features(sample[:128]), time.perf_counter()
    geometry.metric.compute_distances(block, block)
    return fraction * (time.perf_counter() - start) / block.shape[0] ** 2
