"""The center, extent and convex hull of each cluster, also along periodic axes.

Along a periodic axis, a cluster occupies the complement of its largest gap. If its plain range is
at most half a period, that is the plain range. Otherwise it is read again, cut at the middle of
that range, which lies in any gap above half a period. Only a cluster that is still wider than
half a period needs a pass to find its largest gap, and another to be measured.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from dask_dbscan._report.dataset import Dataset
from dask_dbscan._report.hulls import (
    build_convex_hulls,
    compute_polar_hulls,
    make_convex_statistic,
)
from dask_dbscan._report.statistics import (
    ClusterTable,
    Selection,
    Statistic,
    Tables,
    reduce_clusters,
)
from dask_dbscan._report.totals import compute_centers, make_totals_statistic
from dask_dbscan._spatial.metrics import Spherical

_BIN_COUNT = 4096  # A cluster without a gap of one bin is cut at the face of the box.
_MIN_POLAR_LATITUDE = np.pi / 4


class Extents(NamedTuple):
    """One row per cluster."""

    labels: np.ndarray
    sizes: np.ndarray
    centers: np.ndarray
    minima: np.ndarray
    maxima: np.ndarray
    hulls: np.ndarray | None  # each in one piece, so it can extend beyond a periodic face
    starts: np.ndarray  # as in `Selection`
    is_polar: np.ndarray


def make_extent_statistics(
    dataset: Dataset, sphere: Spherical | None, has_hull: bool
) -> dict[str, Statistic]:
    statistics = {"totals": make_totals_statistic(sphere)}
    if has_hull:
        statistics["vertices"] = make_convex_statistic(dataset.plane_axes or (0, 1))
    return statistics


def get_cyclic_periods(dataset: Dataset) -> np.ndarray | None:
    """The periods of the box, or a full turn for the longitude."""
    if not (globe := dataset.globe):
        return dataset.periods
    periods = np.full(len(dataset.names), np.inf)
    periods[1 - globe.latitude_axis] = 2 * np.pi / globe.radians_per_unit
    return periods


def compute_extents(dataset: Dataset, tables: Tables) -> Extents:
    """Complete the results of `make_extent_statistics`, with more passes if clusters wrap."""
    extents = _read_extents(tables, dataset.sphere)
    dataset.validate_bounds(np.vstack([extents.minima, extents.maxima]))
    periods, globe = get_cyclic_periods(dataset), dataset.globe
    if periods is None:
        return extents
    if not globe:
        _unwrap_extents(dataset, extents, periods)
        return _move_centers_into_box(extents, periods)
    if not dataset.sphere or extents.hulls is not None:  # The mean on a sphere needs no cut.
        unwrapped = extents._replace(minima=extents.minima.copy(), maxima=extents.maxima.copy())
        _unwrap_extents(dataset, unwrapped, periods)
    # Keep the input's convention, such as 0 to 360 degrees. The slack admits a float32 pi.
    axis = 1 - globe.latitude_axis
    longitudes, half_turn = extents.centers[:, axis], periods[axis] / 2 * (1 + 1e-6)
    longitudes[(extents.maxima[:, axis] > half_turn) & (longitudes < 0)] += periods[axis]
    longitudes[(extents.minima[:, axis] < -half_turn) & (longitudes > 0)] -= periods[axis]
    return extents


def _read_extents(tables: Tables, sphere: Spherical | None) -> Extents:
    totals = tables["totals"]
    sizes, _, minima, maxima = totals.columns.values()
    hulls = build_convex_hulls(tables["vertices"]) if "vertices" in tables else None
    centers, starts = compute_centers(totals, sphere), np.full(minima.shape, np.nan)
    is_polar = np.zeros(len(sizes), bool)
    return Extents(totals.labels, sizes, centers, minima, maxima, hulls, starts, is_polar)


def _unwrap_extents(dataset: Dataset, extents: Extents, periods: np.ndarray) -> None:
    """Correct, in place, the clusters whose plain range exceeds half a period."""
    labels, _, centers, minima, maxima, hulls, starts, is_polar = extents
    globe = dataset.globe
    sphere = globe if len(dataset.names) == 2 else None
    statistics = make_extent_statistics(dataset, sphere, hulls is not None)

    def measure_again(mask: np.ndarray) -> None:
        selection = Selection(labels[mask], starts[mask], periods)
        new = _read_extents(reduce_clusters(dataset, statistics, selection), sphere)
        centers[mask], minima[mask], maxima[mask] = new.centers, new.minima, new.maxima
        if hulls is not None:
            hulls[mask] = new.hulls

    if not (is_wide := maxima - minima > periods / 2).any():
        return
    starts[is_wide] = (minima / 2 + maxima / 2 - periods)[is_wide]
    measure_again(is_wide.any(axis=1))

    is_wide = maxima - minima > periods / 2
    if globe and hulls is not None:
        low, high = (bound[:, globe.latitude_axis] for bound in (minima, maxima))
        min_latitudes = np.maximum(low, -high) * globe.radians_per_unit
        is_polar[:] = is_wide.any(axis=1) & (min_latitudes > _MIN_POLAR_LATITUDE)
        if is_polar.any():
            hulls[is_polar] = compute_polar_hulls(dataset, globe, labels[is_polar])
            is_wide[is_polar] = False
    if (mask := is_wide.any(axis=1)).any():
        axes = np.flatnonzero(is_wide.any(axis=0)).tolist()
        gaps = {str(axis): _make_gap_statistic(axis, periods[axis]) for axis in axes}
        results = reduce_clusters(dataset, gaps, Selection(labels[mask]))
        for axis in axes:
            starts[mask, axis] = results[str(axis)].columns["starts"]
        measure_again(mask)


def _move_centers_into_box(extents: Extents, periods: np.ndarray) -> Extents:
    """A cut is at or below 0, so a center is less than one period below the box."""
    shifts = np.where((extents.centers < 0) & (periods < np.inf), periods, 0)
    centers = np.minimum(extents.centers + shifts, np.nextafter(periods, 0))
    minima = np.minimum(extents.minima + shifts, centers)
    return extents._replace(centers=centers, minima=minima, maxima=extents.maxima + shifts)


def _make_gap_statistic(axis: int, period: float) -> Statistic:
    """Find the cuts along `axis`. The extremes of each bin preserve every gap above one bin."""

    def select_axis(table: ClusterTable) -> ClusterTable:
        values = table.columns["rows"][:, axis] % period
        return _keep_bin_extremes(period, table._replace(columns={"values": values}))

    return Statistic(select_axis, partial(_keep_bin_extremes, period), partial(_find_cuts, period))


def _keep_bin_extremes(period: float, table: ClusterTable) -> ClusterTable:
    bins = (table.columns["values"] / period * _BIN_COUNT).astype(np.int64)
    subdivided = table.subdivide(np.minimum(bins, _BIN_COUNT - 1), _BIN_COUNT)
    values = subdivided.columns["values"]
    extremes = [subdivided.reduce_values(function, values) for function in (np.minimum, np.maximum)]
    offsets, columns = 2 * np.arange(len(subdivided.offsets)), {"values": np.ravel(extremes, "F")}
    return table.join_bins(ClusterTable(subdivided.labels, offsets, columns), _BIN_COUNT)


def _find_cuts(period: float, table: ClusterTable) -> ClusterTable:
    """The middle of the first largest gap in each cluster's ascending values, at or below 0."""
    values, first_rows = table.columns["values"], table.offsets[:-1]
    previous = np.roll(values, 1)
    previous[first_rows] = values[table.offsets[1:] - 1] - period
    gaps = values - previous
    max_gaps = table.reduce_values(np.maximum, gaps)
    candidates = np.flatnonzero(gaps == table.repeat_values(max_gaps))
    rows = candidates[candidates.searchsorted(first_rows)]
    is_at_face = (rows == first_rows) | (max_gaps <= period / _BIN_COUNT)
    return table.with_results(starts=np.where(is_at_face, 0, values[rows] - max_gaps / 2 - period))
