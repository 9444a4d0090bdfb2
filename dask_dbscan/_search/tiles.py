"""Tiles: the rows around a few centers, at the density of all rows.

A tile takes its center's group first, and then other groups in a pseudo-random order. Within a
group it takes the nearest periods of time, and within a period the nearest rows. So only its last
group and period are incomplete, and those keep their density too.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import euclidean_distances

from dask_dbscan._search.labels import LabeledData, LabeledRows
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._spatial.periodic import get_periods
from dask_dbscan._utils.types import Rows
from dask_dbscan._utils.validation import concatenate_rows

WINDOWS_PER_PERIOD = 8  # on each side of a center, so that few rows lose neighbors in time
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that no two groups collide

type SortKey = Callable[[Geometry, Rows, Rows], np.ndarray]


def _subtract_keys(geometry: Geometry, rows: Rows, center: Rows) -> np.ndarray:
    return (geometry.get_key_coordinates(rows) - geometry.get_key_coordinates(center))[:, 1:]


def _hash_groups(geometry: Geometry, rows: Rows, center: Rows) -> np.ndarray:
    differences = _subtract_keys(geometry, rows, center)[:, 0].astype(np.int64)
    return differences.view(np.uint64) * _HASH_MULTIPLIER


def _count_periods(geometry: Geometry, rows: Rows, center: Rows) -> np.ndarray:
    durations = np.abs(_subtract_keys(geometry, rows, center)[:, int(geometry.has_groups)])
    width = geometry.time_window.width if geometry.time_window else 0
    return durations // (WINDOWS_PER_PERIOD * width) if width else durations


def _measure_distances(geometry: Geometry, rows: Rows, center: Rows) -> np.ndarray:
    """Reduced Euclidean distances, which respect the box and the scales of the axes."""
    if geometry.boxsize:
        rows, center = geometry.embed(rows), geometry.embed(center)
    rows, center = geometry.get_features(rows), geometry.get_features(center)
    if (periods := get_periods(geometry.boxsize, rows.shape[1])) is not None:
        rows, center = rows - center, np.zeros(center.shape)
        rows -= np.nan_to_num(periods, posinf=0) * np.round(rows / periods)
    if not geometry.metric.axis_weights.is_uniform:
        return geometry.metric.compute_distances(rows, center).ravel()
    if scipy.sparse.issparse(rows):
        return euclidean_distances(rows, center, squared=True).ravel()
    return np.fmin(cdist(rows, center, "sqeuclidean").ravel(), np.inf)  # NaN sorts last


def _find_nearest_rows(geometry: Geometry, rows: Rows, center: Rows, count: int) -> np.ndarray:
    """Ties go to the smaller index, so that the result does not depend on the chunks."""
    sort_keys: list[SortKey] = [_hash_groups] if geometry.has_groups else []
    sort_keys += [_count_periods] if geometry.time_window else []
    selected, ties = [], np.arange(rows.shape[0])
    for sort_key in [*sort_keys, _measure_distances]:
        values = sort_key(geometry, rows, center)
        threshold = np.partition(values, count - 1)[count - 1]
        selected.append(ties[values < threshold])
        count, tied = count - len(selected[-1]), np.flatnonzero(values == threshold)
        ties, rows = ties[tied], rows[tied]
    return np.concatenate([*selected, ties[:count]])


def _select_tiles(
    geometry: Geometry, centers: Rows, size: int, rows: Rows, y: np.ndarray | None
) -> LabeledRows:
    if rows.shape[0] <= size:
        return rows, y
    indices = np.unique(
        [_find_nearest_rows(geometry, rows, centers[[i]], size) for i in range(centers.shape[0])]
    )
    return rows[indices], None if y is None else y[indices]


def draw_tiles(data: LabeledData, centers: Rows, size: int) -> LabeledRows:
    """The `size` nearest rows to each of `centers`, in their original order."""
    select, source = partial(_select_tiles, data.geometry, centers, size), data.row_blocks

    def merge_tiles(*parts: LabeledRows) -> LabeledRows:
        # An empty block can have another dtype.
        rows, y = zip(*([part for part in parts if part[0].shape[0]] or parts), strict=True)
        return select(concatenate_rows(rows), None if y[0] is None else np.concatenate(y))

    return source.reduce_blocks(select, merge_tiles, source.blocks, source.get_column("y"))
