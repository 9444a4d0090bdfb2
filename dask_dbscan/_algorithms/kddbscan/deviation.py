"""The definitions of kDDBSCAN, on lists of nearest neighbors.

`neighbors` holds positions, padded with -1. Only the leading rows need distances; any further rows
are ghosts, the neighbors that a tile has in other tiles.
"""

from typing import NamedTuple

import numpy as np

from dask_dbscan._kernels.jit import jit_inline, jit_no_refcount
from dask_dbscan._kernels.simd import load_unchecked
from dask_dbscan._kernels.union_find import flatten, union
from dask_dbscan._utils.threads import SERIAL, Threads

FAR, MEAN, DEVIATION = range(3)


class Neighborhoods(NamedTuple):
    members: np.ndarray  # (rows, k): which neighbors are in the row's neighborhood
    profile: np.ndarray  # (rows, 3): FAR, MEAN, DEVIATION; the last is NaN with no member
    is_duplicate_cluster: np.ndarray  # rows with over k times the duplicates of any neighbor


def measure_neighborhoods(
    distances: np.ndarray,
    neighbors: np.ndarray,
    duplicate_counts: np.ndarray,
    min_shared: int,
    threads: Threads = SERIAL,
) -> Neighborhoods:
    n = len(distances)
    result = Neighborhoods(np.empty(distances.shape, bool), np.empty((n, 3)), np.empty(n, bool))
    threads.map_ranges(
        n,
        lambda a, b: _measure_rows(
            distances, neighbors, duplicate_counts, min_shared, result, a, b
        ),
    )
    return result


def link_cores(
    distances: np.ndarray,
    neighbors: np.ndarray,
    members: np.ndarray,
    profile: np.ndarray,
    alpha: float,
    threads: Threads = SERIAL,
) -> tuple[np.ndarray, np.ndarray]:
    """The union-find root of each leading row, and the mask of its linked neighbors."""
    n = len(distances)
    parent, link_masks = np.arange(n), np.empty_like(members)
    lists = (distances, neighbors, members, profile)
    threads.map_ranges(n, lambda a, b: _link_rows(*lists, float(alpha), parent, link_masks, a, b))
    flatten(parent, 0, n)
    return parent, link_masks


def find_clustered_cores(roots: np.ndarray, is_duplicate_cluster: np.ndarray) -> np.ndarray:
    """The mask of the cores that are linked to another, or are a cluster of duplicates."""
    return (np.bincount(roots, minlength=len(roots))[roots] > 1) | is_duplicate_cluster


def attach_borders(neighbors: np.ndarray, members: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Give each row with label -1 the label of the nearest clustered core in its neighborhood."""
    result = labels[: len(members)].copy()
    unlabeled = np.flatnonzero(result < 0)
    candidates = np.where(members[unlabeled], labels[neighbors[unlabeled]], -1)
    result[unlabeled] = candidates[np.arange(len(unlabeled)), (candidates >= 0).argmax(axis=1)]
    return result


@jit_inline
def _is_listed(neighbors: np.ndarray, row: int, neighbor: int) -> bool:
    k, is_listed = neighbors.shape[1], False
    for slot in range(k):
        is_listed |= load_unchecked(neighbors, row * k + slot) == neighbor
    return is_listed


@jit_inline
def _is_mutual(neighbors: np.ndarray, x: int, y: int, min_shared: int) -> bool:
    if not _is_listed(neighbors, y, x):
        return False
    k, shared_count = neighbors.shape[1], 0
    for slot in range(k):
        other = load_unchecked(neighbors, x * k + slot)
        shared_count += other >= 0 and _is_listed(neighbors, y, other)
        if shared_count == min_shared:
            return True
    return False


@jit_no_refcount
def _measure_rows(
    distances: np.ndarray,
    neighbors: np.ndarray,
    duplicate_counts: np.ndarray,
    min_shared: int,
    result: Neighborhoods,
    start: int,
    stop: int,
) -> None:
    k = distances.shape[1]
    for x in range(start, stop):
        size, far, nearer_sum, max_duplicates = 0, 0.0, 0.0, 0
        for slot in range(k):
            y = neighbors[x, slot]
            is_member = y >= 0 and (min_shared == 0 or _is_mutual(neighbors, x, y, min_shared))
            result.members[x, slot] = is_member
            if is_member:  # The list is sorted, so the last member is the farthest.
                size, nearer_sum, far = size + 1, nearer_sum + far, distances[x, slot]
            if y >= 0 and duplicate_counts[x] > k:
                max_duplicates = max(max_duplicates, duplicate_counts[y])
        result.is_duplicate_cluster[x] = duplicate_counts[x] > k * max(1, max_duplicates)
        deviation = far / (nearer_sum / (size - 1)) if size else np.nan
        if result.is_duplicate_cluster[x] or size == 1 or (size and far == 0):
            deviation = 1.0
        result.profile[x, FAR], result.profile[x, MEAN] = far, (nearer_sum + far) / size
        result.profile[x, DEVIATION] = deviation


@jit_inline
def _exceeds_ratio(a: float, b: float, alpha: float) -> bool:
    return max(a, b) / min(a, b) > alpha  # False for 0 / 0, which is NaN.


@jit_no_refcount
def _link_rows(
    distances: np.ndarray,
    neighbors: np.ndarray,
    members: np.ndarray,
    profile: np.ndarray,
    alpha: float,
    parent: np.ndarray,
    link_masks: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for p in range(start, stop):
        far_p, mean_p = profile[p, FAR], profile[p, MEAN]
        for slot in range(distances.shape[1]):
            q, distance = neighbors[p, slot], distances[p, slot]
            is_linked = (
                members[p, slot]
                and profile[p, DEVIATION] <= alpha
                and profile[q, DEVIATION] <= alpha
            )
            if is_linked and alpha < np.inf:
                far_q, mean_q = profile[q, FAR], profile[q, MEAN]
                is_linked = not (
                    _exceeds_ratio(far_p, far_q, alpha)
                    | _exceeds_ratio(mean_p, mean_q, alpha)
                    | (far_p / mean_q > alpha)
                    | (far_q / mean_p > alpha)
                    | _exceeds_ratio(distance, far_p, alpha)
                    | _exceeds_ratio(distance, far_q, alpha)
                )
            link_masks[p, slot] = is_linked
            if is_linked and q < len(parent) and parent[p] != parent[q]:
                union(parent, p, q)
