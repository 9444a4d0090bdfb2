"""The policy's input features. Stored policies depend on their order and scale."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dask_dbscan._kernels.contingency import sum_contingency_tables, sum_group_features
from dask_dbscan._search.neighbor_graph import N_CLOSE_NEIGHBORS, NeighborGraph
from dask_dbscan._search.scores import compute_ari, compute_entropy, count_pairs
from dask_dbscan._utils.threads import Threads

N_GLOBAL_FEATURES, N_CLUSTER_FEATURES = 81, 16
MAX_CLUSTERS = 10  # with features of their own, evenly spaced in the order of size
CLUSTER_REFERENCES = [1, 4, 6, 7]  # the reference partitions that each of those is compared with

# The reference partitions, as (neighbors in the density estimate, neighbors linked, prominence in
# log density). None is accurate on all data; the score model learns how to weight them.
MODE_PARAMETERS = [(4, 4, np.inf), (8, 8, np.inf), (6, 6, 1.2), (12, 10, 0.5), (12, 10, 1.0)]
MODE_PARAMETERS += [(24, 12, 0.25), (24, 12, 0.6), (64, 16, 0.12), (64, 16, 0.35)]


class State(NamedTuple):
    global_features: np.ndarray
    cluster_features: np.ndarray  # one row per cluster


class FeatureExtractor:
    """Describes clusterings of one graph's rows, independently of units and column count."""

    def __init__(self, graph: NeighborGraph, threads: Threads) -> None:
        self.dimension = graph.intrinsic_dimension
        self.neighbors = np.ascontiguousarray(graph.indices[:, :N_CLOSE_NEIGHBORS])
        density = graph.estimate_log_density(N_CLOSE_NEIGHBORS)
        density = (density - np.median(density)).clip(-12, 12) / 3
        contrast = 3 * (density[self.neighbors].mean(axis=1) - density)
        self.point_features = np.column_stack([density, density**2, contrast])
        self.references = _build_reference_partitions(graph, threads)
        self.reference_pairs = np.array([count_pairs(np.bincount(x)) for x in self.references])
        describe = partial(_describe_partition, self.neighbors)
        self.reference_features = np.ravel(threads.map(describe, self.references))

    def extract_state(self, groups: np.ndarray, is_core: np.ndarray) -> State:
        n_rows, sizes = len(groups), np.bincount(groups)
        counts, n_clustered = np.maximum(sizes, 1)[:, None], max(n_rows - sizes[0], 1)
        squares, completeness, _ = sum_contingency_tables(groups, sizes, self.references)
        sums = sum_group_features(groups, self.neighbors, is_core, self.point_features)
        means, purity = _rescale_means(sums / counts), squares / counts
        global_features = [
            [sizes[0] / n_rows, np.sqrt(sizes[0] / n_rows), sizes[1:].max(initial=0) / n_rows],
            [min(len(sizes) - 1, 3) / 3, min(np.log(len(sizes)), 6) / 3],
            [min(compute_entropy(sizes), 5) / 2, np.sqrt(sizes[1:][sizes[1:] < 10].sum() / n_rows)],
            [min(np.log(n_rows), 9) / 3 - 2, np.log(self.dimension) / 2],
            means[0, 1:] * (sizes[0] > 0),
            _rescale_means(sums[1:].sum(axis=0) / n_clustered),
            np.append(completeness[0, [4, 6, -2]], purity[0, -2]) / counts[0, 0],
            compute_ari(squares, sizes, self.reference_pairs),
            purity[1:].sum(axis=0) / n_clustered,
            completeness[1:].sum(axis=0) / n_clustered,
            self.reference_features,
            [min(np.log(np.dot(sizes[1:], sizes[1:]) / n_clustered + 1), 7) / 4, is_core.mean()],
        ]
        selected = 1 + np.argsort(-sizes[1:], kind="stable")
        if len(selected) > MAX_CLUSTERS:
            selected = selected[np.linspace(0, len(selected) - 1, MAX_CLUSTERS).astype(int)]
        counts = counts[selected]
        cluster_features = [
            np.sqrt(counts / counts.max(initial=1)),
            np.log(counts).clip(max=7) / 4,
            means[selected],
            purity[selected][:, CLUSTER_REFERENCES] / counts,
            completeness[selected][:, CLUSTER_REFERENCES] / counts,
        ]
        global_state = np.concatenate(global_features, dtype=np.float32)
        return State(global_state, np.hstack(cluster_features, dtype=np.float32))


def _rescale_means(means: np.ndarray) -> np.ndarray:
    """Expand small fractions of cut edges, and turn the mean square into a standard deviation."""
    means[..., 1:3] = 2 * np.sqrt(means[..., 1:3])
    means[..., 4] = np.sqrt(np.maximum(means[..., 4] - means[..., 3] ** 2, 0))
    return means


def _build_reference_partitions(graph: NeighborGraph, threads: Threads) -> np.ndarray:
    counts = sorted({k for k, _, _ in MODE_PARAMETERS})
    densities = dict(zip(counts, threads.map(graph.sort_by_density, counts), strict=True))
    tasks = [(densities[k], n_links, prominence) for k, n_links, prominence in MODE_PARAMETERS]
    # Two more partitions label the sparse rows as noise.
    tasks.append((densities[8].drop_sparse_rows(), 8, np.inf))
    tasks.append((densities[24].drop_sparse_rows(), 12, 0.6))
    return np.array(threads.map(lambda arguments: graph.label_modes(*arguments), tasks), np.int32)


def _describe_partition(neighbors: np.ndarray, classes: np.ndarray) -> list[float]:
    """The effective number of classes, and the normalized fraction of cut edges."""
    concentration = np.sum((np.bincount(classes) / len(classes)) ** 2)
    cut = np.mean(classes.take(neighbors) != classes[:, None]) / max(1 - concentration, 0.02)
    return [min(-np.log(concentration), 5) / 2, 2 * np.sqrt(cut)]


def _find_central_row(rows: np.ndarray) -> np.ndarray:
    return rows[np.argmin(((rows - rows.mean(axis=0)) ** 2).sum(axis=1))]


def extract_paper_state(rows: np.ndarray, groups: np.ndarray) -> State:
    """Clusters per row; and each cluster's central row, distance to the center, and size."""
    rows, sizes = (rows - rows.min(axis=0)) / (np.ptp(rows, axis=0).max() or 1), np.bincount(groups)
    clusters = np.split(rows[np.argsort(groups, kind="stable")], sizes.cumsum()[:-1])[1:]
    centers = np.reshape([*map(_find_central_row, clusters)], (-1, rows.shape[1]))
    distances = np.linalg.norm(centers - _find_central_row(rows), axis=1)
    features = np.column_stack([centers, distances, sizes[1:] / len(rows)]).astype(np.float32)
    return State(np.array([len(clusters) / len(rows)], np.float32), features)
