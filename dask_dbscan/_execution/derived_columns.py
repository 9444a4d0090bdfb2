"""Lazily derives float columns from a Dask column, and appends columns to a Dask `X`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import dask.array as da
import numpy as np
import scipy.sparse

from dask_dbscan._execution import dask_adapter
from dask_dbscan._execution.alignment import join_partitions
from dask_dbscan._execution.dask_row_blocks import DaskRowBlocks
from dask_dbscan._execution.graphs import concatenate_delayed, map_delayed, share_arguments
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._spatial.rows import append_columns
from dask_dbscan._utils.types import ColumnLike, Rows, TableLike

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd

type _Call = tuple[Callable[..., np.ndarray], object]
type _Frame = pd.DataFrame
type _Series = pd.Series


def map_column(
    column: ColumnLike, function: Callable[..., np.ndarray], argument: object
) -> da.Array | dd.Series:
    """`function(values, argument)` per block, in float64. A Series stays aligned with its frame."""
    call = share_arguments((function, argument))
    if dask_adapter.is_dask_series(column):
        series = dask_adapter.convert_index_to_series(column)
        return series.map_partitions(_map_partition, call, meta=(None, np.float64))
    array = da.asarray(column)
    blocks = dask_adapter.to_delayed_blocks(array)
    results = map_delayed("encode-keys", _map_block, blocks, [call] * len(blocks))
    return concatenate_delayed(results, array.chunks[0], np.float64)


def _map_block(values: ColumnLike, call: _Call) -> np.ndarray:
    return call[0](values, call[1])


def _map_partition(values: _Series, call: _Call) -> _Series:
    import pandas as pd

    return pd.Series(_map_block(values, call), values.index, copy=False)


def append_dask_columns(
    X: TableLike,
    columns: Sequence[tuple[str, ColumnLike]],
    options: ExecutionOptions,
    allow_nan: bool,
) -> da.Array | dd.DataFrame:
    """`X` followed by float `columns`, each with the name to report if it does not match `X`."""

    def align_with_rows(name: str, values: ColumnLike) -> DaskRowBlocks:
        return DaskRowBlocks(
            X, options, columns={name: values}, allow_nan=allow_nan, keep_sparse=True
        )

    aligned = [align_with_rows(name, values) for name, values in columns]
    rows = aligned[0]
    if isinstance(rows.X, da.Array):
        values = [blocks.columns[name] for blocks, (name, _) in zip(aligned, columns, strict=True)]
        chunks = map_delayed("append-keys", _append_to_block, rows.blocks, *values)
        meta = np.empty((0, rows.n_features + len(columns)))
        is_sparse = dask_adapter.has_sparse_meta(rows.X)
        return concatenate_delayed(
            chunks, rows.X.chunks[0], scipy.sparse.csr_array(meta) if is_sparse else meta
        )
    series = [
        blocks.convert_to_series(name) for blocks, (name, _) in zip(aligned, columns, strict=True)
    ]
    empty_columns = [np.empty(0)] * len(series)
    append = partial(_append_to_partition, [name for name, _ in columns])
    meta = append(dask_adapter.get_frame_meta(rows.X), *empty_columns)
    return rows.X.map_partitions(
        append, *series, meta=meta, enforce_metadata=False, align_dataframes=False
    )


def _append_to_block(rows: Rows, *columns: np.ndarray) -> Rows:
    return append_columns(rows, columns)


def _append_to_partition(names: list[str], rows: _Frame, *columns: _Series | np.ndarray) -> _Frame:
    _, *arrays = join_partitions(names, rows, *columns)
    return rows.assign(**{f"__key_{index}": array for index, array in enumerate(arrays)})
