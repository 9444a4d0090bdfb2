"""Periodic boxes: validation of `boxsize`, and wrapping of coordinates into the box."""

import numpy as np
from numpy.typing import ArrayLike

from dask_dbscan._kernels.jit import jit_no_refcount
from dask_dbscan._spatial.metrics import Metric
from dask_dbscan._utils.threads import SERIAL, Threads
from dask_dbscan._utils.types import Rows

# One period for all axes, or one per axis. An open axis has an infinite period.
type Periods = float | tuple[float, ...] | None

_MAX_WRAPPING_ERROR = 1e-6  # relative to the radius


def validate_boxsize(boxsize: ArrayLike | None, metric: Metric) -> Periods:
    if boxsize is None:
        return None
    sizes = np.asarray(boxsize)
    is_numeric = sizes.dtype.kind in "iuf" and sizes.ndim <= 1 and sizes.size
    if not is_numeric or not ((sizes >= 0) & (sizes < np.inf)).all():
        raise ValueError(
            "boxsize must be a finite number of at least 0, or one such number per column, with 0 "
            f"for an open axis; got {boxsize!r}."
        )
    if not (metric.is_norm and metric.is_translation_invariant):
        raise ValueError(
            f"boxsize cannot be combined with metric={metric.name!r}. It needs a Minkowski metric, "
            "'seuclidean', or 'mahalanobis' with a well-conditioned, positive definite matrix."
        )
    periods = np.where(sizes > 0, sizes.astype(np.float64), np.inf)
    return tuple(periods.tolist()) if periods.ndim else float(periods)


def get_periods(boxsize: Periods, n_axes: int) -> np.ndarray | None:
    if isinstance(boxsize, tuple) and len(boxsize) not in (1, n_axes):
        raise ValueError(
            f"boxsize has {len(boxsize)} values, but X has {n_axes} columns. Give one period for "
            "all columns, or one per column."
        )
    return None if boxsize is None else np.resize(boxsize, n_axes)


def wrap_points(points: Rows, periods: np.ndarray, threads: Threads = SERIAL) -> np.ndarray:
    """`points` in float64, with each periodic coordinate in [0, period). May return `points`."""
    if not isinstance(points, np.ndarray):
        raise ValueError("boxsize needs dense rows, but X is wide and sparse. Call toarray().")
    is_inside = threads.map_ranges(len(points), lambda a, b: _is_inside(points[a:b], periods))
    if all(is_inside) and points.dtype == np.float64:
        return points
    wrapped = np.empty(points.shape)
    threads.map_ranges(len(points), lambda a, b: _wrap(points[a:b], periods, wrapped[a:b]))
    return wrapped


def validate_wrapping(points: Rows, periods: np.ndarray, axis_radii: np.ndarray) -> None:
    """Reject negative coordinates that a period far above the radius rounds when it is added."""
    tolerances = _MAX_WRAPPING_ERROR * axis_radii
    for axis in np.flatnonzero((periods < np.inf) & (periods * 2.0**-53 > tolerances)):
        period = periods[axis]
        remainders = np.fmod(points[:, axis], period).clip(max=0)
        if (np.abs(remainders + period - period - remainders) > tolerances[axis]).any():
            raise ValueError(
                f"boxsize={period:g} is so much larger than eps that wrapping the negative values "
                f"of column {axis} would round them. Use 0 for an open axis, or shift the column."
            )


@jit_no_refcount
def _is_inside(points: np.ndarray, periods: np.ndarray) -> bool:
    for row in range(len(points)):
        for axis in range(len(periods)):
            if not 0 <= points[row, axis] < periods[axis] and periods[axis] < np.inf:
                return False
    return True


@jit_no_refcount
def _wrap(points: np.ndarray, periods: np.ndarray, wrapped: np.ndarray) -> None:
    for row in range(len(points)):
        for axis in range(len(periods)):
            value, period = np.float64(points[row, axis]), periods[axis]
            if not 0 <= value < period and period < np.inf:
                value %= period
                value = (
                    value if value < period else np.float64(0)
                )  # A tiny negative value rounds up.
            wrapped[row, axis] = value
