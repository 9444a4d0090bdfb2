"""Reduced distances between points and boxes, for kernels.

Bounds on boxes use the operations of the distance in the same order. Rounding is monotone, so the
bounds hold exactly, without a margin. A flat box holds the low coordinates and then the high ones.
"""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.extending import intrinsic

from dask_dbscan._kernels.jit import jit_inline, jit_no_refcount
from dask_dbscan._kernels.simd import (
    LANES,
    Arguments,
    Intrinsic,
    Lanes,
    add,
    emit_address,
    emit_load,
    mask_less_equal,
    maximum,
    minimum,
    multiply,
    splat,
    subtract,
)
from dask_dbscan._spatial.axis_weights import QuadraticForm
from dask_dbscan._spatial.norms import (
    KeyWindow,
    MinkowskiNorm,
    accumulate,
    count_axes,
    get_axis_difference,
    get_interval_gap,
)

# A box, a point or `LANES` points: an array, the flat offsets of the first low and the first high
# coordinate, the stride between axes, and a zero of the type to load.
type Operand = tuple[np.ndarray, int, int, int, Lanes]


@intrinsic
def _load_interval(_: object, operand: types.Tuple, axis: types.Integer) -> Intrinsic:
    result = types.UniTuple(operand[4], 2)

    def generate(context: BaseContext, builder: ir.IRBuilder, _: object, args: Arguments) -> object:
        array, *offsets, stride, zero = (builder.extract_value(args[0], i) for i in range(5))
        values = []
        for offset in offsets:
            index = builder.add(offset, builder.mul(args[1], stride))
            address = emit_address(context, builder, operand[0], (array, index))
            if operand[0].dtype == types.float32:
                values.append(builder.fpext(builder.load(address), zero.type))
            else:
                values.append(emit_load(builder, address, zero.type))
        return context.make_tuple(builder, result, values)

    return result(operand, types.intp), generate


@jit_inline
def _get_excess(
    width: float, residual: tuple[float, float] | None, axis: int, a: Operand, b: Operand
) -> Lanes:
    """Positive if the lowest key of `a` exceeds the highest of `b` by more than `width`."""
    excess = subtract(subtract(_load_interval(a, axis)[0], _load_interval(b, axis)[1]), width)
    if residual is None:
        return excess
    difference = subtract(_load_interval(a, axis + 1)[0], _load_interval(b, axis + 1)[1])
    return add(multiply(excess, residual[0]), subtract(difference, residual[1]))


@jit_inline
def _apply_window(
    window: KeyWindow | None, axis: int, total: Lanes, a: Operand, b: Operand
) -> Lanes:
    """Infinity where no keys of `a` and `b` are within `window`; elsewhere `total`."""
    if window is None:
        return total
    width, residual = window.width, window.residual
    excess = maximum(
        _get_excess(width, residual, axis, a, b), _get_excess(width, residual, axis, b, a)
    )
    return maximum(multiply(excess, np.inf), total)  # For an excess of 0, NaN is not selected.


@jit_inline
def _apply_keys(norm: MinkowskiNorm, total: Lanes, a: Operand, b: Operand) -> Lanes:
    axis = count_axes(norm)[0]
    total = _apply_window(norm.group_window, axis, total, a, b)
    return _apply_window(norm.time_window, axis + (norm.group_window is not None), total, a, b)


@jit_inline
def _bound_distance(norm: MinkowskiNorm, a: Operand, b: Operand) -> Lanes:
    total = a[4]
    for axis in range(count_axes(norm)[0]):
        gap = get_interval_gap(norm.periods, axis, _load_interval(a, axis), _load_interval(b, axis))
        total = accumulate(norm, axis, total, gap)
    return _apply_keys(norm, total, a, b)


@jit_inline
def _get_difference(norm: MinkowskiNorm, axis: int, a: Operand, b: Operand) -> Lanes:
    values = _load_interval(a, axis)[0], _load_interval(b, axis)[0]
    return get_axis_difference(norm.periods, axis, *values)


@jit_inline
def _measure_distance(
    norm: MinkowskiNorm, form: QuadraticForm | None, a: Operand, b: Operand
) -> Lanes:
    n_axes, total = count_axes(norm)[0], a[4]
    for axis in range(n_axes):
        if form is None:
            total = accumulate(norm, axis, total, _get_difference(norm, axis, a, b))
        else:
            term = a[4]
            for other in range(n_axes):
                entry = form.matrix[np.uint64(axis), np.uint64(other)]
                term = add(term, multiply(entry, _get_difference(norm, other, a, b)))
            total = add(total, multiply(term, _get_difference(norm, axis, a, b)))
    return _apply_keys(norm, total, a, b)


@jit_inline
def _get_box(norm: MinkowskiNorm, boxes: np.ndarray, box: int) -> Operand:
    n_axes = count_axes(norm)[1]
    return boxes, 2 * n_axes * box, 2 * n_axes * box + n_axes, 1, 0.0


@jit_inline
def get_min_distance(
    norm: MinkowskiNorm, a_boxes: np.ndarray, a: int, b_boxes: np.ndarray, b: int
) -> float:
    """A lower bound on the reduced distance between points of box `a` and box `b`."""
    return _bound_distance(norm, _get_box(norm, a_boxes, a), _get_box(norm, b_boxes, b))


