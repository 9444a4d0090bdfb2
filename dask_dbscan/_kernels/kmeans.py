"""Weighted k-means for a few thousand points, where scikit-learn's validation dominates."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from dask_dbscan._kernels.centers import assign_nearest_centers
from dask_dbscan._kernels.jit import jit
from dask_dbscan._utils.threads import SERIAL, Threads

MAX_ITERATIONS = 300
TOLERANCE = 1e-5  # the fraction of the inertia by which an iteration must reduce it
_MIN_PARALLEL_TERMS = 1 << 17  # distance terms per iteration, over all initializations


class KMeansResult(NamedTuple):
    inertia: float
    centers: np.ndarray
    labels: np.ndarray


def fit_kmeans(
    points: np.ndarray,
    weights: np.ndarray,
    n_clusters: int,
    n_init: int = 1,
    seed: int = 0,
    threads: Threads | None = None,
) -> KMeansResult:
    """The best of `n_init` runs of Lloyd's algorithm, each initialized by greedy k-means++."""
    points, weights = (np.ascontiguousarray(array, np.float64) for array in (points, weights))
    columns = np.ascontiguousarray(points.T).ravel()
    n_candidates = 2 + int(math.log(n_clusters))
    random_keys = np.random.default_rng(seed).random((n_init, n_clusters, n_candidates))

    def fit_once(keys: np.ndarray) -> KMeansResult:
        centers = _initialize_centers(points, columns, weights, keys)
        labels = np.empty(len(points), np.int64)
        return KMeansResult(_run_lloyd(points, weights, centers, labels), centers, labels)

    if points.size * n_clusters * n_init < _MIN_PARALLEL_TERMS:
        threads = SERIAL
    return min((threads or Threads()).map(fit_once, random_keys), key=lambda run: run.inertia)


@partial(jit, fastmath={"reassoc"})  # Allows a vectorized sum.
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@jit
def _initialize_centers(
    points: np.ndarray, columns: np.ndarray, weights: np.ndarray, random_keys: np.ndarray
) -> np.ndarray:
    """Each center is the best of a few candidates, sampled by weight times squared distance."""
    n, n_axes = points.shape
    centers = np.empty((len(random_keys), n_axes))
    # Squared distances to the nearest center: so far, with a candidate, and with the best one.
    current, trial, best = np.full(n, np.inf), np.empty(n), np.empty(n)
    cumulative = np.empty(n)
    for center in range(len(random_keys)):
        total = min_inertia = 0.0
        for i in range(n):
            total += weights[i] * (current[i] if center else 1.0)
            cumulative[i] = total
        for attempt in range(random_keys.shape[1] if center else 1):
            candidate = min(
                np.searchsorted(cumulative, random_keys[center, attempt] * total), n - 1
            )
            for axis in range(n_axes):
                value, column = points[candidate, axis], columns[axis * n : (axis + 1) * n]
                for i in range(n):
                    difference = column[i] - value
                    trial[i] = (trial[i] if axis else 0.0) + difference * difference
            for i in range(n):
                trial[i] = min(trial[i], current[i])
            inertia = _dot(weights, trial)
            if attempt == 0 or inertia < min_inertia:
                min_inertia, best, trial = inertia, trial, best
                for axis in range(n_axes):
                    centers[center, axis] = points[candidate, axis]
        current, best = best, current
    return centers


@jit
def _run_lloyd(
    points: np.ndarray, weights: np.ndarray, centers: np.ndarray, labels: np.ndarray
) -> float:
    """Update `centers` and `labels` in place until convergence. Returns the inertia."""
    n_clusters, n_axes = centers.shape
    inertia = 0.0
    for _ in range(MAX_ITERATIONS):
        assign_nearest_centers(points, centers, labels)
        # Sums of offsets from the centers lose no precision far from the origin.
        masses, offset_sums = np.zeros(n_clusters), np.zeros((n_clusters, n_axes))
        inertia = reduction = 0.0
        for i in range(len(points)):
            center, squared_distance = labels[i], 0.0
            for axis in range(n_axes):
                offset = points[i, axis] - centers[center, axis]
                offset_sums[center, axis] += weights[i] * offset
                squared_distance += offset * offset
            masses[center] += weights[i]
            inertia += weights[i] * squared_distance
        for center in range(n_clusters):
            for axis in range(n_axes if masses[center] > 0 else 0):
                offset = offset_sums[center, axis]
                centers[center, axis] += offset / masses[center]
                reduction += offset * offset / masses[center]
        inertia -= reduction
        if not reduction > TOLERANCE * inertia:
            break
    return inertia
