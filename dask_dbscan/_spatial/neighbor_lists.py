"""Lists of the k nearest neighbors, sorted by distance and then by row index."""

import numpy as np

from dask_dbscan._kernels.jit import jit_inline
from dask_dbscan._kernels.simd import (
    LANES,
    count_bits,
    count_trailing_zeros,
    load_unchecked,
    load_vector,
    mask_less_equal,
    splat,
    store_vector,
)

MAX_CANDIDATES = 64  # per merge, including padding; a candidate buffer is twice as long


@jit_inline
def insert_neighbor(
    distances: np.ndarray, neighbors: np.ndarray, query: int, distance: float, row: int
) -> None:
    k = distances.shape[1]
    line, slot = np.uint64(query), k
    while slot:
        offset = query * k + slot - 1
        previous = load_unchecked(distances, offset)
        if previous <= distance and (
            previous < distance or load_unchecked(neighbors, offset) < row
        ):
            break
        if slot < k:
            distances[line, np.uint64(slot)] = previous
            neighbors[line, np.uint64(slot)] = load_unchecked(neighbors, offset)
        slot -= 1
    if slot < k:
        distances[line, np.uint64(slot)], neighbors[line, np.uint64(slot)] = distance, row


@jit_inline
def _sort_candidates(distances: np.ndarray, rows: np.ndarray, count: int) -> None:
    """Rank-sort into the second half of the buffers, without unpredictable branches."""
    store_vector(distances, count, splat(np.inf))
    for i in range(count):
        distance, row = load_unchecked(distances, i), load_unchecked(rows, i)
        less_equal = greater_equal = offset = 0
        while offset < count:
            others = load_vector(distances, offset)
            less_equal |= mask_less_equal(others, distance) << offset
            greater_equal |= mask_less_equal(splat(distance), others) << offset
            offset += LANES
        index = MAX_CANDIDATES + count_bits(less_equal & ~greater_equal)
        ties = less_equal & greater_equal & ((1 << count) - 1) ^ (1 << i)
        while ties:
            index += load_unchecked(rows, count_trailing_zeros(ties)) < row
            ties &= ties - 1
        distances[np.uint64(index)], rows[np.uint64(index)] = distance, row


@jit_inline
def merge_neighbors(
    distances: np.ndarray,
    neighbors: np.ndarray,
    query: int,
    candidate_distances: np.ndarray,
    candidate_rows: np.ndarray,
    count: int,
) -> None:
    """Merge `count` candidates into a list. For many, this is faster than inserting each."""
    _sort_candidates(candidate_distances, candidate_rows, count)
    k, line = distances.shape[1], np.uint64(query)
    n_old, n_new = k, min(count, k)  # entries still to be merged, from the farthest down
    while n_new:
        old, new = query * k + max(n_old - 1, 0), MAX_CANDIDATES + n_new - 1
        old_distance, old_row = load_unchecked(distances, old), load_unchecked(neighbors, old)
        distance, row = (
            load_unchecked(candidate_distances, new),
            load_unchecked(candidate_rows, new),
        )
        is_old_last = (n_old > 0) & (
            (old_distance > distance) | ((old_distance == distance) & (old_row > row))
        )
        slot = n_old + n_new - 1
        if slot < k:
            distances[line, np.uint64(slot)] = old_distance if is_old_last else distance
            neighbors[line, np.uint64(slot)] = old_row if is_old_last else row
        n_old -= np.int64(is_old_last)
        n_new -= 1 - np.int64(is_old_last)