@jit_inline
def _get_max_ratio(form: QuadraticForm | None) -> float:
    return 1.0 if form is None else form.max_ratio


@jit_inline
def get_max_distance(
    norm: MinkowskiNorm, a_boxes: np.ndarray, a: int, b_boxes: np.ndarray, b: int
) -> float:
    """An upper bound on the reduced distance between points of box `a` and box `b`."""
    n_axes, n_all_axes = count_axes(norm)
    # With low and high exchanged, the gap between two intervals is their largest difference.
    # Periods are ignored, since they only shorten a distance.
    x = a_boxes, 2 * n_all_axes * a + n_all_axes, 2 * n_all_axes * a, 1, 0.0
    y = b_boxes, 2 * n_all_axes * b + n_all_axes, 2 * n_all_axes * b, 1, 0.0
    total = 0.0
    for axis in range(n_axes):
        span = get_interval_gap(None, axis, _load_interval(x, axis), _load_interval(y, axis))
        total = accumulate(norm, axis, total, span)
    return _apply_keys(norm, total * _get_max_ratio(norm.form), x, y)


@jit_inline
def get_box_distances(
    norm: MinkowskiNorm, columns: np.ndarray, start: int, boxes: np.ndarray, box: int
) -> Lanes:
    """Lower bounds on the reduced distances from the `LANES` points at `start` to a box."""
    points = columns, start, start, columns.shape[1], splat(0.0)
    return _bound_distance(norm, points, _get_box(norm, boxes, box))


@jit_inline
def get_point_distances(
    norm: MinkowskiNorm, columns: np.ndarray, start: int, queries: np.ndarray, query: int
) -> Lanes:
    """The reduced distances from the `LANES` points at `start` to one query point."""
    points = columns, start, start, columns.shape[1], splat(0.0)
    return _measure_distance(
        norm, norm.form, points, (queries, query, query, queries.shape[1], 0.0)
    )


@jit_inline
def mask_near_box(
    norm: MinkowskiNorm,
    radius: float,
    columns: np.ndarray,
    start: int,
    size: int,
    boxes: np.ndarray,
    box: int,
) -> int:
    """The mask of a leaf's points within the reduced `radius` of a box."""
    mask = offset = 0
    while offset < size:
        distances = get_box_distances(norm, columns, start + offset, boxes, box)
        mask |= mask_less_equal(distances, radius) << offset
        offset += LANES
    return mask & ((1 << size) - 1)


@jit_inline
def mask_near_point(
    norm: MinkowskiNorm,
    radius: float,
    columns: np.ndarray,
    start: int,
    size: int,
    queries: np.ndarray,
    query: int,
) -> int:
    """The mask of a leaf's points within the reduced `radius` of one query point."""
    mask = offset = 0
    while offset < size:
        distances = get_point_distances(norm, columns, start + offset, queries, query)
        mask |= mask_less_equal(distances, radius) << offset
        offset += LANES
    return mask & ((1 << size) - 1)


@jit_no_refcount
def measure_box_pairs(
    norm: MinkowskiNorm, a_boxes: np.ndarray, b_boxes: np.ndarray, distances: np.ndarray
) -> None:
    for pair in range(len(distances)):
        distances[pair] = get_min_distance(norm, a_boxes, pair, b_boxes, pair)


@jit_inline
def _get_row(points: np.ndarray, row: int) -> Operand:
    return points, row * points.shape[1], row * points.shape[1], 1, 0.0


@jit_no_refcount
def mark_near_box(
    norm: MinkowskiNorm, points: np.ndarray, box: np.ndarray, radii: np.ndarray, is_near: np.ndarray
) -> None:
    """Mark the points within their reduced radius of `box`. A single radius applies to all."""
    for row in range(len(points)):
        distance = _bound_distance(norm, _get_row(points, row), _get_box(norm, box, 0))
        is_near[row] = distance <= radii[min(row, len(radii) - 1)]


@jit_no_refcount
def mark_near_faces(
    norm: MinkowskiNorm, points: np.ndarray, box: np.ndarray, radii: np.ndarray, is_near: np.ndarray
) -> None:
    """Mark the points in `box` within their reduced radius of one of its faces on a metric axis."""
    for row in range(len(points)):
        distance = np.inf
        for axis in range(count_axes(norm)[0]):
            value = points[row, axis]
            depth = minimum(value - box[0, axis], box[1, axis] - value)
            distance = minimum(accumulate(norm, axis, 0.0, depth), distance)
        is_near[row] = distance <= radii[min(row, len(radii) - 1)]


@jit_no_refcount
def mark_allowed_pairs(
    norm: MinkowskiNorm, a: np.ndarray, b: np.ndarray, pairs: np.ndarray, is_allowed: np.ndarray
) -> None:
    """Mark the (2, n_pairs) `pairs` of rows of `a` and `b` whose keys are within the windows."""
    for pair in range(len(is_allowed)):
        x, y = _get_row(a, pairs[0, pair]), _get_row(b, pairs[1, pair])
        is_allowed[pair] = _apply_keys(norm, 0.0, x, y) == 0


@jit_no_refcount
def extend_box(box: np.ndarray, points: np.ndarray) -> None:
    for row in range(len(points)):
        for axis in range(points.shape[1]):
            value = points[row, axis]
            if value < box[0, axis]:
                box[0, axis] = value
            if value > box[1, axis]:
                box[1, axis] = value
