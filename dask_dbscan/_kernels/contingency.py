"""Sparse contingency tables, and the sums from which a clustering is described and scored."""

import numpy as np

from dask_dbscan._kernels.jit import jit
from dask_dbscan._kernels.simd import load_unchecked


@jit
def build_contingency_table(
    order: np.ndarray, starts: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The total weight of each (group, label) in CSR form, and the total weight of each label.

    Group g has the rows `order[starts[g]:starts[g + 1]]`. `weights` is aligned with `order`, and
    `labels` is non-negative. Returns (indptr, indices, data, label_totals).
    """
    indptr, totals = np.zeros(len(starts), np.int64), np.zeros(labels.max() + 1, weights.dtype)
    indices, data = np.empty(len(order) + 1, np.int32), np.empty(len(order), weights.dtype)
    label_totals, n_cells = totals.copy(), 0
    for group in range(len(starts) - 1):
        for index in range(starts[group], starts[group + 1]):
            label = load_unchecked(labels, load_unchecked(order, index))
            indices[np.uint64(n_cells)] = label
            n_cells += load_unchecked(totals, label) == 0
            totals[np.uint64(label)] += load_unchecked(weights, index)
        indptr[group + 1] = n_cells
        for cell in range(indptr[group], n_cells):
            data[cell], totals[indices[cell]] = totals[indices[cell]], 0
            label_totals[indices[cell]] += data[cell]
    return indptr, indices[:n_cells], data[:n_cells], label_totals


@jit
def sum_contingency_tables(
    groups: np.ndarray, sizes: np.ndarray, partitions: np.ndarray
) -> np.ndarray:
    """Three sums for each group against each partition, of shape (3, n_groups, n_partitions).

    For a row whose class has s rows, c of them in the row's group, they add up c, c / s and
    log c: the pair counts, the completeness and the joint entropy. `sizes` counts `groups`.
    """
    starts, order = np.zeros(len(sizes) + 1, np.int64), np.empty(len(groups), np.int64)
    for group in range(1, len(sizes)):
        starts[group + 1] = starts[group] + sizes[group - 1]
    for row, group in enumerate(groups):  # a counting sort, with `starts[1:]` as the cursors
        order[starts[group + 1]] = row
        starts[group + 1] += 1
    sums, ones = np.zeros((3, len(sizes), len(partitions))), np.ones(len(groups), np.int32)
    for index in range(len(partitions)):
        classes = partitions[index]
        indptr, indices, counts, class_sizes = build_contingency_table(order, starts, classes, ones)
        for group in range(len(sizes)):
            for cell in range(indptr[group], indptr[group + 1]):
                count = np.float64(counts[cell])
                sums[0, group, index] += count * count
                sums[1, group, index] += count * count / class_sizes[indices[cell]]
                sums[2, group, index] += count * np.log(count)
    return sums


@jit
def sum_group_features(
    groups: np.ndarray, neighbors: np.ndarray, is_core: np.ndarray, features: np.ndarray
) -> np.ndarray:
    """Per group: its cores, its edges to other clusters and to noise (group 0), and `features`."""
    sums, n_neighbors = np.zeros((groups.max() + 1, 3 + features.shape[1])), neighbors.shape[1]
    for row, group in enumerate(groups):
        n_cut_edges = n_noise_edges = 0
        for edge in range(row * n_neighbors, (row + 1) * n_neighbors):
            neighbor_group = load_unchecked(groups, load_unchecked(neighbors, edge))
            n_noise_edges += neighbor_group == 0
            n_cut_edges += (neighbor_group != group) & (neighbor_group != 0)
        sums[group, 0] += is_core[row]
        sums[group, 1] += n_cut_edges / n_neighbors
        sums[group, 2] += n_noise_edges / n_neighbors
        for column in range(features.shape[1]):
            sums[group, 3 + column] += features[row, column]
    return sums
