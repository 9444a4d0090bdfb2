"""Connects the core points of a tree, from the leaves up. `radius` is reduced.

Each inner node links its two children. A node whose cores are all connected has one of them as its
representative, and two nodes with connected representatives need no distance computation. The
work per point therefore falls as the density rises.
"""

from typing import NamedTuple

import numpy as np

from dask_dbscan._kernels.jit import jit_inline, jit_no_refcount
from dask_dbscan._kernels.simd import count_trailing_zeros, load_unchecked
from dask_dbscan._kernels.union_find import find_root, union
from dask_dbscan._spatial.distances import (
    get_min_distance,
    mask_near_box,
    mask_near_point,
)
from dask_dbscan._spatial.kdtree.build import Tree, get_children, get_range
from dask_dbscan._spatial.kdtree.range_queries import MANY_COMPONENTS, NO_COMPONENT
from dask_dbscan._spatial.norms import MinkowskiNorm


class Forest(NamedTuple):
    core_masks: np.ndarray  # per leaf
    parent: np.ndarray  # per position, for union-find; NO_COMPONENT unless it is core
    component_masks: np.ndarray  # per position, the cores connected to it within its leaf
    representatives: np.ndarray  # per node, a position, NO_COMPONENT or MANY_COMPONENTS


@jit_no_refcount
def mask_leaves(tree: Tree, totals: np.ndarray, min_total: float, masks: np.ndarray) -> None:
    """Per leaf, write the mask of the points whose total is at least `min_total`."""
    for leaf in range(tree.n_leaves):
        start, size = get_range(tree, leaf)
        mask = 0
        for i in range(size):
            mask |= (min_total <= load_unchecked(totals, start + i)) << i
        masks[leaf] = mask


@jit_no_refcount
def link_within_leaves(
    norm: MinkowskiNorm, radius: float, tree: Tree, forest: Forest, first: int, last: int
) -> None:
    for leaf in range(first, last):
        start, size = get_range(tree, leaf)
        parent = forest.parent[start : start + size]
        component_masks = forest.component_masks[start : start + size]
        for i in range(size):
            parent[i] = NO_COMPONENT
        unvisited, representative = forest.core_masks[leaf], NO_COMPONENT
        while unvisited:
            seed = count_trailing_zeros(unvisited)
            component = frontier = unvisited if tree.diameters[leaf] <= radius else 1 << seed
            unvisited ^= component
            while frontier and unvisited:
                position = start + count_trailing_zeros(frontier)
                neighbors = unvisited & mask_near_point(
                    norm, radius, tree.columns, start, size, tree.columns, position
                )
                unvisited ^= neighbors
                component |= neighbors
                frontier = frontier & (frontier - 1) | neighbors
            members = component
            while members:
                member = np.uint64(count_trailing_zeros(members))
                parent[member], component_masks[member] = start + seed, component
                members &= members - 1
            representative = start + seed if representative == NO_COMPONENT else MANY_COMPONENTS
        forest.representatives[leaf] = representative


@jit_no_refcount
def _update_representative(tree: Tree, forest: Forest, node: int) -> int:
    """Assign a representative to `node` if its cores have become connected."""
    if node >= tree.n_leaves:
        left, right = get_children(tree, node)
        a = load_unchecked(forest.representatives, left)
        b = load_unchecked(forest.representatives, right)
        if min(a, b) == MANY_COMPONENTS:
            return MANY_COMPONENTS
        if min(a, b) >= 0 and find_root(forest.parent, a) != find_root(forest.parent, b):
            return MANY_COMPONENTS
        representative = max(a, b)
    else:
        start, cores = get_range(tree, node)[0], load_unchecked(forest.core_masks, node)
        representative = find_root(forest.parent, start + count_trailing_zeros(cores))
        while cores:
            position = start + count_trailing_zeros(cores)
            if find_root(forest.parent, position) != representative:
                return MANY_COMPONENTS
            cores &= ~load_unchecked(forest.component_masks, position)
    forest.representatives[node] = representative
    return representative


