"""Radius queries: the total weight, or the components, near each query point.

The queries are the leaves of their own tree, or of the same tree, so the points of a leaf share
one traversal. No neighborhood is stored. `radius` is reduced, and empty `weights` mean all ones.
"""

import numpy as np

from dask_dbscan._kernels.jit import jit_inline, jit_no_refcount
from dask_dbscan._kernels.simd import count_bits, count_trailing_zeros, load_unchecked
from dask_dbscan._spatial.distances import (
    get_max_distance,
    mask_near_box,
    mask_near_point,
)
from dask_dbscan._spatial.kdtree.build import (
    LEAF_SIZE,
    Tree,
    get_children,
    get_range,
    push_children,
)
from dask_dbscan._spatial.norms import MinkowskiNorm

# The summary of a node whose points are not in exactly one component.
NO_COMPONENT, MANY_COMPONENTS = -1, -2


@jit_inline
def _sum_masked_weights(mask: int, weights: np.ndarray, start: int) -> float:
    if len(weights) == 0:
        return float(count_bits(mask))
    total = 0.0
    while mask:
        total += load_unchecked(weights, start + count_trailing_zeros(mask))
        mask &= mask - 1
    return total


@jit_no_refcount
def sum_node_weights(tree: Tree, weights: np.ndarray, node_weights: np.ndarray) -> None:
    for node in range(len(tree.nodes)):
        if node < tree.n_leaves:
            start, size = get_range(tree, node)
            node_weights[node] = _sum_masked_weights((1 << size) - 1, weights, start)
        else:
            left, right = get_children(tree, node)
            node_weights[node] = node_weights[left] + node_weights[right]


@jit_no_refcount
def sum_neighbor_weights(
    norm: MinkowskiNorm,
    radius: float,
    tree: Tree,
    weights: np.ndarray,
    node_weights: np.ndarray,
    queries: Tree,
    is_same_tree: bool,
    leaves: np.ndarray,
    weight_threshold: float,
    totals: np.ndarray,
    stack: np.ndarray,
) -> int:
    """Add the weight within `radius` to each query's total, until it reaches `weight_threshold`.

    Returns the number of point-leaf comparisons, as a measure of the work.
    """
    work = 0
    for leaf in leaves:
        first, n_queries = get_range(queries, leaf)
        leaf_diameter, leaf_totals = queries.diameters[leaf], totals[first : first + n_queries]
        undecided = 0
        for query in range(n_queries):
            undecided |= (leaf_totals[query] < weight_threshold) << query
        stack[0], stack[1] = len(tree.nodes) - 1, leaf
        top = 1 + is_same_tree  # The leaf's own points are visited first, and often suffice.
        visited = -1
        while top and undecided:
            top -= 1
            node = load_unchecked(stack, top)
            if node == visited:
                continue
            start, size = get_range(tree, node)
            contains_visited = visited >= 0 and start <= first < start + size
            if is_same_tree:
                visited = leaf
            active, diameter = undecided, load_unchecked(tree.diameters, node)
            is_contained = (
                max(leaf_diameter, diameter) <= 4 * radius
                and not contains_visited
                and get_max_distance(norm, tree.boxes, node, queries.boxes, leaf) <= radius
            )
            if not is_contained:
                # The box of a large leaf is a weak bound, so its points are tested individually.
                if node < tree.n_leaves or queries.sizes[leaf] > load_unchecked(tree.sizes, node):
                    active &= mask_near_box(
                        norm, radius, queries.columns, first, n_queries, tree.boxes, node
                    )
                    work += 2
                if node >= tree.n_leaves:
                    if active:
                        top = push_children(norm, radius, tree, node, queries, leaf, stack, top)
                    continue
                work += count_bits(active)
            while active:
                query = count_trailing_zeros(active)
                active &= active - 1
                total = load_unchecked(leaf_totals, query)
                if is_contained:
                    total += load_unchecked(node_weights, node)
                else:
                    neighbors = mask_near_point(
                        norm, radius, tree.columns, start, size, queries.columns, first + query
                    )
                    total += _sum_masked_weights(neighbors, weights, start)
                leaf_totals[np.uint64(query)] = total
                undecided &= ~((total >= weight_threshold) << query)
    return work


