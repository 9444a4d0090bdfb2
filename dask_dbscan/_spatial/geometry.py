"""The space of a job: its embedding of rows, and all arithmetic on boxes and partitions.

Rows and points end in the key columns of `norms`, if there are groups or times. A box is an array
of shape (2, n_coordinates) with the low and the high bounds, and is empty if low > high. Points
without a usable norm have one metric coordinate, always zero, so that only keys separate them.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from dask_dbscan._kernels import partition
from dask_dbscan._kernels.duplicates import UniqueRows, find_unique_rows
from dask_dbscan._kernels.partition import Partition
from dask_dbscan._spatial import distances
from dask_dbscan._spatial.metrics import Metric, resolve_metric
from dask_dbscan._spatial.norms import MAX_RADIUS, KeyWindow, MinkowskiNorm, make_norm
from dask_dbscan._spatial.periodic import (
    Periods,
    get_periods,
    validate_boxsize,
    validate_wrapping,
    wrap_points,
)
from dask_dbscan._spatial.precision import validate_magnitude, validate_radius
from dask_dbscan._spatial.precomputed import remove_duplicates
from dask_dbscan._spatial.rows import append_columns, take_rows
from dask_dbscan._utils.threads import SERIAL, Threads
from dask_dbscan._utils.types import MetricLike, MetricParameters, Rows

_MAX_PARTITION_AXES = 32
_MAX_RESIDUAL = 4096  # bounds the difference of two residuals, in units of the time axis


@dataclass(frozen=True)
class Geometry:
    metric: Metric
    boxsize: Periods = None
    has_groups: bool = False
    time_window: KeyWindow | None = None

    @cached_property
    def n_keys(self) -> int:
        return self.has_groups + (self.time_window.n_axes if self.time_window else 0)

    @property
    def is_plain_norm(self) -> bool:
        """Whether a distance within the key windows is an unweighted norm of the differences."""
        return self.metric.is_norm and self.metric.axis_weights.is_uniform and not self.boxsize

    def bind_columns(self, column_names: Sequence[Hashable] | None) -> Geometry:
        """This geometry for a table whose feature columns have `column_names`."""
        return replace(self, metric=self.metric.bind_columns(column_names))

    def get_features(self, rows: Rows) -> Rows:
        """`rows` without their keys; a view if they are dense."""
        return rows[:, : -self.n_keys] if self.n_keys else rows

    def _get_keys(self, rows: Rows) -> np.ndarray:
        keys = rows[:, rows.shape[1] - self.n_keys :]
        return keys if isinstance(keys, np.ndarray) else keys.toarray()

    def validate(self, rows: Rows) -> None:
        self.metric.validate(self.get_features(rows))
        get_periods(self.boxsize, rows.shape[1] - self.n_keys)

    def embed(
        self,
        rows: Rows,
        radius: float | None = None,
        first_row: int | None = 0,
        threads: Threads = SERIAL,
    ) -> Rows:
        """Validate `rows` and convert them to points; see `Metric.embed`."""
        self.validate(rows)
        features = self.get_features(rows)
        points = self.metric.embed(features, radius, first_row, threads)
        if (periods := get_periods(self.boxsize, features.shape[1])) is not None:
            unwrapped, points = points, wrap_points(points, periods, threads)
            if radius is not None and points is not unwrapped:
                validate_wrapping(unwrapped, periods, self._get_axis_radii(radius, len(periods)))
        if self.metric.is_norm and radius is not None:
            metric = self.metric
            validate_radius(
                points, radius, metric.reduce(radius), metric.power, metric.axis_weights
            )
        elif self.metric.is_norm and self.n_keys:  # An overflow would look like an excluded pair.
            validate_magnitude(points, self.metric.power)
        if points is features:
            return rows
        return append_columns(points, self._get_keys(rows).T, threads) if self.n_keys else points

    def _get_axis_radii(self, radius: float, n_axes: int) -> np.ndarray:
        """The largest difference between neighbors on each axis."""
        with np.errstate(divide="ignore", over="ignore"):
            reduced = self.metric.reduce(radius) / self.metric.axis_weights.get_factors(n_axes)
            return reduced if self.metric.power == np.inf else reduced ** (1 / self.metric.power)

    def count_axes(self, n_features: int, radius: float | None) -> int:
        """The width of the embedded points, for rows of `n_features` columns including keys."""
        features = np.empty((0, n_features - self.n_keys))
        return self.metric.embed(features, radius, 0, SERIAL).shape[1] + self.n_keys

    def reduce(self, radius: float | None) -> float:
        reduced = np.inf if radius is None else self.metric.reduce(radius)
        return min(reduced, MAX_RADIUS) if self.n_keys else reduced

    def restore(self, reduced: np.ndarray) -> np.ndarray:
        return self.metric.restore(reduced)

    def get_known_k_distances(self, points: Rows) -> np.ndarray:
        return self.metric.get_known_k_distances(self.get_features(points))

    def find_unique(self, points: Rows, threads: Threads = SERIAL) -> tuple[UniqueRows, Rows]:
        """Merge duplicate points. Also returns the remaining points."""
        if self.metric.is_precomputed:
            return remove_duplicates(points)
        unique = find_unique_rows(points)
        if len(unique.first_indices) < points.shape[0]:
            points = take_rows(points, unique.first_indices, threads)
        return unique, points

    def has_boxes(self, points: Rows) -> bool:
        return self.metric.is_norm and isinstance(points, np.ndarray)

    def get_norm(self, n_coordinates: int) -> MinkowskiNorm:
        n_axes, metric = n_coordinates - self.n_keys, self.metric
        periods = get_periods(self.boxsize, n_axes)
        windows = (KeyWindow(0.0) if self.has_groups else None, self.time_window)
        return make_norm(metric.power, n_axes, metric.axis_weights, periods, windows)

    def get_axis_scales(self, sample: np.ndarray, radius: float | None) -> np.ndarray:
        """Factors that make neighborhoods about isotropic, as `plan_partition` takes them."""
        n_axes, power = sample.shape[1] - self.n_keys, self.metric.power
        exponent = 1 if power == np.inf else 1 / power
        factors = self.metric.axis_weights.get_factors(n_axes)
        scales = factors**exponent if len(factors) == n_axes else np.ones(n_axes)
        key_scales = [np.inf] * self.has_groups
        if window := self.time_window:
            if radius is None:  # Nearest neighbors can be anywhere within the window.
                length = (np.ptp(sample[:: len(sample) // 256 + 1, :n_axes], 0) * scales).max()
            else:
                length = self.reduce(radius) ** exponent
            time_scale = min((float(length) or 1.0) / max(window.width, 1e-30), 1e100)
            key_scales += [time_scale, 0][: window.n_axes]
        return np.append(scales, key_scales)

    def get_key_coordinates(self, points: Rows) -> np.ndarray:
        """The coordinates of `points` under a metric that has no boxes."""
        coordinates = np.zeros((points.shape[0], 1 + self.n_keys))
        if self.n_keys:
            coordinates[:, 1:] = self._get_keys(points)
        return coordinates

    def find_allowed_pairs(self, a: np.ndarray, b: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """The mask of the (2, n_pairs) `pairs` of key coordinates that may be neighbors."""
        is_allowed = np.empty(pairs.shape[1], bool)
        distances.mark_allowed_pairs(self.get_norm(a.shape[1]), a, b, pairs, is_allowed)
        return is_allowed

    def _get_coordinates(self, points: Rows) -> np.ndarray:
        if self.has_boxes(points):
            return np.ascontiguousarray(points)
        return self.get_key_coordinates(points)

    def get_bounding_box(self, points: Rows) -> np.ndarray:
        coordinates = self._get_coordinates(points)
        box = np.repeat([[np.inf], [-np.inf]], coordinates.shape[1], axis=1)
        distances.extend_box(box, coordinates)
        return box

    def get_box_distances(self, boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Lower bounds on the reduced distances between two broadcastable arrays of boxes."""
        a, b = (np.array(x, np.float64, order="C") for x in np.broadcast_arrays(boxes, others))
        result, shape = np.empty(a.shape[:-2]), (-1, 2 * a.shape[-1])
        norm = self.get_norm(a.shape[-1])
        distances.measure_box_pairs(norm, a.reshape(shape), b.reshape(shape), result.reshape(-1))
        return result

    def find_near_box(self, points: Rows, box: np.ndarray, reduced_radii: ArrayLike) -> np.ndarray:
        """The mask of the points that may be within their radius of a point in `box`."""
        is_near = np.zeros(points.shape[0], bool)
        if (box[0] <= box[1]).all():
            distances.mark_near_box(*self._prepare_box_test(points, box, reduced_radii), is_near)
        return is_near

    def find_near_boundary(
        self, points: Rows, region: np.ndarray, reduced_radii: ArrayLike
    ) -> np.ndarray:
        """The mask of the points in `region` that may be within their radius of its exterior."""
        norm, coordinates, faces, radii = self._prepare_box_test(points, region, reduced_radii)
        n_axes, is_near = region.shape[1] - self.n_keys, np.zeros(points.shape[0], bool)
        if np.isfinite(faces[:, :n_axes]).any():
            distances.mark_near_faces(norm, coordinates, faces, radii, is_near)
        # A partition never splits within a group, nor on the residual of a time.
        if (window := self.time_window) and np.isfinite(region[:, -window.n_axes]).any():
            times, (low, high) = coordinates[:, -window.n_axes], region[:, -window.n_axes]
            width = window.width + (_MAX_RESIDUAL if window.residual else 0)
            is_near |= (times - low <= width) | (high - times <= width)
        return is_near

    def _prepare_box_test(
        self, points: Rows, box: np.ndarray, reduced_radii: ArrayLike
    ) -> tuple[MinkowskiNorm, np.ndarray, np.ndarray, np.ndarray]:
        radii = np.minimum(reduced_radii, self.reduce(None), dtype=np.float64).ravel()
        coordinates = self._get_coordinates(points)
        return self.get_norm(box.shape[1]), coordinates, np.ascontiguousarray(box), radii

    def _get_partition_axes(self, n_coordinates: int) -> np.ndarray:
        n_axes = n_coordinates - self.n_keys
        return np.r_[: n_axes : math.ceil(n_axes / _MAX_PARTITION_AXES), n_axes:n_coordinates]

    def get_partition_coordinates(self, points: Rows) -> np.ndarray:
        """The columns that a partition may split on."""
        coordinates = self._get_coordinates(points)
        return coordinates.take(self._get_partition_axes(coordinates.shape[1]), axis=1)

    def plan_partition(
        self, coordinates: np.ndarray, ties: np.ndarray, n_parts: int, radius: float | None
    ) -> Partition:
        """Plan `n_parts` equal parts from a sample of `get_partition_coordinates`."""
        scales = self.get_axis_scales(coordinates, radius)
        return partition.plan_partition(coordinates, ties, n_parts, scales)

    def _expand_plan(self, plan: Partition, n_coordinates: int) -> Partition:
        return plan._replace(axis=self._get_partition_axes(n_coordinates)[plan.axis])

    def assign_parts(self, plan: Partition, points: Rows, ties: np.ndarray) -> np.ndarray:
        coordinates, parts = self._get_coordinates(points), np.empty(points.shape[0], np.int32)
        plan = self._expand_plan(plan, coordinates.shape[1])
        partition.assign_parts(plan, coordinates, ties, 0, parts)
        return parts

    def get_regions(self, plan: Partition, n_parts: int, points: Rows) -> np.ndarray:
        """The box of each part of `plan`. `points` is any sample of the embedded points."""
        n_coordinates = self._get_coordinates(points).shape[1]
        plan = self._expand_plan(plan, n_coordinates)
        regions = partition.get_part_regions(plan, n_parts, n_coordinates)
        if (periods := self.get_norm(n_coordinates).periods) is not None:
            # Once a periodic axis is split, the ends of the period are faces too.
            lows, highs = regions[:, :, : len(periods)].transpose(1, 0, 2)
            has_ends = (np.isfinite(lows) | np.isfinite(highs)) & (periods < np.inf)
            np.maximum(lows, 0, out=lows, where=has_ends)
            np.minimum(highs, periods, out=highs, where=has_ends)
        return regions


def resolve_geometry(
    metric: MetricLike,
    p: float | None = None,
    metric_params: MetricParameters | None = None,
    column_names: Sequence[Hashable] | None = None,
    boxsize: ArrayLike | None = None,
) -> Geometry:
    resolved = resolve_metric(metric, p, metric_params).bind_columns(column_names)
    return Geometry(resolved, validate_boxsize(boxsize, resolved))
