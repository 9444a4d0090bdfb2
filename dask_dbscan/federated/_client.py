"""The client: the only code between raw rows and an upload.

`privatize_row_count`, `privatize_rows` and the noise on the counts in `make_upload` are the
mechanisms. The rest of a private upload is a function of their output and the public plan.
"""

from collections.abc import Iterable

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from dask_dbscan.federated._model import Model, label_rows
from dask_dbscan.federated._noise import NoiseKey, add_laplace_noise
from dask_dbscan.federated._plan import Plan, get_count_noise
from dask_dbscan.federated._points import Upload, WeightedPoints
from dask_dbscan.federated._settings import MAX_MAGNITUDE, MIN_EXTENT, ROW_STEPS, Settings

MIN_CORE_FRACTION = 0.8  # of a k-means cluster's weight; with less, all its points are uploaded


def summarize_rows(plan: Plan, rows: np.ndarray) -> np.ndarray:
    """Return the mechanism's input, which is not private: the cell counts, or the rows."""
    return plan.grid.count_rows(rows) if plan.grid and plan.settings.adds_count_noise else rows


def merge_summaries(plan: Plan, summaries: Iterable[np.ndarray]) -> np.ndarray:
    """Combine the summaries of one client's blocks."""
    empty = summarize_rows(plan, np.empty((0, plan.settings.n_features)))
    return sum(summaries, empty) if empty.ndim == 1 else np.concatenate([empty, *summaries])


def make_upload(plan: Plan, summary: np.ndarray, key: NoiseKey) -> Upload:
    """Apply the mechanism to the summary of all of a client's rows, and post-process the result."""
    settings, grid = plan.settings, plan.grid
    if grid and settings.adds_count_noise:
        # Adding or removing one row changes one count by 1. Empty cells get noise too.
        counts = add_laplace_noise(summary, settings.privacy_loss, key.derive("counts"))
        if not plan.clusters_locally:
            return counts
        cells = np.flatnonzero(counts >= get_count_noise(settings, 1).find_threshold(counts))
        return _find_cores(plan, WeightedPoints(grid.get_centers(cells), counts[cells]))

    rows = summary.astype(np.float64, copy=False)
    if settings.adds_row_noise:
        rows = privatize_rows(settings, rows, key)
    elif settings.bounds is not None:
        rows = np.clip(rows, *settings.bounds)
    elif not MIN_EXTENT < (max(rows.max(initial=0), -rows.min(initial=0)) or 1) < MAX_MAGNITUDE:
        raise ValueError("Squared distances in X would overflow or underflow. Rescale X.")
    if grid and not plan.clusters_locally:
        return grid.count_rows(rows)
    return _find_cores(plan, WeightedPoints(rows, np.ones(len(rows))))


def privatize_row_count(row_count: int, budget: float, key: NoiseKey) -> int:
    """Add noise to a client's row count, whose sensitivity is 1."""
    return int(add_laplace_noise(np.array([row_count]), budget, key.derive("size"))[0])


def privatize_rows(settings: Settings, rows: np.ndarray, key: NoiseKey) -> np.ndarray:
    """Clip the rows, quantize them to ROW_STEPS steps, and add noise to the step indices."""
    assert settings.bounds is not None
    low, high = settings.bounds
    step = (high - low) / ROW_STEPS
    steps = np.rint((np.clip(rows, low, high) - low) / np.where(step > 0, step, 1))
    # Sort before adding noise, so that a retried task releases the same result for any row order.
    steps = steps.astype(np.int64).clip(0, ROW_STEPS)
    steps = steps[np.lexsort(steps.T)]
    for axis, rate in enumerate(settings.get_row_rates()):
        if rate:
            steps[:, axis] = add_laplace_noise(steps[:, axis], rate, key.derive(f"rows {axis}"))
    return low + steps[np.lexsort(steps.T)] * step  # the previous order reveals the true values


def _find_cores(plan: Plan, points: WeightedPoints) -> WeightedPoints:
    """Run the local clusterer, and reduce its core points to `plan.max_points`."""
    from dask_dbscan._estimators.adaptive import AdaptiveDBSCAN, find_outliers

    settings = plan.settings
    local = AdaptiveDBSCAN() if settings.local is None else clone(settings.local)
    if isinstance(local, AdaptiveDBSCAN):
        # It adapts to any resolution, so its cost need not grow with the client's row count.
        points = points.reduce_to(max(1024, 32 * (settings.n_clusters or 0)))
        local.n_clusters = local.n_clusters or settings.n_clusters
        local.random_state = settings.seed if local.random_state is None else local.random_state
    positions, weights = points
    if len(weights) <= getattr(local, "n_neighbors", 1):
        return points.reduce_to(plan.max_points)

    is_weighted = has_fit_parameter(local, "sample_weight")
    local.fit(positions, **({"sample_weight": weights} if is_weighted else {}))
    is_selected = np.zeros(len(weights), bool)
    is_selected[local.core_sample_indices_] = True
    if isinstance(local, AdaptiveDBSCAN):
        # No single eps suits every density, so sparse k-means clusters are selected entirely.
        labels = label_rows(positions, Model(local.pseudo_centers_))
        is_sparse = np.bincount(labels, weights * (is_selected - MIN_CORE_FRACTION)) < 0
        is_selected |= is_sparse[labels] & ~find_outliers(positions, weights)
    return WeightedPoints(positions[is_selected], weights[is_selected]).reduce_to(plan.max_points)
