"""Brute-force reference implementations. They share no code with the package."""

import numpy as np


def compute_squared_distances(A, B=None):
    """Return pairwise squared Euclidean distances in float64, summed in column order."""
    A = np.asarray(A, np.float64)
    B = A if B is None else np.asarray(B, np.float64)
    total = np.zeros((len(A), len(B)))
    for column in range(A.shape[1]):
        total += (A[:, None, column] - B[None, :, column]) ** 2
    return total


def run_dbscan_on_adjacency(adjacency, min_samples, weights=None):
    """Return labels and core indices, given a boolean adjacency matrix."""
    n_rows = len(adjacency)
    adjacency = adjacency | np.eye(n_rows, dtype=bool)
    is_core = adjacency @ (np.ones(n_rows) if weights is None else weights) >= min_samples
    labels, n_clusters = np.full(n_rows, -1), 0
    for seed in np.flatnonzero(is_core):
        if labels[seed] >= 0:
            continue
        labels[seed], frontier = n_clusters, [seed]
        while frontier:
            unlabeled = np.flatnonzero(adjacency[frontier.pop()] & (labels < 0))
            labels[unlabeled] = n_clusters
            frontier.extend(unlabeled[is_core[unlabeled]])
        n_clusters += 1
    return labels, np.flatnonzero(is_core)


def run_dbscan(X, eps, min_samples, weights=None):
    """Return labels and core indices under the Euclidean metric."""
    return run_dbscan_on_adjacency(compute_squared_distances(X) <= eps * eps, min_samples, weights)


def run_kddbscan(X, k, min_shared, alpha, compute_distances=None):
    """Return labels and deviations. `compute_distances` maps unique rows to a distance matrix."""
    _, first_indices, inverse = np.unique(X + 0.0, axis=0, return_index=True, return_inverse=True)
    inverse = np.argsort(np.argsort(first_indices))[inverse]
    points, duplicate_counts = X[np.sort(first_indices)], np.bincount(inverse)
    sort_keys = (compute_distances or compute_squared_distances)(points)
    distances = sort_keys if compute_distances else np.sqrt(sort_keys)
    indices = range(len(points))
    nearest = [[q for q in np.argsort(sort_keys[p], kind="stable") if q != p][:k] for p in indices]

    def is_mutual(p, q):
        return p in nearest[q] and len({*nearest[p]} & {*nearest[q]}) >= min_shared

    mutual = [[q for q in nearest[p] if not min_shared or is_mutual(p, q)] for p in indices]
    is_duplicate_cluster = np.array(
        [duplicate_counts[p] > k * max([1, *duplicate_counts[nearest[p]]]) for p in indices]
    )
    maximum, mean, deviation = np.full((3, len(points)), np.nan)
    for p in indices:
        if count := len(mutual[p]):
            neighbor_distances = [float(distances[p, q]) for q in mutual[p]]
            sums = np.cumsum(neighbor_distances)
            maximum[p], mean[p] = neighbor_distances[-1], sums[-1] / count
            deviation[p] = maximum[p] / (sums[-2] / (count - 1)) if count > 1 else 1
    deviation[is_duplicate_cluster] = 1

    def is_linked(p, q):
        pairs = [
            (maximum[p], maximum[q]),
            (mean[p], mean[q]),
            (distances[p, q], maximum[p]),
            (distances[p, q], maximum[q]),
        ]
        ratios = [max(a / b, b / a) for a, b in pairs]
        ratios += [maximum[p] / mean[q], maximum[q] / mean[p]]
        return max(ratios) <= alpha and deviation[p] <= alpha and deviation[q] <= alpha

    adjacency = np.zeros((len(points), len(points)), bool)
    for p in indices:
        for q in mutual[p]:
            if is_linked(p, q):
                adjacency[p, q] = adjacency[q, p] = True
    core_labels, _ = run_dbscan_on_adjacency(adjacency, 2, 1.0 + is_duplicate_cluster)
    labels = [
        next((core_labels[q] for q in [p, *mutual[p]] if core_labels[q] >= 0), -1) for p in indices
    ]
    return np.array(labels)[inverse], deviation[inverse]
