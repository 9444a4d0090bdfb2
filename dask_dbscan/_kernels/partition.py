"""A k-d partition of space into parts with equal row counts, planned on a sample.

It assigns rows to the threads that build a tree and to the tiles of a Dask job. A split compares a
coordinate and then a tie-breaker, so identical rows can be distributed evenly too.
"""

import math
from typing import NamedTuple

import numpy as np

from dask_dbscan._kernels.jit import jit_no_refcount
from dask_dbscan._kernels.simd import load_unchecked


class Partition(NamedTuple):
    """A complete binary tree of splits. Node 1 is the root; node i has children 2i and 2i + 1."""

    axis: np.ndarray
    value: np.ndarray  # infinite if the node passes all rows to its left child
    tie: np.ndarray
    part: np.ndarray  # per node of the last level


def plan_partition(
    sample: np.ndarray, ties: np.ndarray, n_parts: int, scales: np.ndarray | None = None
) -> Partition:
    """Split `sample` into `n_parts` equal parts, each time on the axis of the largest spread.

    `scales` multiply the spreads. An infinite scale marks an axis of integer group codes: it is
    split between two groups wherever that keeps the balance, and never within a group.
    """
    scales = np.ones(sample.shape[1]) if scales is None else scales
    group_axes, scales = np.flatnonzero(np.isinf(scales)), np.where(np.isinf(scales), 0, scales)
    tolerance = max(2, len(sample) // n_parts // 16)
    n_slots = 1 << (n_parts - 1).bit_length()
    axes, split_ties, parts = np.zeros((3, n_slots), np.int64)
    plan = Partition(axes, np.full(n_slots, np.inf), split_ties, parts)
    pending = [(1, np.arange(len(sample)), 0, n_parts)]
    while pending:
        node, members, first_part, part_count = pending.pop()
        if node >= n_slots:
            plan.part[node - n_slots] = first_part
            continue
        left_count = (part_count + 1) // 2
        middle = len(members) * left_count // part_count
        codes = sample[members[:, None], group_axes].ravel()
        if (code := _find_group_boundary(codes, middle, tolerance)) is not None:
            plan.axis[node], plan.value[node] = group_axes[0], code - 0.5
            members, middle = members[np.argsort(codes)], int((codes < code).sum())
        elif middle < len(members):
            subsample = sample[members[:: len(members) // 512 + 1]]
            plan.axis[node] = axis = _find_widest_axis(subsample, scales)
            members = members[np.lexsort((ties[members], sample[members, axis]))]
            plan.value[node], plan.tie[node] = sample[members[middle], axis], ties[members[middle]]
        pending.append((2 * node, members[:middle], first_part, left_count))
        if right_count := part_count - left_count:
            pending.append((2 * node + 1, members[middle:], first_part + left_count, right_count))
    return plan


def _find_group_boundary(codes: np.ndarray, middle: int, tolerance: int) -> float | None:
    """The first code of the right side, if a group starts within `tolerance` of rank `middle`."""
    if middle >= len(codes):
        return None
    codes = np.sort(codes)
    starts = np.flatnonzero(np.diff(codes)) + 1
    errors = np.abs(starts - middle)
    return codes[starts[errors.argmin()]] if (errors <= tolerance).any() else None


def _find_widest_axis(rows: np.ndarray, scales: np.ndarray) -> int:
    ordered, trimmed_count = np.sort(rows, axis=0) / 2, len(rows) // 10  # Ignore outliers.
    spread = (ordered[-1 - trimmed_count] - ordered[trimmed_count]) * scales
    return int((spread if spread.any() else (ordered[-1] - ordered[0]) * scales).argmax())


def get_part_regions(plan: Partition, n_parts: int, n_axes: int) -> np.ndarray:
    """The (low, high) rows that bound each part; infinite where there is no split."""
    regions = np.array([[[-np.inf] * n_axes, [np.inf] * n_axes]])
    nodes = np.array([1])
    while nodes[0] < len(plan.part):
        left, right = regions.copy(), regions.copy()
        index, axis, value = np.arange(len(nodes)), plan.axis[nodes], plan.value[nodes]
        left[index, 1, axis] = np.minimum(value, regions[index, 1, axis])
        right[index, 0, axis] = value
        is_split = np.isfinite(value)
        regions = np.concatenate([left, right[is_split]])
        nodes = np.concatenate([2 * nodes, 2 * nodes[is_split] + 1])
    # A part that no row can reach keeps an empty box.
    part_regions = np.tile([[np.inf], [-np.inf]], (n_parts, 1, n_axes))
    part_regions[plan.part[nodes - len(plan.part)]] = regions
    return part_regions


@jit_no_refcount
def assign_parts(
    plan: Partition, rows: np.ndarray, ties: np.ndarray, first_row: int, parts: np.ndarray
) -> None:
    """Write the part of each row to `parts`. If `ties` is empty, row numbers break ties."""
    n_slots, n_axes = len(plan.part), rows.shape[1]
    # Descend one level at a time for 256 rows, so that their memory accesses overlap.
    for start in range(0, len(rows), 256):
        nodes = parts[start : start + 256]
        nodes[:] = 1
        while nodes[0] < n_slots:
            for i in range(len(nodes)):
                node = nodes[i]
                value = load_unchecked(rows, (start + i) * n_axes + load_unchecked(plan.axis, node))
                split_value = load_unchecked(plan.value, node)
                is_right = value > split_value
                if value == split_value:
                    tie = ties[start + i] if len(ties) else first_row + start + i
                    is_right = tie >= plan.tie[node]
                nodes[i] = 2 * node + is_right
        for i in range(len(nodes)):
            nodes[i] = load_unchecked(plan.part, nodes[i] - n_slots)


def sort_by_part(
    columns: list[np.ndarray], parts: np.ndarray, n_parts: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Stably sort the rows of `columns` by `parts`. Also returns the offsets of the parts."""
    offsets = np.zeros(n_parts + 1, np.int64)
    is_sorted = count_parts(parts, offsets[1:])
    np.cumsum(offsets, out=offsets)
    if is_sorted:
        return columns, offsets
    targets = [np.empty(column.shape, column.dtype) for column in columns]
    for pair in zip(columns, targets, strict=True):
        word = f"u{math.gcd(8, pair[0][:1].nbytes)}"  # Any dtype is copied as unsigned words.
        source, target = (np.ascontiguousarray(a).reshape(len(parts), -1).view(word) for a in pair)
        _scatter_words(source, target, parts, offsets.copy())
    return targets, offsets


@jit_no_refcount
def count_parts(parts: np.ndarray, counts: np.ndarray) -> bool:
    """Add the row count of each part to `counts`. Returns whether `parts` is sorted."""
    is_sorted, previous = True, 0
    for part in parts:
        counts[np.uint32(part)] += 1
        is_sorted &= previous <= part
        previous = part
    return is_sorted


@jit_no_refcount
def _scatter_words(
    source: np.ndarray, target: np.ndarray, parts: np.ndarray, offsets: np.ndarray
) -> None:
    for row in range(len(parts)):
        part = np.uint32(parts[row])
        index = np.uint64(offsets[part])
        offsets[part] += 1
        if source.shape[1] <= 2:  # The most common widths skip the prologue of a vector loop.
            target[index, 0], target[index, -1] = source[row, 0], source[row, -1]
        else:
            for word in range(source.shape[1]):
                target[index, word] = source[row, word]
