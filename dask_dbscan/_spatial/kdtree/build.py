"""Construction of the k-d tree.

Points are sorted so that each node is a range of positions, and stored by column, so that a leaf is
compared in vector registers and the result is one bit mask. The tree does not depend on the radius.
Splits come from counting sorts, several levels per pass, each within the bounding box of its own
range: an outlier or a large extent costs one more pass, and no cell index can overflow.
"""

from typing import NamedTuple

import numpy as np

from dask_dbscan._kernels.jit import jit, jit_inline, jit_no_refcount
from dask_dbscan._kernels.partition import assign_parts, count_parts, plan_partition
from dask_dbscan._kernels.simd import (
    LANES,
    get_lane,
    load_unchecked,
    load_vector,
    maximum,
    minimum,
    splat,
)
from dask_dbscan._spatial.distances import get_max_distance, get_min_distance
from dask_dbscan._spatial.norms import MinkowskiNorm, count_key_axes
from dask_dbscan._utils.threads import SERIAL, Threads

LEAF_SIZE = 56  # a multiple of LANES whose masks leave the sign bit clear
START, STOP, LEFT, RIGHT = range(4)
_NO_SPLIT = np.iinfo(np.int32).max
_PART_SIZE = 1 << 15  # points that are sorted within the CPU cache
_MAX_PARTS = 256


class Tree(NamedTuple):
    """The leaves are the first nodes, in position order; every other node follows its children."""

    columns: np.ndarray  # (n_axes, n_points + padding)
    order: np.ndarray  # the input row at each position
    nodes: np.ndarray  # (n_nodes, 4): START, STOP, LEFT, RIGHT
    boxes: np.ndarray  # (n_nodes, 2 * n_axes)
    diameters: np.ndarray  # per node, an upper bound on the reduced distance within it
    sizes: np.ndarray  # per node, an extent that orders traversals; without keys, `diameters`
    n_leaves: int
    depth: int


