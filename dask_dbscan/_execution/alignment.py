"""Aligns columns, one value per row, with the blocks of a Dask `X`."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from dask_dbscan._execution import dask_adapter
from dask_dbscan._execution.columns import (
    convert_column,
    split_column,
    validate_column_shape,
    validate_defined_order,
    validate_index_order,
)
from dask_dbscan._execution.graphs import compute_layer, map_delayed, map_shared
from dask_dbscan._execution.index_order import IndexSums, sum_index_hashes, validate_index_sums
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._utils.types import ColumnLike
from dask_dbscan._utils.validation import is_dask

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd


def join_columns(
    X: da.Array | dd.DataFrame, columns: Mapping[str, ColumnLike]
) -> tuple[da.Array | dd.DataFrame, list[str]]:
    """Join `X` with the Series of its own DataFrame, so that one shuffle orders them all.

    Returns a query with partitions `(rows, *columns)` and their names, or `X` and no names.
    """
    if isinstance(X, da.Array):
        return X, []
    from dask_dbscan._execution.dask_adapter.query_plans import are_co_aligned

    joined = {
        name: values
        for name, values in columns.items()
        if dask_adapter.is_dask_series(values) and are_co_aligned(X, values)
    }
    if not joined:
        return X, []
    join = partial(join_partitions, list(joined))
    query = X.map_partitions(
        join,
        *joined.values(),
        meta=X.dtypes.to_dict(),
        enforce_metadata=False,
        align_dataframes=False,
    )
    return query, list(joined)


def join_partitions(
    names: Sequence[str], rows: pd.DataFrame, *columns: pd.Series | np.ndarray
) -> tuple[pd.DataFrame, *tuple[np.ndarray, ...]]:
    """`rows` and the values of `columns`, which a filter or a sample may have misaligned."""
    for name, column in zip(names, columns, strict=True):
        validate_column_shape(f"In a partition, {name}", column.shape, len(rows))
        validate_index_order(name, column, rows)
    return rows, *map(np.asarray, columns)


def align_column(
    name: str,
    values: ColumnLike,
    lengths: Sequence[int],
    options: ExecutionOptions,
    frame_sums: Sequence[IndexSums] = (),
) -> list[Delayed]:
    """Split `values` by position into blocks of `lengths`.

    With the `frame_sums` of `X`, `values` is a Series, whose index must not be a reordering.
    """
    if not is_dask(values) or isinstance(values, Delayed) or values.ndim == 0:
        if frame_sums:
            validate_index_sums(name, [sum_index_hashes(values)], frame_sums)
        return map_delayed("column", np.asarray, split_column(name, values, lengths))
    if not (dask_adapter.is_dask_series(values) or dask_adapter.is_dask_frame(values)):
        values = da.asarray(values)  # unwraps an xarray
    if values.ndim != 1:
        raise ValueError(f"{name} has {values.ndim} dimensions. Pass one value per row.")
    validate_defined_order(name, values)
    chunks = dask_adapter.to_delayed_blocks(values)
    if isinstance(values, da.Array) and not np.isnan(values.size):
        chunk_lengths = list(values.chunks[0])
    elif frame_sums:
        sums: list[IndexSums] = compute_layer(map_shared(sum_index_hashes, chunks), options)
        validate_index_sums(name, sums, frame_sums)
        chunk_lengths = [part.n_rows for part in sums]
    else:
        chunk_lengths = compute_layer(map_delayed("count-rows", len, chunks), options)
    validate_column_shape(name, (sum(chunk_lengths),), sum(lengths))
    return _rechunk(name, chunks, chunk_lengths, lengths)


def _rechunk(
    name: str, chunks: list[Delayed], chunk_lengths: Sequence[int], lengths: Sequence[int]
) -> list[Delayed]:
    """Unlike `Array.rechunk`, this accepts partitions of any dtype, and lengths of zero."""
    chunk_starts = np.cumsum([0, *chunk_lengths])
    sources, slices = [], []
    for start, stop in pairwise(np.cumsum([0, *lengths]).tolist()):
        first = min(int(chunk_starts.searchsorted(start, "right")), len(chunks)) - 1
        indices = range(first, max(first + 1, int(chunk_starts.searchsorted(stop))))
        offsets = chunk_starts[indices].tolist()
        sources.append([chunks[index] for index in indices])
        slices.append(tuple(slice(max(0, start - offset), stop - offset) for offset in offsets))
    return map_delayed("rechunk-column", partial(_concatenate_slices, name), sources, slices)


def _concatenate_slices(
    name: str, chunks: list[ColumnLike], slices: tuple[slice, ...]
) -> np.ndarray:
    return np.concatenate(
        [convert_column(name, chunk)[rows] for chunk, rows in zip(chunks, slices, strict=True)]
    )
