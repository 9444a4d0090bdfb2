"""The two scores of shared-nearest-neighbor density peaks, computed in linear memory."""

import numpy as np

from dask_dbscan._kernels.jit import jit


@jit
def compute_shared_neighbor_density(distances: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """Sum each point's similarity to its mutual neighbors, given its k nearest other points.

    The similarity of a pair is the squared count of its shared neighbors, the pair included,
    divided by the sum of their distances to both points.
    """
    point_count, k = neighbors.shape
    density = np.zeros(point_count)
    distance_from_i = np.full(point_count, -1.0)  # -1 for a point that is not a neighbor of i
    for i in range(point_count):
        distance_from_i[neighbors[i]] = distances[i]
        for j in neighbors[i]:
            shared_count, distance_sum, is_mutual = 2, 2 * distance_from_i[j], False
            for rank in range(k):
                neighbor = neighbors[j, rank]
                is_mutual |= neighbor == i
                if distance_from_i[neighbor] >= 0:
                    shared_count += 1
                    distance_sum += distance_from_i[neighbor] + distances[j, rank]
            if is_mutual and distance_sum > 0:
                density[i] += shared_count * shared_count / distance_sum
        distance_from_i[neighbors[i]] = -1.0
    return density


@jit
def compute_separation(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For points in descending order of density, find the minimum distance to an earlier point.

    A distance is multiplied by the sum of both points' `weights`. Point 0 gets the maximum.
    """
    point_count = len(weights)
    minima, squares = np.full(point_count, np.inf), np.empty(point_count)
    for i in range(point_count - 1):
        tail_squares, tail_weights, tail_minima = (
            squares[i + 1 :],
            weights[i + 1 :],
            minima[i + 1 :],
        )
        tail_squares[:] = 0.0
        for column in columns:
            coordinate, tail = column[i], column[i + 1 :]
            for j in range(len(tail_squares)):
                tail_squares[j] += (tail[j] - coordinate) ** 2
        weight = weights[i]
        for j in range(len(tail_squares)):
            tail_minima[j] = min(tail_minima[j], tail_squares[j] * (weight + tail_weights[j]) ** 2)
    minima[0] = minima[1:].max()
    return np.sqrt(minima)
