"""The number, sum, minimum and maximum of each cluster's coordinates."""

from functools import partial

import numpy as np

from dask_dbscan._kernels.jit import jit_no_refcount
from dask_dbscan._report.statistics import ClusterTable, Statistic
from dask_dbscan._spatial.metrics import Spherical


def make_totals_statistic(sphere: Spherical | None) -> Statistic:
    """On a `sphere`, the sums are those of unit vectors."""
    return Statistic(partial(_start_totals, sphere), _combine_totals)


def compute_centers(totals: ClusterTable, sphere: Spherical | None) -> np.ndarray:
    sums = totals.columns["sums"]
    if not np.isfinite(sums).all():
        raise ValueError("The sum of a cluster's coordinates overflows float64. Rescale X.")
    if not sphere:  # Rounding can move the mean of equal values out of their range.
        means = sums / totals.columns["sizes"][:, None]
        return means.clip(totals.columns["minima"], totals.columns["maxima"])
    x, y, z = sums.T
    angles = [np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]
    return np.column_stack(angles[:: -1 if sphere.latitude_axis else 1]) / sphere.radians_per_unit


def _start_totals(sphere: Spherical | None, table: ClusterTable) -> ClusterTable:
    rows = table.columns["rows"]
    summands = sphere.embed(rows, None) if sphere else rows
    return _reduce_totals(table, table.sizes, summands, rows, rows)


def _combine_totals(table: ClusterTable) -> ClusterTable:
    sizes, sums, minima, maxima = table.columns.values()
    return _reduce_totals(table, table.reduce_values(np.add, sizes), sums, minima, maxima)


def _reduce_totals(table: ClusterTable, sizes: np.ndarray, *columns: np.ndarray) -> ClusterTable:
    sums, minima, maxima = (np.empty((len(sizes), column.shape[1])) for column in columns)
    # With read-only views, one specialization serves writable and read-only input.
    summands, lows, highs = (np.broadcast_to(column, column.shape) for column in columns)
    _sum_segments(table.offsets, summands, sums, np.empty(sums.shape[1]))
    _bound_segments(table.offsets, lows, highs, minima, maxima)
    return table.with_results(sizes=sizes, sums=sums, minima=minima, maxima=maxima)


@jit_no_refcount
def _sum_segments(
    offsets: np.ndarray, values: np.ndarray, sums: np.ndarray, errors: np.ndarray
) -> None:
    """Kahan summation. `errors` is scratch memory, one value per column."""
    for segment in range(len(sums)):
        for axis in range(len(errors)):
            sums[segment, axis] = errors[axis] = 0.0
        for row in range(offsets[segment], offsets[segment + 1]):
            for axis in range(len(errors)):
                previous, term = sums[segment, axis], values[row, axis] - errors[axis]
                total = previous + term
                sums[segment, axis], errors[axis] = total, (total - previous) - term


@jit_no_refcount
def _bound_segments(
    offsets: np.ndarray, lows: np.ndarray, highs: np.ndarray, minima: np.ndarray, maxima: np.ndarray
) -> None:
    for segment in range(len(minima)):
        for axis in range(lows.shape[1]):
            minima[segment, axis], maxima[segment, axis] = np.inf, -np.inf
        for row in range(offsets[segment], offsets[segment + 1]):
            for axis in range(lows.shape[1]):
                if lows[row, axis] < minima[segment, axis]:
                    minima[segment, axis] = lows[row, axis]
                if highs[row, axis] > maxima[segment, axis]:
                    maxima[segment, axis] = highs[row, axis]
