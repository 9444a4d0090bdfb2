"""Assignment of rows to centers or grid cells, and reduction of weighted points."""

import heapq

import numpy as np

from dask_dbscan._kernels.jit import jit

BLOCK_ROWS = 256  # a block's columns and running minima fit in the L1 cache


@jit
def assign_nearest_centers(
    X: np.ndarray, centers: np.ndarray, out: np.ndarray, max_squared_distance: float = np.inf
) -> None:
    """Write the index of each row's nearest center to `out`; the smallest index wins a tie.

    A row with no center closer than `max_squared_distance` gets -1. Each block of rows is
    transposed, so that the inner loops vectorize over rows.
    """
    n_features = X.shape[1]
    columns = np.zeros((n_features, BLOCK_ROWS))
    partial_sums, minima = np.zeros(BLOCK_ROWS), np.empty(BLOCK_ROWS)
    nearest = np.empty(BLOCK_ROWS, np.int64)
    for start in range(0, len(X), BLOCK_ROWS):
        rows = X[start : start + BLOCK_ROWS]
        for i in range(len(rows)):
            for j in range(n_features):
                columns[j, i] = rows[i, j]
            minima[i], nearest[i] = max_squared_distance, -1
        for center in range(len(centers)):
            for j in range(n_features - 1):
                coordinate = centers[center, j]
                for i in range(len(rows)):
                    difference = columns[j, i] - coordinate
                    partial_sums[i] = (partial_sums[i] if j else 0.0) + difference * difference
            coordinate = centers[center, n_features - 1]
            for i in range(len(rows)):
                difference = columns[n_features - 1, i] - coordinate
                squared_distance = partial_sums[i] + difference * difference
                nearest[i] = center if squared_distance < minima[i] else nearest[i]
                minima[i] = min(squared_distance, minima[i])
        for i in range(len(rows)):
            out[start + i] = nearest[i]


@jit
def find_cells(X: np.ndarray, low: np.ndarray, scale: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Return each row's cell index in C order. A row outside the grid gets the nearest cell."""
    cells = np.empty(len(X), np.int64)
    for i in range(len(X)):
        cell = 0
        for j in range(X.shape[1]):
            offset = (X[i, j] - low[j]) * scale[j]
            # NaN, the product of an overflow and a zero scale, selects the first cell.
            cell = cell * shape[j] + np.int64(min(offset, shape[j] - 1.0) if offset > 0 else 0.0)
        cells[i] = cell
    return cells


@jit
def _compute_moments(
    points: np.ndarray, weights: np.ndarray, mean: np.ndarray
) -> tuple[float, int]:
    """Write the weighted mean to `mean`. Return the largest sum of squares and its axis."""
    total_weight = weights.sum()
    max_scatter, max_axis = 0.0, 0
    for j in range(points.shape[1]):
        first_moment = second_moment = 0.0
        for i in range(len(points)):
            difference = points[i, j] - points[0, j]  # avoids cancellation at large offsets
            first_moment += weights[i] * difference
            second_moment += weights[i] * difference * difference
        mean[j] = points[0, j] + first_moment / total_weight
        scatter = second_moment - first_moment * first_moment / total_weight
        if scatter > max_scatter:
            max_scatter, max_axis = scatter, j
    return max_scatter, max_axis


@jit
def _partition_points(points: np.ndarray, weights: np.ndarray, axis: int, pivot: float) -> int:
    """Move the points below `pivot` to the front, without branching, and return their count."""
    lower_count = 0
    for i in range(len(points)):
        is_lower = points[i, axis] < pivot
        for j in range(points.shape[1]):
            points[lower_count, j], points[i, j] = points[i, j], points[lower_count, j]
        weights[lower_count], weights[i] = weights[i], weights[lower_count]
        lower_count += is_lower
    return lower_count


@jit
def compute_box_means(
    points: np.ndarray, weights: np.ndarray, max_boxes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Split the box of largest scatter until there are `max_boxes`. Return means and weights.

    `points` and `weights` are reordered in place. The weights must be positive.
    """
    means = np.empty((max_boxes, points.shape[1]))
    starts, stops = np.zeros(max_boxes, np.int64), np.full(max_boxes, len(points))
    scatter, axis = _compute_moments(points, weights, means[0])
    queue = [(-scatter, 0, axis)]
    box_count = 1
    while queue and queue[0][0] < 0 and box_count < max_boxes:
        _, box, axis = heapq.heappop(queue)
        start, stop, pivot = starts[box], stops[box], means[box, axis]
        split = start + _partition_points(points[start:stop], weights[start:stop], axis, pivot)
        if split in (start, stop):  # the points differ by less than the mean's rounding error
            continue
        stops[box], starts[box_count], stops[box_count] = split, split, stop
        for child in (box, box_count):
            start, stop = starts[child], stops[child]
            scatter, axis = _compute_moments(points[start:stop], weights[start:stop], means[child])
            heapq.heappush(queue, (-scatter, child, axis))
        box_count += 1
    box_weights = np.empty(box_count)
    for box in range(box_count):
        box_weights[box] = weights[starts[box] : stops[box]].sum()
    return means[:box_count], box_weights