def build_tree(
    points: np.ndarray, norm: MinkowskiNorm, scales: np.ndarray, threads: Threads = SERIAL
) -> Tree:
    """Build the tree of one or more C-ordered points. `scales` are as in `plan_partition`."""
    n, n_axes = points.shape
    # An odd number of cache lines per column, or a leaf's columns would map to one cache set.
    columns = np.empty((n_axes, ((n + 2 * LANES - 1) // LANES | 1) * LANES))
    columns[:, n:] = 0
    order = np.empty(n, np.int64)
    # Per position, the depth of the split that separates it from the previous position.
    split_depths = np.full(n, _NO_SPLIT, np.int32)
    offsets = _scatter_into_parts(points, scales, columns, order, split_depths, threads)
    split_depths[0] = 0
    n_key_axes = count_key_axes(norm)
    n_levels = 12 if n_axes - n_key_axes <= 3 else 5  # Many axes need tight boxes more often.
    threads.map_ranges(
        len(offsets) - 1,
        lambda a, b: _sort_parts(
            columns, scales, order, split_depths, offsets[a : b + 1], n_levels
        ),
        min_size=1,
    )
    leaf_starts = np.flatnonzero(split_depths != _NO_SPLIT)
    n_leaves = len(leaf_starts)
    nodes = np.zeros((2 * n_leaves - 1, 4), np.int64)
    nodes[:n_leaves, START], nodes[: n_leaves - 1, STOP] = leaf_starts, leaf_starts[1:]
    nodes[n_leaves - 1, STOP] = n
    boxes, diameters = np.empty((len(nodes), 2 * n_axes)), np.empty(len(nodes))
    threads.map_ranges(n_leaves, lambda a, b: _bound_leaves(columns, nodes[a:b], boxes[a:b]), 4096)
    depth = _build_inner_nodes(nodes, boxes, split_depths)
    _measure_diameters(norm, boxes, diameters)
    sizes = np.empty(len(nodes)) if n_key_axes else diameters
    if n_key_axes:  # A diameter is infinite as soon as any two keys exclude each other.
        _measure_sizes(boxes, scales, sizes)
    return Tree(columns, order, nodes, boxes, diameters, sizes, n_leaves, depth)


def _scatter_into_parts(
    points: np.ndarray,
    scales: np.ndarray,
    columns: np.ndarray,
    order: np.ndarray,
    split_depths: np.ndarray,
    threads: Threads,
) -> np.ndarray:
    """Copy `points` to `columns`, sorted by the top levels. Returns the offsets of the parts."""
    n = len(points)
    n_parts = min(_MAX_PARTS, 1 << (n // (2 * _PART_SIZE)).bit_length())
    if n_parts == 1:
        columns[:, :n], order[:] = points.T, np.arange(n)
        return np.array([0, n])
    sample = np.random.default_rng(0).integers(n, size=32 * n_parts)
    plan = plan_partition(points[sample], sample, n_parts, scales)
    parts, ranges = np.empty(n, np.int32), threads.split_range(n)

    def count_range(bounds: tuple[int, int]) -> np.ndarray:
        rows, counts = slice(*bounds), np.zeros(n_parts, np.int64)
        assign_parts(plan, points[rows], sample[:0], rows.start, parts[rows])
        count_parts(parts[rows], counts)
        return counts

    counts = np.array(threads.map(count_range, ranges))
    cursors = np.ascontiguousarray(counts.T.cumsum().reshape(n_parts, -1).T) - counts
    offsets = np.append(cursors[0], n)
    threads.map(
        lambda i: _scatter_rows(points, parts, *ranges[i], cursors[i], columns, order),
        range(len(ranges)),
    )
    for part in np.flatnonzero(offsets < n)[1:].tolist():
        depth = n_parts.bit_length() - (part & -part).bit_length()
        split_depths[offsets[part]] = min(split_depths[offsets[part]], depth)
    return offsets


@jit_no_refcount
def _scatter_rows(
    points: np.ndarray,
    parts: np.ndarray,
    start: int,
    stop: int,
    cursors: np.ndarray,
    columns: np.ndarray,
    order: np.ndarray,
) -> None:
    for row in range(np.uint64(start), np.uint64(stop)):
        part = np.uint32(parts[row])
        position = np.uint64(cursors[part])
        cursors[part] += 1
        order[position] = row
        for axis in range(points.shape[1]):
            columns[axis, position] = points[row, axis]


@jit_inline
def _get_extent(columns: np.ndarray, axis: int, start: int, stop: int) -> tuple[float, float]:
    offset, end = axis * columns.shape[1] + start, axis * columns.shape[1] + stop
    low = high = load_unchecked(columns, offset)
    if stop - start < LANES:
        for i in range(offset, end):
            value = load_unchecked(columns, i)
            low, high = minimum(low, value), maximum(high, value)
        return low, high
    lows = highs = splat(low)
    while offset < end:
        values = load_vector(columns, min(offset, end - LANES))
        lows, highs = minimum(lows, values), maximum(highs, values)
        offset += LANES
    for i in range(LANES):
        low, high = minimum(low, get_lane(lows, i)), maximum(high, get_lane(highs, i))
    return low, high


@jit_no_refcount
def _compute_cell_keys(
    columns: np.ndarray,
    scales: np.ndarray,
    start: int,
    n_levels: int,
    keys: np.ndarray,
    extents: np.ndarray,
    level_masks: np.ndarray,
    deposits: np.ndarray,
) -> None:
    """The cell of each point after the widest side of their box is bisected `n_levels` times.

    An axis of group codes is bisected first, until each cell has one code.
    """
    n_axes, size = len(columns), len(keys)
    lows, widths, priorities = extents[0], extents[1], extents[2]
    for axis in range(n_axes):
        low, high = _get_extent(columns, axis, start, start + size)
        lows[axis], widths[axis] = low / 2, high / 2 - low / 2  # Halved values cannot overflow.
        priorities[axis], level_masks[axis] = widths[axis] * scales[axis], 0
        if scales[axis] == np.inf:  # The width becomes a power of two, so cells align with codes.
            priorities[axis], widths[axis] = np.inf if high > low else 0, 0.5
            while 2 * widths[axis] <= high - low:
                widths[axis] *= 2
    for level in range(n_levels):
        widest = 0
        for axis in range(n_axes):
            if priorities[axis] > priorities[widest]:
                widest = axis
        widths[widest] /= 2
        is_exhausted = scales[widest] == np.inf and widths[widest] < 1
        priorities[widest] = 0 if is_exhausted else priorities[widest] / 2
        level_masks[widest] |= 1 << (n_levels - 1 - level)
    for i in range(size):
        keys[i] = 0
    for axis in range(n_axes):
        mask, low, scale = level_masks[axis], lows[axis], 1 / widths[axis]
        if mask == 0 or scale == np.inf:
            continue
        # deposits[cell] is `cell` with its bits moved to the levels that bisect this axis.
        last_cell = deposits[0] = 0
        while deposits[last_cell] != mask:
            deposits[last_cell + 1] = (deposits[last_cell] - mask) & mask
            last_cell += 1
        offset = axis * columns.shape[1] + start
        for i in range(size):
            cell = int((load_unchecked(columns, offset + i) / 2 - low) * scale)
            keys[i] |= load_unchecked(deposits, min(last_cell, cell))


@jit_inline
def _permute(values: np.ndarray, targets: np.ndarray, buffer: np.ndarray) -> None:
    for i in range(len(targets)):
        buffer[np.uint64(targets[i])] = values[i]
    for i in range(len(targets)):
        values[i] = buffer[i]


@jit
def _sort_parts(
    columns: np.ndarray,
    scales: np.ndarray,
    order: np.ndarray,
    split_depths: np.ndarray,
    offsets: np.ndarray,
    levels_per_pass: int,
) -> None:
    """Sort each range between `offsets` into leaves, and record the depth of each split."""
    pending = np.empty(((offsets[-1] - offsets[0]) // LEAF_SIZE + 1, 3), np.int64)
    n_pending = max_size = 0
    for part in range(len(offsets) - 1):
        pending[n_pending, 0], pending[n_pending, 1] = offsets[part], offsets[part + 1]
        pending[n_pending, 2] = 64  # deeper than any split between parts
        n_pending += offsets[part + 1] - offsets[part] > LEAF_SIZE
        max_size = max(max_size, offsets[part + 1] - offsets[part])
    key_buffer, buffer = np.empty(max_size, np.int64), np.empty(max_size, np.int64)
    extents, level_masks = np.empty((3, len(columns)), np.float64), np.empty(len(columns), np.int64)
    bounds = np.empty((1 << levels_per_pass) + 1, np.int64)
    while n_pending:
        n_pending -= 1
        start, stop, depth = pending[n_pending, 0], pending[n_pending, 1], pending[n_pending, 2]
        size, n_levels = stop - start, 1
        while n_levels < levels_per_pass and (LEAF_SIZE << n_levels) < 4 * size:
            n_levels += 1
        n_cells, keys = 1 << n_levels, key_buffer[:size]
        _compute_cell_keys(columns, scales, start, n_levels, keys, extents, level_masks, bounds)
        for cell in range(n_cells + 1):
            bounds[cell] = 0
        for i in range(size):
            bounds[np.uint64(keys[i] + 1)] += 1
        if bounds[keys[0] + 1] == size:  # The points are identical, so any split is valid.
            for cell in range(n_cells + 1):
                bounds[cell] = size * cell // n_cells
        else:
            for cell in range(n_cells):
                bounds[cell + 1] += bounds[cell]
            for i in range(size):
                key = np.uint64(keys[i])
                keys[i] = bounds[key]
                bounds[key] += 1
            for cell in range(n_cells):
                bounds[n_cells - cell] = bounds[n_cells - cell - 1]
            bounds[0] = 0
            _permute(order[start:stop], keys, buffer)
            for axis in range(len(columns)):
                _permute(columns[axis, start:stop], keys, buffer.view(np.float64))
        for level in range(n_levels):
            half = n_cells >> (level + 1)
            for middle in range(half, n_cells, 2 * half):
                low, split, high = bounds[middle - half], bounds[middle], bounds[middle + half]
                if high - low > LEAF_SIZE and low < split < high:
                    split_depths[start + split] = depth + level
        for cell in range(n_cells):
            if bounds[cell + 1] - bounds[cell] > LEAF_SIZE:
                pending[n_pending, 0] = start + bounds[cell]
                pending[n_pending, 1] = start + bounds[cell + 1]
                pending[n_pending, 2] = depth + n_levels
                n_pending += 1


@jit_no_refcount
def _bound_leaves(columns: np.ndarray, leaves: np.ndarray, boxes: np.ndarray) -> None:
    n_axes = len(columns)
    for leaf in range(len(leaves)):
        for axis in range(n_axes):
            low, high = _get_extent(columns, axis, leaves[leaf, START], leaves[leaf, STOP])
            boxes[leaf, axis], boxes[leaf, n_axes + axis] = low, high


@jit
def _build_inner_nodes(nodes: np.ndarray, boxes: np.ndarray, split_depths: np.ndarray) -> int:
    """Merge nodes across the deepest splits first. Returns the depth of the tree."""
    n_leaves, n_axes = (len(nodes) + 1) // 2, boxes.shape[1] // 2
    stack, heights = np.empty(n_leaves, np.int64), np.empty(n_leaves, np.int64)
    top, node = 0, n_leaves
    for leaf in range(n_leaves):
        stack[top], heights[top] = leaf, 1
        next_depth = split_depths[nodes[leaf, STOP]] if leaf + 1 < n_leaves else -1
        while top and split_depths[nodes[stack[top], START]] >= next_depth:
            top -= 1
            left, right = stack[top], stack[top + 1]
            nodes[node, START], nodes[node, STOP] = nodes[left, START], nodes[right, STOP]
            nodes[node, LEFT], nodes[node, RIGHT] = left, right
            for low in range(n_axes):
                high = n_axes + low
                boxes[node, low] = minimum(boxes[left, low], boxes[right, low])
                boxes[node, high] = maximum(boxes[left, high], boxes[right, high])
            stack[top], heights[top] = node, max(heights[top], heights[top + 1]) + 1
            node += 1
        top += 1
    return heights[0]


@jit_no_refcount
def _measure_diameters(norm: MinkowskiNorm, boxes: np.ndarray, diameters: np.ndarray) -> None:
    for node in range(len(diameters)):
        diameters[node] = get_max_distance(norm, boxes, node, boxes, node)


@jit_no_refcount
def _measure_sizes(boxes: np.ndarray, scales: np.ndarray, sizes: np.ndarray) -> None:
    """The longest scaled side of each box. Several groups are larger than any one."""
    n_axes = len(scales)
    for node in range(len(sizes)):
        size = 0.0
        for axis in range(n_axes):
            side = boxes[node, n_axes + axis] - boxes[node, axis]
            size = maximum(side * minimum(scales[axis], 1e200), size)
        sizes[node] = size


@jit_inline
def get_range(tree: Tree, node: int) -> tuple[int, int]:
    """The first position of a node, and its number of points."""
    start = load_unchecked(tree.nodes, 4 * node + START)
    return start, load_unchecked(tree.nodes, 4 * node + STOP) - start


@jit_inline
def get_children(tree: Tree, node: int) -> tuple[int, int]:
    return load_unchecked(tree.nodes, 4 * node + LEFT), load_unchecked(tree.nodes, 4 * node + RIGHT)


@jit_inline
def push_children(
    norm: MinkowskiNorm,
    radius: float,
    tree: Tree,
    node: int,
    queries: Tree,
    leaf: int,
    stack: np.ndarray,
    top: int,
) -> int:
    """Push the children within `radius` of a query leaf, the nearer one last. Returns `top`."""
    left, right = get_children(tree, node)
    left_distance = get_min_distance(norm, tree.boxes, left, queries.boxes, leaf)
    right_distance = get_min_distance(norm, tree.boxes, right, queries.boxes, leaf)
    swap = (left ^ right) * (right_distance < left_distance)  # Branchless: it is unpredictable.
    stack[np.uint64(top)] = right ^ swap
    top += maximum(left_distance, right_distance) <= radius
    stack[np.uint64(top)] = left ^ swap
    return top + (minimum(left_distance, right_distance) <= radius)
