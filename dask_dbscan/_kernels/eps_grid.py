"""DBSCAN at every value of an increasing grid of `eps`, from one quantized distance matrix.

A level is an index into the grid. `pair_levels[i, j]` is the first level whose `eps` is at least
the distance of points i and j, and `core_levels[i]` is the first level at which point i is core.
"""

import numpy as np

from dask_dbscan._kernels.contingency import build_contingency_table
from dask_dbscan._kernels.jit import jit
from dask_dbscan._kernels.union_find import find_root, union

NEVER_CORE = 255  # in `core_levels`


@jit
def sum_weights_by_eps(pair_levels: np.ndarray, weights: np.ndarray, grid_size: int) -> np.ndarray:
    """The weight of each point's neighborhood at each `eps`, for some rows of `pair_levels`."""
    totals = np.zeros((len(pair_levels), grid_size))
    for i in range(len(pair_levels)):
        for j in range(len(weights)):
            totals[i, pair_levels[i, j]] += weights[j]
        for level in range(1, grid_size):
            totals[i, level] += totals[i, level - 1]
    return totals


@jit
def _build_spanning_tree(pair_levels: np.ndarray, core_levels: np.ndarray) -> np.ndarray:
    """Prim's algorithm. Returns each point's edge as `level << 16 | neighbor`.

    From `level` on, both ends are linked cores. Packing makes both updates plain minima.
    """
    n_points, visited = len(pair_levels), np.int32(1 << 30)
    edges, flags = np.full(n_points, NEVER_CORE << 16, np.int32), np.zeros(n_points, np.int32)
    current = 0
    for _ in range(n_points):
        flags[current] = visited
        row, min_level = pair_levels[current], np.int32(core_levels[current])
        source, min_edge = np.int32(current), visited
        for j in range(n_points):
            level = max(np.int32(row[j]), np.int32(core_levels[j]), min_level)
            edges[j] = min(edges[j], np.int32((level << 16) | source | flags[j]))
            min_edge = min(min_edge, np.int32((edges[j] & 0xFF0000) | j | flags[j]))
        current = int(min_edge & 0xFFFF)
    return edges


@jit
def _find_first_cores(pair_levels: np.ndarray, core_levels: np.ndarray) -> np.ndarray:
    """The first core within `eps` of each point as `eps` grows, as `level << 16 | core`."""
    edges = np.empty(len(pair_levels), np.int32)
    for i in range(len(pair_levels)):
        row, min_edge = pair_levels[i], np.int32(1 << 30)
        for j in range(len(row)):
            min_edge = min(min_edge, np.int32((np.int32(max(row[j], core_levels[j])) << 16) | j))
        edges[i] = min_edge
    return edges


@jit
def score_eps_grid(
    pair_levels: np.ndarray,
    core_levels: np.ndarray,
    class_starts: np.ndarray,
    weights: np.ndarray,
    grid_size: int,
) -> np.ndarray:
    """DBSCAN's adjusted Rand index at each `eps`, or -1 if there is no core.

    Class c has the points from `class_starts[c]` to `class_starts[c + 1]`. Noise is in no pair.
    Pairs are drawn with replacement, so the index does not depend on the unit of the weights.
    """
    links = _build_spanning_tree(pair_levels, core_levels)
    first_cores = _find_first_cores(pair_levels, core_levels)
    order, parent = np.arange(len(weights)), np.arange(len(weights))
    groups, scores = np.zeros(len(weights), np.int32), np.full(grid_size, -1.0)
    class_pairs = np.sum(build_contingency_table(order, class_starts, groups, weights)[2] ** 2)
    total_pairs = weights.sum() ** 2
    for level in range(core_levels.min(), grid_size):
        has_changed = False
        for i in range(len(weights)):
            has_changed |= (first_cores[i] >> 16 == level) | (core_levels[i] == level)
            if links[i] >> 16 == level:
                has_changed = True
                union(parent, i, links[i] & 0xFFFF)
        if not has_changed:
            scores[level] = scores[level - 1]
            continue
        for i in range(len(weights)):
            if first_cores[i] >> 16 <= level:
                core = i if core_levels[i] <= level else first_cores[i] & 0xFFFF
                groups[i] = find_root(parent, core) + 1
        _, columns, cells, sizes = build_contingency_table(order, class_starts, groups, weights)
        joint_pairs, cluster_pairs = np.sum(cells**2 * (columns > 0)), np.sum(sizes[1:] ** 2)
        expected = class_pairs * cluster_pairs / total_pairs
        max_excess = (class_pairs + cluster_pairs) / 2 - expected
        is_defined = max_excess > 1e-12 * class_pairs
        scores[level] = (joint_pairs - expected) / max_excess if is_defined else 1.0
    return scores
