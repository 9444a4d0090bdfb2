"""Hashing of rows, and detection of duplicate rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dask_dbscan._kernels.jit import jit_inline, jit_no_refcount
from dask_dbscan._utils.types import Rows


class UniqueRows(NamedTuple):
    first_indices: np.ndarray  # the first occurrence of each unique row, ascending
    inverse_indices: np.ndarray  # per row, the index of its unique row

    @classmethod
    def from_ids(cls, ids: ArrayLike) -> UniqueRows:
        """From an id per row, with ids numbered in order of first occurrence."""
        ids = np.asarray(ids, np.int64)
        return cls(np.unique(ids, return_index=True)[1], ids)


def hash_rows(rows: Rows) -> np.ndarray:
    """A non-negative integer per row, equal for equal rows."""
    hashes = np.empty(rows.shape[0], np.int64)
    if isinstance(rows, np.ndarray):
        _hash_dense_rows(rows, hashes)
    else:
        _hash_sparse_rows(rows.indptr, rows.indices, rows.data, hashes)
    return hashes


def find_unique_rows(rows: Rows) -> UniqueRows:
    n_rows = rows.shape[0]
    if not isinstance(rows, np.ndarray):
        matrix = rows.copy()
        matrix.eliminate_zeros()
        ids: dict[bytes, int] = {}
        axes, values = (np.split(a, matrix.indptr[1:-1]) for a in (matrix.indices, matrix.data))
        keys = (a.tobytes() + b.tobytes() for a, b in zip(axes, values, strict=True))
        return UniqueRows.from_ids([ids.setdefault(key, len(ids)) for key in keys])
    first_indices, inverse_indices = np.empty(n_rows, np.int64), np.empty(n_rows, np.int64)
    slots = np.full(2 << n_rows.bit_length(), -1, np.int32 if n_rows < 2**31 else np.int64)
    n_unique = _insert_rows(rows, hash_rows(rows), slots, first_indices, inverse_indices)
    return UniqueRows(first_indices[:n_unique], inverse_indices)


@jit_inline
def _update_hash(state: np.uint64, value: float) -> np.uint64:
    state ^= np.float64(np.float64(value) + 0.0).view(np.uint64)  # -0.0 becomes 0.0.
    state = (state ^ (state >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return (state ^ (state >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)


@jit_inline
def _finish_hash(state: np.uint64) -> np.uint64:
    return (state ^ (state >> np.uint64(32))) >> np.uint64(1)


@jit_no_refcount
def _hash_dense_rows(rows: np.ndarray, hashes: np.ndarray) -> None:
    for row in range(len(rows)):
        state = np.uint64(0)
        for value in rows[row]:
            state = _update_hash(state, value)
        hashes[row] = _finish_hash(state)


@jit_no_refcount
def _hash_sparse_rows(
    offsets: np.ndarray, axes: np.ndarray, values: np.ndarray, hashes: np.ndarray
) -> None:
    for row in range(len(hashes)):
        state = np.uint64(0)
        for entry in range(offsets[row], offsets[row + 1]):
            if values[entry]:
                state = _update_hash(_update_hash(state, axes[entry]), values[entry])
        hashes[row] = _finish_hash(state)


@jit_no_refcount
def _insert_rows(
    rows: np.ndarray,
    hashes: np.ndarray,
    slots: np.ndarray,
    first_indices: np.ndarray,
    inverse_indices: np.ndarray,
) -> int:
    """Insert the rows into a hash table with linear probing. Returns the number of unique rows."""
    n_unique, slot_mask = 0, len(slots) - 1
    for row in range(len(rows)):
        slot = hashes[row] & slot_mask
        while slots[slot] >= 0:
            other = slots[slot]
            is_equal = hashes[other] == hashes[row]
            for axis in range(rows.shape[1] if is_equal else 0):
                a, b = rows[row, axis], rows[other, axis]
                is_equal &= a == b or (np.isnan(a) and np.isnan(b))
            if is_equal:
                inverse_indices[row] = inverse_indices[other]
                break
            slot = (slot + 1) & slot_mask
        else:
            slots[slot], first_indices[n_unique], inverse_indices[row] = row, row, n_unique
            n_unique += 1
    return n_unique
