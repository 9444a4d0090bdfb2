"""Turns the clusters below `min_cluster_size` into noise, in memory."""

import numpy as np

from dask_dbscan._algorithms.weights import quantize_weights


def remove_small_clusters(
    labels: np.ndarray, min_cluster_size: int, weights: np.ndarray | None = None
) -> tuple[np.ndarray, int]:
    """The labels with the remaining clusters renumbered in order, and the number of those."""
    weights = None if weights is None else quantize_weights(weights, min_cluster_size)
    is_kept = np.bincount(labels + 1, weights)[1:] >= min_cluster_size
    return np.append(np.where(is_kept, is_kept.cumsum() - 1, -1), -1)[labels], int(is_kept.sum())
