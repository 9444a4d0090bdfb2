"""Partitions of a k-nearest-neighbor graph, computed without evaluating a distance.

`distances` and `indices` hold each row's nearest other rows, nearest first.
"""

import numpy as np

from dask_dbscan._kernels.jit import jit
from dask_dbscan._kernels.simd import load_unchecked
from dask_dbscan._kernels.union_find import find_root, union


@jit
def cut_graph(
    distances: np.ndarray, indices: np.ndarray, weights: np.ndarray, eps: float, min_samples: float
) -> tuple[np.ndarray, np.ndarray, bool]:
    """DBSCAN on the graph's edges: labels, the core mask, and whether both are provably exact.

    An edge within `eps` can be missing only between two saturated rows, whose neighbor lists both
    end within `eps`. It changes nothing if all saturated rows are cores of one cluster.
    """
    n_rows, n_neighbors = distances.shape
    degrees, is_core = np.empty(n_rows, np.int64), np.empty(n_rows, np.bool_)
    for i in range(n_rows):
        degree, total_weight = 0, weights[i]
        while degree < n_neighbors and distances[i, degree] <= eps:
            total_weight += weights[indices[i, degree]]
            degree += 1
        degrees[i], is_core[i] = degree, total_weight >= min_samples

    parent = np.arange(n_rows)
    for i in range(n_rows):
        if is_core[i]:
            for rank in range(degrees[i]):
                j = int(np.int64(indices[i, rank]))
                if is_core[j] and parent[j] != parent[i]:
                    union(parent, i, j)

    labels, n_clusters = np.full(n_rows, -1, np.int64), 0
    for i in range(n_rows):
        if is_core[i]:
            root = find_root(parent, i)  # the smallest member, so it is labeled first
            labels[i] = n_clusters if root == i else labels[root]
            n_clusters += root == i

    is_exact, saturated_label = True, -1
    for i in range(n_rows):
        if not is_core[i]:
            for j in indices[i, : degrees[i]]:
                if is_core[j] and (labels[i] < 0 or labels[j] < labels[i]):
                    labels[i] = labels[j]
        if degrees[i] == n_neighbors and n_neighbors < n_rows - 1:
            is_exact &= is_core[i] and (saturated_label < 0 or saturated_label == labels[i])
            saturated_label = labels[i]
    return labels, is_core, is_exact


@jit
def find_density_modes(
    indices: np.ndarray, density: np.ndarray, order: np.ndarray, n_neighbors: int, prominence: float
) -> np.ndarray:
    """Each row's mode of `density`, where a mode must exceed its saddle by `prominence`.

    This is persistence-based clustering (Chazal, Guibas, Oudot and Skraba, 2013) on the first
    `n_neighbors`. `order` lists the rows to cluster by descending density; the others get -1.
    """
    modes, neighbor_modes = np.full(len(density), -1, np.int64), np.empty(n_neighbors, np.int64)
    width = indices.shape[1]
    for i in order:
        mode, count = i, 0
        for edge in range(i * width, i * width + min(n_neighbors, width)):  # branchless filter
            neighbor_modes[np.uint64(count)] = load_unchecked(modes, load_unchecked(indices, edge))
            count += load_unchecked(neighbor_modes, count) >= 0
        for index in range(count):
            if load_unchecked(neighbor_modes, index) == mode:
                continue
            other = find_root(modes, load_unchecked(neighbor_modes, index))
            if mode == i:
                mode = other
            elif other != mode:
                low, high = (other, mode) if density[other] < density[mode] else (mode, other)
                if density[low] - density[i] < prominence:
                    modes[low] = mode = high
        modes[i] = mode
    for i in order:
        modes[i] = find_root(modes, i)
    return modes


@jit
def propagate_labels(
    affinity: np.ndarray, indices: np.ndarray, known_labels: np.ndarray, n_passes: int
) -> np.ndarray:
    """Label each unlabeled row (-1) by its neighbors' votes, weighted by their confidence."""
    labels, confidence = known_labels.copy(), (known_labels >= 0) * 1.0
    votes = np.zeros(known_labels.max() + 1)
    for _ in range(n_passes):
        old_labels, old_confidence = labels.copy(), confidence.copy()
        for i in np.flatnonzero(known_labels < 0):
            max_votes = total_affinity = 0.0
            for rank, j in enumerate(indices[i]):
                total_affinity += affinity[i, rank]
                if old_labels[j] >= 0:
                    votes[old_labels[j]] += affinity[i, rank] * old_confidence[j]
                    if votes[old_labels[j]] > max_votes:
                        labels[i], max_votes = old_labels[j], votes[old_labels[j]]
            confidence[i] = max_votes / total_affinity
            for j in indices[i]:
                votes[max(old_labels[j], 0)] = 0.0
    return labels
