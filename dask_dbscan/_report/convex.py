"""Exact convex hulls of many point sets. The orientation test is exact, so that the hull of
partial hulls has the same vertices however the points were split.
"""

import numpy as np

from dask_dbscan._kernels.jit import jit_inline, jit_no_refcount

# Shewchuk, "Adaptive Precision Floating-Point Arithmetic and Fast Robust Geometric Predicates".
_ERROR_BOUND = 4 * 2.0**-53  # of a determinant, relative to the magnitudes of its products
_SPLITTER = 2.0**27 + 1
_DIRECTIONS = np.array(
    [[-1, -1], [0, -1], [1, -1], [1, 0], [1, 1], [0, 1], [-1, 1], [-1, 0]], float
)
_MIN_FILTERED_POINTS = 24


def find_hull_vertices(points: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the vertices of each non-empty segment of `points`, and their numbers.

    The vertices are counterclockwise. There is one if all points are equal, and two if collinear.
    """
    points = np.require(points, np.float64, ["C", "W"])
    vertices, counts = np.empty(len(points) + 1, np.int64), np.empty(len(offsets) - 1, np.int64)
    candidates = np.empty(np.diff(offsets).max(initial=0), np.int64)
    _find_vertices(points, offsets, vertices, counts, candidates, np.empty(8, int), np.empty(12))
    return vertices[: counts.sum()], counts


@jit_no_refcount
def _find_vertices(
    points: np.ndarray,
    offsets: np.ndarray,
    vertices: np.ndarray,
    counts: np.ndarray,
    candidates: np.ndarray,
    extremes: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Andrew's monotone chain, on the points that the filter leaves."""
    size = 0
    for segment in range(len(counts)):
        start, stop = offsets[segment], offsets[segment + 1]
        count = _drop_interior_points(points, start, stop, candidates, extremes, scratch)
        count, first = _sort_distinct_points(points, candidates, count), size
        vertices[size] = candidates[0]
        for step in range(1, 2 * count - 1):  # the lower chain, and then the upper one
            if step == 1 or step == count:
                chain_start = size
            point = candidates[step if step < count else 2 * count - 2 - step]
            while size > chain_start and not _is_left_turn(
                points, vertices[size - 1], vertices[size], point, scratch
            ):
                size -= 1
            size += 1
            vertices[size] = point
        size += count == 1  # Otherwise the last vertex repeats the first, and is overwritten.
        counts[segment] = size - first


@jit_inline
def _drop_interior_points(
    points: np.ndarray,
    start: int,
    stop: int,
    candidates: np.ndarray,
    extremes: np.ndarray,
    scores: np.ndarray,
) -> int:
    """List the points that may be outside the octagon of the extremes (Akl and Toussaint)."""
    if stop - start < _MIN_FILTERED_POINTS:
        for row in range(start, stop):
            candidates[row - start] = row
        return stop - start
    for corner in range(8):
        extremes[corner], scores[corner] = start, -np.inf
    for row in range(start, stop):
        x, y = points[row, 0], points[row, 1]
        for corner in range(8):
            score = _DIRECTIONS[corner, 0] * x + _DIRECTIONS[corner, 1] * y
            if score > scores[corner]:
                extremes[corner], scores[corner] = row, score
    # A point in this rectangle has one of the diagonal extremes in each of its quadrants.
    left = max(points[extremes[0], 0], points[extremes[6], 0])
    right = min(points[extremes[2], 0], points[extremes[4], 0])
    bottom = max(points[extremes[0], 1], points[extremes[2], 1])
    top = min(points[extremes[4], 1], points[extremes[6], 1])
    count = 0
    for row in range(start, stop):
        x, y = points[row, 0], points[row, 1]
        if (left < x) & (x < right) & (bottom < y) & (y < top):
            continue
        is_inside = extremes[0] != extremes[4]
        for corner in range(8):
            a, b = extremes[corner], extremes[(corner + 1) % 8]
            determinant, error = _estimate_determinant(points, a, b, row)
            is_inside &= (a == b) | (determinant > error)
        candidates[count] = row
        count += not is_inside
    return count


@jit_inline
def _sort_distinct_points(points: np.ndarray, indices: np.ndarray, count: int) -> int:
    """Shell sort the first `count` indices by x, then y. Returns the number of distinct points."""
    gap = 1
    while gap < count // 9:
        gap = 3 * gap + 1
    while gap:
        for position in range(gap, count):
            index = indices[position]
            while position >= gap and _precedes(points, index, indices[position - gap]):
                indices[position] = indices[position - gap]
                position -= gap
            indices[position] = index
        gap //= 3
    distinct_count = 1
    for position in range(1, count):
        if _precedes(points, indices[distinct_count - 1], indices[position]):
            indices[distinct_count] = indices[position]
            distinct_count += 1
    return distinct_count


@jit_inline
def _precedes(points: np.ndarray, a: int, b: int) -> bool:
    if points[a, 0] != points[b, 0]:
        return points[a, 0] < points[b, 0]
    return points[a, 1] < points[b, 1]


@jit_inline
def _estimate_determinant(points: np.ndarray, a: int, b: int, c: int) -> tuple[float, float]:
    """Twice the signed area of a triangle, and a bound on its rounding error."""
    first = (points[b, 0] - points[a, 0]) * (points[c, 1] - points[a, 1])
    second = (points[b, 1] - points[a, 1]) * (points[c, 0] - points[a, 0])
    return first - second, _ERROR_BOUND * (abs(first) + abs(second))


@jit_inline
def _is_left_turn(points: np.ndarray, a: int, b: int, c: int, expansion: np.ndarray) -> bool:
    determinant, error = _estimate_determinant(points, a, b, c)
    if abs(determinant) >= error:
        return determinant > 0
    # Sum the six products exactly, as components of ascending magnitude that do not overlap.
    for edge in range(3):
        _add_product(expansion, 4 * edge, points[a, 0], points[b, 1])
        _add_product(expansion, 4 * edge + 2, -points[a, 1], points[b, 0])
        a, b, c = b, c, a
    for index in range(11, 0, -1):
        if expansion[index]:
            return expansion[index] > 0
    return expansion[0] > 0


@jit_inline
def _add_product(expansion: np.ndarray, size: int, a: float, b: float) -> None:
    """Add `a * b` exactly to the first `size` components, which appends two."""
    a_high, b_high = _SPLITTER * a - (_SPLITTER * a - a), _SPLITTER * b - (_SPLITTER * b - b)
    a_low, b_low, product = a - a_high, b - b_high, a * b
    error = a_low * b_low - (product - a_high * b_high - a_low * b_high - a_high * b_low)
    for end in range(size, size + 2):
        carry = error if end == size else product
        for index in range(end):
            total = carry + expansion[index]
            added = total - carry
            expansion[index] = (carry - (total - added)) + (expansion[index] - added)
            carry = total
        expansion[end] = carry
