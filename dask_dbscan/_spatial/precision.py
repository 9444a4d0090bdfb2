"""Detects overflow and underflow of reduced distances, which would give wrong neighbors."""

from collections.abc import Callable

import numpy as np

from dask_dbscan._spatial.axis_weights import AxisWeights
from dask_dbscan._spatial.index import NO_ROW, NeighborLists
from dask_dbscan._utils.types import Rows

# Between these bounds, a term that underflows is negligible, and a sum that overflows is larger.
_MIN_REDUCED, _MAX_REDUCED = 2.0**-1000, 2.0**1020


def _make_range_error(subject: str, power: float) -> ValueError:
    return ValueError(
        f"{subject}, raised to the power {power:g}, is beyond the range of floats. Rescale X and "
        "any eps, drop extreme values, or for a large p use metric='chebyshev'."
    )


def _get_magnitudes(points: Rows) -> np.ndarray:
    return np.abs(points if isinstance(points, np.ndarray) else points.data)


def _may_underflow(points: Rows, power: float, weight: float = 1.0) -> bool:
    """Whether `weight` times a difference of values to the `power` can be below `_MIN_REDUCED`."""
    if not 1 < power < np.inf:
        return False
    magnitudes = _get_magnitudes(points)
    smallest = float(magnitudes.min(where=magnitudes > 0, initial=np.inf))
    return smallest * 2.0**-53 < (_MIN_REDUCED / weight) ** (1 / power)


def validate_radius(
    points: Rows, radius: float, reduced_radius: float, power: float, weights: AxisWeights
) -> None:
    """Reject an extreme radius, unless every distance between such `points` is within range.

    A term must be within range both before and after it is multiplied by its weight. A weight of
    0 turns an overflow into NaN.
    """
    factors = np.append(weights.get_factors(0), 1.0)
    lowest, highest = float(factors.min()), float(factors.max())
    if reduced_radius < _MIN_REDUCED * highest and _may_underflow(
        points, power, float(factors[factors > 0].min())
    ):
        raise _make_range_error(f"eps={radius!r}, or a difference between rows", power)
    if reduced_radius > _MAX_REDUCED * lowest and 1 < power < np.inf:
        max_difference = 2 * float(_get_magnitudes(points).max(initial=0))
        if max_difference > (_MAX_REDUCED / highest / points.shape[1]) ** (1 / power):
            raise _make_range_error(f"eps={radius!r}, or a difference between rows", power)


def validate_magnitude(rows: Rows, power: float) -> None:
    """For metrics that a library evaluates, reject rows whose largest value is extreme."""
    largest = float(np.fmax.reduce(_get_magnitudes(rows), axis=None, initial=0))
    if largest and 1 < power < np.inf and abs(np.log2(largest)) * power > 900:
        raise _make_range_error("The largest value of X", power)


def validate_neighbor_distances(
    lists: NeighborLists,
    power: float,
    get_queries: Callable[[np.ndarray], Rows],
    get_points: Callable[[np.ndarray], Rows],
    *all_values: Rows,
) -> None:
    """Reject `lists` with an infinite distance, or a vanishing one between unequal points.

    The two functions return queries and indexed points by index. `all_values` hold both sets.
    """
    distances, indices = lists
    rows = np.flatnonzero(distances[:, -1] == np.inf)
    is_invalid = ((distances[rows] == np.inf) & (indices[rows] != NO_ROW)).any()
    if distances[:, 0].min() < _MIN_REDUCED and any(_may_underflow(a, power) for a in all_values):
        rows, slots = np.nonzero((distances < _MIN_REDUCED) & (indices != NO_ROW))
        is_invalid |= (get_queries(rows) != get_points(indices[rows, slots])).sum() > 0
    if is_invalid:
        raise _make_range_error("A distance between neighbors in X", power)