@jit_no_refcount
def summarize_components(
    tree: Tree, components: np.ndarray, node_components: np.ndarray, member_masks: np.ndarray
) -> None:
    """Find the single component of each node, and per leaf the mask of points in a component."""
    for leaf in range(tree.n_leaves):
        start, size = get_range(tree, leaf)
        mask, highest, lowest = 0, NO_COMPONENT, np.uint64(1 << 62)
        for i in range(size):
            component = load_unchecked(components, start + i)
            mask |= (component >= 0) << i
            highest, lowest = max(highest, component), min(lowest, np.uint64(component))
        member_masks[leaf] = mask
        is_single = mask == 0 or highest == np.int64(lowest)
        node_components[leaf] = highest if is_single else MANY_COMPONENTS
    for node in range(tree.n_leaves, len(tree.nodes)):
        left, right = get_children(tree, node)
        a, b = node_components[left], node_components[right]
        if b == NO_COMPONENT or a == b:
            node_components[node] = a
        else:
            node_components[node] = b if a == NO_COMPONENT else MANY_COMPONENTS


@jit_no_refcount
def find_neighbor_components(
    norm: MinkowskiNorm,
    radius: float,
    tree: Tree,
    components: np.ndarray,
    node_components: np.ndarray,
    member_masks: np.ndarray,
    queries: Tree,
    query_masks: np.ndarray,
    leaves: np.ndarray,
    pairs: np.ndarray,
    stack: np.ndarray,
) -> int:
    """Write the (query row, component) pairs within `radius`, for the queries in `query_masks`.

    A pair may repeat. Returns the number of pairs, which may exceed the capacity of `pairs`.
    """
    n_pairs = 0
    last_components, stack = stack[:LEAF_SIZE], stack[LEAF_SIZE:]
    for leaf in leaves:
        if query_masks[leaf] == 0:
            continue
        first, n_queries = get_range(queries, leaf)
        for query in range(n_queries):
            last_components[query] = NO_COMPONENT
        stack[0], top = len(tree.nodes) - 1, 1
        # The last single component visited, and the mask of the queries already paired with it.
        current, paired = NO_COMPONENT, 0
        while top:
            top -= 1
            node = load_unchecked(stack, top)
            component, active = load_unchecked(node_components, node), query_masks[leaf]
            if component == current:
                active &= ~paired
            if component == NO_COMPONENT or active == 0:
                continue
            is_leaf = node < tree.n_leaves
            if is_leaf or queries.sizes[leaf] > load_unchecked(tree.sizes, node):
                active &= mask_near_box(
                    norm, radius, queries.columns, first, n_queries, tree.boxes, node
                )
            if not is_leaf:
                if active:
                    top = push_children(norm, radius, tree, node, queries, leaf, stack, top)
                continue
            if component >= 0 and component != current:
                current, paired = component, 0
            start, size = get_range(tree, node)
            while active:
                query = count_trailing_zeros(active)
                active &= active - 1
                neighbors = load_unchecked(member_masks, node) & mask_near_point(
                    norm, radius, tree.columns, start, size, queries.columns, first + query
                )
                while neighbors:
                    candidate = load_unchecked(components, start + count_trailing_zeros(neighbors))
                    neighbors = 0 if component >= 0 else neighbors & (neighbors - 1)
                    paired |= (candidate == current) << query
                    if candidate != load_unchecked(last_components, query):
                        last_components[np.uint64(query)] = candidate
                        if n_pairs < pairs.shape[1]:
                            pairs[0, n_pairs] = queries.order[first + query]
                            pairs[1, n_pairs] = candidate
                        n_pairs += 1
    return n_pairs