@jit_inline
def _get_representative(tree: Tree, forest: Forest, node: int) -> int:
    stored = load_unchecked(forest.representatives, node)
    return _update_representative(tree, forest, node) if stored == MANY_COMPONENTS else stored


@jit_no_refcount
def link_node_pairs(
    norm: MinkowskiNorm,
    radius: float,
    tree: Tree,
    forest: Forest,
    pairs: np.ndarray,
    stack: np.ndarray,
) -> None:
    """For each pair of nodes in order, connect the cores of one to the cores of the other."""
    parent = forest.parent
    for pair in range(len(pairs)):
        stack[0], stack[1], top = pairs[pair, 0], pairs[pair, 1], 2
        while top:
            top -= 2
            a, b = load_unchecked(stack, top), load_unchecked(stack, top + 1)
            if get_min_distance(norm, tree.boxes, a, tree.boxes, b) > radius:
                continue
            if load_unchecked(tree.sizes, a) < load_unchecked(tree.sizes, b):
                a, b = b, a
            a_core = _get_representative(tree, forest, a)
            b_core = _get_representative(tree, forest, b)
            if a_core == NO_COMPONENT or b_core == NO_COMPONENT:
                continue
            b_root = find_root(parent, b_core) if b_core >= 0 else MANY_COMPONENTS
            if a_core >= 0 and find_root(parent, a_core) == b_root:
                continue
            if a < tree.n_leaves:
                first, size = get_range(tree, a)
                cores = load_unchecked(forest.core_masks, a)
                cores &= mask_near_box(norm, radius, tree.columns, first, size, tree.boxes, b)
                if not _link_cores_to_node(norm, radius, tree, forest, first, cores, b, b_root):
                    continue
                a, b = b, a
            left, right = get_children(tree, a)
            stack[top], stack[top + 1], stack[top + 2], stack[top + 3] = left, b, right, b
            top += 4


@jit_inline
def _link_cores_to_node(
    norm: MinkowskiNorm,
    radius: float,
    tree: Tree,
    forest: Forest,
    first: int,
    cores: int,
    node: int,
    node_root: int,
) -> bool:
    """Connect masked `cores` of a leaf to `node`. Returns True if its children must be visited."""
    start, size = get_range(tree, node)
    while cores:
        position = first + count_trailing_zeros(cores)
        cores &= cores - 1
        if node_root >= 0 and find_root(forest.parent, position) == node_root:
            cores &= ~load_unchecked(forest.component_masks, position)
            continue
        if node >= tree.n_leaves:
            return True
        neighbors = mask_near_point(norm, radius, tree.columns, start, size, tree.columns, position)
        neighbors &= load_unchecked(forest.core_masks, node)
        while neighbors:
            neighbor = start + count_trailing_zeros(neighbors)
            neighbors &= ~load_unchecked(forest.component_masks, neighbor)
            root = union(forest.parent, position, neighbor)
            if node_root >= 0:
                node_root, neighbors = root, 0
    return False


@jit_no_refcount
def number_components(parent: np.ndarray, order: np.ndarray, first_rows: np.ndarray) -> int:
    """Replace each parent by the index of its set, and record each set's smallest input row."""
    n_components = 0
    for position in range(len(parent)):
        ancestor = parent[position]
        if ancestor == position:
            parent[position], first_rows[n_components] = n_components, order[position]
            n_components += 1
        elif ancestor >= 0:  # A parent precedes its child, so it is already numbered.
            parent[position] = component = load_unchecked(parent, ancestor)
            first_row = min(load_unchecked(first_rows, component), order[position])
            first_rows[np.uint64(component)] = first_row
    return n_components


@jit_no_refcount
def scatter_labels(
    components: np.ndarray, order: np.ndarray, ranks: np.ndarray, labels: np.ndarray
) -> None:
    """Write `ranks[component + 1]` to the input row of each position."""
    for position in range(len(components)):
        labels[np.uint64(order[position])] = load_unchecked(ranks, components[position] + 1)
