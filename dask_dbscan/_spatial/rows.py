"""Copies of dense or sparse rows, on threads."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse

from dask_dbscan._utils.threads import SERIAL, Threads
from dask_dbscan._utils.types import Rows

_BLOCK_VALUES = 1 << 15  # fits in the CPU cache


def take_rows(rows: Rows, indices: np.ndarray, threads: Threads = SERIAL) -> Rows:
    if not isinstance(rows, np.ndarray):
        return rows[indices]
    result = np.empty((len(indices), rows.shape[1]), rows.dtype)
    threads.map_ranges(len(indices), lambda a, b: rows.take(indices[a:b], 0, result[a:b], "clip"))
    return result


def append_columns(
    rows: Rows, columns: Sequence[np.ndarray] | np.ndarray, threads: Threads = SERIAL
) -> Rows:
    """`rows` followed by `columns`, in float64."""
    if not isinstance(rows, np.ndarray):
        appended = scipy.sparse.csr_array(np.column_stack(list(columns)), dtype=np.float64)
        return scipy.sparse.hstack([rows, appended], format="csr")
    n_rows, n_features = rows.shape
    result, step = np.empty((n_rows, n_features + len(columns))), _BLOCK_VALUES // n_features + 1
    # NumPy copies a few long columns faster than many short rows.
    sources = [*(rows.T if n_features <= 4 else [rows]), *columns]
    targets = [*(result.T[:n_features] if n_features <= 4 else [result[:, :n_features]])]
    targets += list(result.T[n_features:])

    def copy_range(start: int, stop: int) -> None:
        for first in range(start, stop, step):
            block = slice(first, min(first + step, stop))
            for source, target in zip(sources, targets, strict=True):
                target[block] = source[block]

    threads.map_ranges(n_rows, copy_range)
    return result
