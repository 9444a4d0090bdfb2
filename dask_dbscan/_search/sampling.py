"""Selects the rows to search, so that the resulting parameters hold for all rows.

A uniform sample preserves large shapes: `eps` is unchanged, and `min_samples` scales with the rate.
Tiles preserve the density, and so every parameter. They are used for kDDBSCAN, and for clusters,
groups or time windows that are too small to appear in a uniform sample.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dask_dbscan._estimators.dbscan import DBSCAN
from dask_dbscan._search.labels import (
    LabeledData,
    draw_subsample,
    encode_labels,
    find_labeled,
    get_group_codes,
)
from dask_dbscan._search.neighbor_graph import Clusterer, NeighborGraph, build_graph
from dask_dbscan._search.tiles import draw_tiles
from dask_dbscan._utils.types import Rows

N_TILES = 8
MIN_MODES_PER_TILE = 10  # with fewer, the tiles' boundaries would look like those of clusters
MIN_SAMPLE_ROWS = 5000
MIN_SAMPLED_COUNT = 5  # in a uniform sample, a smaller min_samples measures sampling noise
MIN_ROWS_PER_CLUSTER = 180  # that a reduced sample must keep of the small clusters
MAX_DEPLETED_FRACTION = 0.25  # of a uniform sample's rows, whose keys leave too few neighbors


class Sample(NamedTuple):
    graph: NeighborGraph
    classes: np.ndarray | None  # from 0, and -1 for unlabeled rows
    rate: float  # the ratio of the sample's density to that of all rows
    min_cluster_size: int  # for the sampled rows


def rescale_min_samples(min_samples: float, rate: float) -> int:
    """The count for an equal density among `rate` times the rows. A row always counts itself."""
    return 1 + round((min_samples - 1) * rate)


def rescale_min_cluster_size(estimator: Clusterer, rate: float) -> int:
    return max(1, round((estimator.min_cluster_size or 1) * rate))


def get_max_sample_rows(n_features: int) -> int:
    """The largest sample whose neighbor graph takes about a second."""
    return 100_000 if n_features <= 3 else 40_000 if n_features <= 16 else 20_000


def _compute_mode_sizes(graph: NeighborGraph) -> np.ndarray:
    """The sizes of the density modes that are too prominent to be sampling noise."""
    modes = graph.label_modes(graph.sort_by_density(16), 12, 1.5)
    return np.bincount(modes, graph.clipped_weights * graph.is_informative)


def _get_size_quantile(sizes: np.ndarray, fraction: float) -> int:
    """The size up to which the smaller clusters hold `fraction` of the rows."""
    sizes = np.sort(sizes)
    return int(sizes[np.searchsorted(np.cumsum(sizes), fraction * sizes.sum())])


def _count_required_rows(sizes: np.ndarray) -> int:
    """The sample size that resolves all clusters except the smallest, which total 1% of rows."""
    required = MIN_ROWS_PER_CLUSTER * sizes.sum() / _get_size_quantile(sizes, 0.01)
    return max(MIN_SAMPLE_ROWS, int(required))


def _is_depleted(graph: NeighborGraph, rate: float, min_cluster_size: int) -> bool:
    """Whether keys leave many sampled rows few neighbors, though all rows could form clusters."""
    is_short = graph.list_lengths < graph.distances.shape[1]
    if is_short.mean() <= MAX_DEPLETED_FRACTION:
        return False
    weights = graph.weights[graph.indices[is_short]] * np.isfinite(graph.distances[is_short])
    # The mean is an unbiased estimate, even if most rows have no neighbor in the sample.
    n_allowed = np.mean(weights.sum(axis=1) + graph.weights[is_short] - 1) / rate
    return bool(1 + n_allowed >= max(MIN_SAMPLED_COUNT, min_cluster_size / 2))


def draw_sample(
    data: LabeledData, estimator: Clusterer, rng: Generator, max_rows: int = 0, min_samples: int = 0
) -> Sample:
    """Up to `max_rows` rows. If both integers are 0, the sample is adapted to the cluster sizes."""
    max_rows = data.n_rows if data.geometry.metric.is_precomputed else max_rows  # columns are rows
    size = max_rows or get_max_sample_rows(data.n_features)
    rate, (rows, y) = min(1.0, size / data.n_rows), data.draw_rows(size, rng)

    def build_sample(rows: Rows, y: np.ndarray | None, rate: float) -> Sample:
        graph = build_graph(rows, estimator, data.geometry)
        classes = None if y is None else encode_labels(y, get_group_codes(rows, data.geometry))
        return Sample(graph, classes, rate, rescale_min_cluster_size(estimator, rate))

    def build_tile_sample() -> Sample:
        eligible = np.arange(rows.shape[0]) if y is None else np.flatnonzero(find_labeled(y))
        centers, tile_size = rows[rng.choice(eligible, N_TILES)], size // N_TILES
        sample = build_sample(*draw_tiles(data, centers, tile_size), 1.0)
        # A cluster that fills half a tile probably continues outside it.
        return sample._replace(min_cluster_size=min(sample.min_cluster_size, tile_size // 2))

    is_too_small = min_samples and rescale_min_samples(min_samples, rate) < MIN_SAMPLED_COUNT
    needs_full_density = is_too_small or not isinstance(estimator, DBSCAN)
    if rate < 1 and needs_full_density:
        return build_tile_sample()
    sample = build_sample(rows, y, rate)
    if rate < 1 and _is_depleted(sample.graph, rate, estimator.min_cluster_size or 1):
        return build_tile_sample()
    if max_rows or min_samples or needs_full_density or rows.shape[0] < 4 * MIN_SAMPLE_ROWS:
        return sample

    sizes = _compute_mode_sizes(sample.graph)
    # Clusters that the sample does not resolve appear as tiny modes, or merge into a single mode.
    is_resolved = MIN_ROWS_PER_CLUSTER < _get_size_quantile(sizes, 0.5) < sizes.sum() / 2
    if rate < 0.5 and not is_resolved and sample.min_cluster_size < MIN_ROWS_PER_CLUSTER:
        tile_sample = build_tile_sample()
        mode_size = _get_size_quantile(_compute_mode_sizes(tile_sample.graph), 0.25)
        if mode_size < size / N_TILES / MIN_MODES_PER_TILE:
            return tile_sample
    size = int(_count_required_rows(sizes) / sample.graph.is_informative.mean())
    if sample.classes is not None:
        size = max(size, _count_required_rows(np.bincount(sample.classes[sample.classes >= 0])))
    if 2 * size > len(sample.graph.weights):
        return sample
    # A few large clusters separate best at a `min_samples` that only a smaller sample can reach.
    return build_sample(*draw_subsample(rows, y, size, rng), rate * size / rows.shape[0])
