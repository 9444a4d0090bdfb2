"""aggregator="density_peaks": the server of FDBSCAN, on shared nearest neighbors."""

import numpy as np

from dask_dbscan._algorithms.neighbors.algorithm import find_nearest_neighbors
from dask_dbscan._kernels.peaks import compute_separation, compute_shared_neighbor_density
from dask_dbscan.federated._points import WeightedPoints

NEIGHBORHOOD_SIZE = 20  # includes the point itself


def find_density_peaks(points: WeightedPoints, n_clusters: int, seed: int) -> np.ndarray:
    """Find the `n_clusters` points with the largest product of density and separation."""
    size = min(round(points.weights.sum()), max(2000, 200 * n_clusters))
    sample = _resample_points(points, max(size, n_clusters), np.random.default_rng(seed))
    if len(sample) <= n_clusters:
        return sample
    # The separation involves fourth powers. Scaling by a power of two keeps them in range, exactly.
    scaled = np.ldexp(sample, -np.frexp(np.ptp(sample, axis=0).max())[1])
    distances, neighbors = find_nearest_neighbors(scaled, min(NEIGHBORHOOD_SIZE, len(sample)) - 1)
    density = compute_shared_neighbor_density(distances, neighbors)
    order = np.argsort(-density, kind="stable")
    separation = compute_separation(scaled[order].T.copy(), distances.sum(axis=1)[order])
    return sample[order[np.argsort(-density[order] * separation, kind="stable")[:n_clusters]]]


def _resample_points(points: WeightedPoints, size: int, rng: np.random.Generator) -> np.ndarray:
    """Sample `size` points systematically by weight, since the density is unweighted.

    The copies of a point are jittered by up to half the distance to its nearest neighbor.
    """
    positions, inverse = np.unique(points.positions, axis=0, return_inverse=True)
    if len(positions) == 1:
        return positions
    cumulative = np.cumsum(np.bincount(inverse, points.weights))
    indices = np.searchsorted(cumulative, (np.arange(size) + 0.5) / size * cumulative[-1])
    is_repeated = np.bincount(indices, minlength=len(positions)) > 1
    spacing = find_nearest_neighbors(positions, 1)[0] * is_repeated[:, None]
    return positions[indices] + spacing[indices] * rng.uniform(
        -0.5, 0.5, (size, positions.shape[1])
    )
