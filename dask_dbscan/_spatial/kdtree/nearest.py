"""The k nearest neighbors, for one leaf of queries at a time."""

import numpy as np

from dask_dbscan._kernels.jit import jit_inline, jit_no_refcount
from dask_dbscan._kernels.simd import (
    LANES,
    count_bits,
    count_trailing_zeros,
    load_unchecked,
    load_vector,
    mask_less_equal,
    store_vector,
)
from dask_dbscan._spatial.distances import get_box_distances, get_point_distances
from dask_dbscan._spatial.kdtree.build import Tree, get_range, push_children
from dask_dbscan._spatial.neighbor_lists import MAX_CANDIDATES, insert_neighbor, merge_neighbors
from dask_dbscan._spatial.norms import MinkowskiNorm

_MAX_INSERTIONS = 3  # more candidates than this are merged instead
_ESTIMATE_MARGIN = 1.5


def allocate_buffers() -> tuple[np.ndarray, np.ndarray]:
    return np.zeros(4 * MAX_CANDIDATES), np.zeros(2 * MAX_CANDIDATES, np.int64)


@jit_inline
def _mask_within(distances: np.ndarray, size: int, radius: float) -> int:
    mask = offset = 0
    while offset < size:
        mask |= mask_less_equal(load_vector(distances, offset), radius) << offset
        offset += LANES
    return mask


@jit_no_refcount
def update_neighbor_lists(
    norm: MinkowskiNorm,
    tree: Tree,
    queries: Tree,
    is_same_tree: bool,
    leaves: np.ndarray,
    distances: np.ndarray,
    neighbors: np.ndarray,
    stack: np.ndarray,
    buffer: np.ndarray,
    candidate_rows: np.ndarray,
) -> int:
    """Update the lists of the queries in `leaves`. The lists are indexed by position.

    A query stops once it has k duplicates, which would otherwise take quadratic time.
    Returns the number of point-leaf comparisons, as a measure of the work.
    """
    k, work = distances.shape[1], 0
    radii, leaf_distances = buffer[:MAX_CANDIDATES], buffer[MAX_CANDIDATES : 2 * MAX_CANDIDATES]
    candidate_distances, estimate = buffer[2 * MAX_CANDIDATES :], np.inf
    for leaf in leaves:
        first, n_queries = get_range(queries, leaf)
        max_radius, unfinished = 0.0, (1 << n_queries) - 1
        for query in range(n_queries):
            radii[query] = distances[first + query, k - 1]
            max_radius = max(max_radius, radii[query])
        stack[0], stack[1] = len(tree.nodes) - 1, leaf
        top, visited = 1 + is_same_tree, -1
        while top and unfinished:
            top -= 1
            node = load_unchecked(stack, top)
            if node == visited:
                continue
            if is_same_tree:
                visited = leaf
            active, is_leaf = unfinished, node < tree.n_leaves
            if is_leaf or queries.sizes[leaf] > load_unchecked(tree.sizes, node):
                near = offset = 0
                while offset < n_queries:
                    bounds = get_box_distances(
                        norm, queries.columns, first + offset, tree.boxes, node
                    )
                    near |= mask_less_equal(bounds, load_vector(radii, offset)) << offset
                    offset += LANES
                active &= near
                work += 2
            if active == 0:
                continue
            if not is_leaf:
                top = push_children(norm, max_radius, tree, node, queries, leaf, stack, top)
                continue
            start, size = get_range(tree, node)
            work += count_bits(active)
            while active:
                query = count_trailing_zeros(active)
                active &= active - 1
                position = first + query
                candidates = offset = 0
                while offset < size:
                    values = get_point_distances(
                        norm, tree.columns, start + offset, queries.columns, position
                    )
                    store_vector(leaf_distances, offset, values)
                    candidates |= mask_less_equal(values, load_unchecked(radii, query)) << offset
                    offset += LANES
                candidates &= ((1 << size) - 1) ^ ((node == visited) << query)
                # The previous query's radius is a good estimate, and safe if it keeps k points.
                if count_bits(candidates) > k + _MAX_INSERTIONS:
                    nearer = _mask_within(leaf_distances, size, estimate * _ESTIMATE_MARGIN)
                    nearer &= candidates
                    candidates = nearer if count_bits(nearer) >= k else candidates
                use_insertion, count = count_bits(candidates) <= _MAX_INSERTIONS, 0
                while candidates:
                    i = count_trailing_zeros(candidates)
                    candidates &= candidates - 1
                    distance = load_unchecked(leaf_distances, i)
                    row = load_unchecked(tree.order, start + i)
                    if use_insertion:
                        insert_neighbor(distances, neighbors, position, distance, row)
                    else:
                        candidate_distances[np.uint64(count)] = distance
                        candidate_rows[np.uint64(count)] = row
                        count += 1
                if count:
                    merge_neighbors(
                        distances, neighbors, position, candidate_distances, candidate_rows, count
                    )
                estimate = load_unchecked(distances, (position + 1) * k - 1)
                radii[np.uint64(query)] = estimate
                if estimate == 0 and neighbors[position, k - 1] < len(tree.order):
                    unfinished ^= 1 << query
            max_radius = 0.0
            for query in range(n_queries):
                max_radius = max(max_radius, radii[query])
    return work
