"""Splits a column, one value per row, by position into the blocks of `X`."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeIs

import numpy as np

from dask_dbscan._execution.fingerprints import compute_digest
from dask_dbscan._utils.types import ColumnLike, DaskCollection, TableLike
from dask_dbscan._utils.validation import is_dask, is_pandas_frame

if TYPE_CHECKING:
    import pandas as pd


def is_pandas_series(values: object) -> TypeIs[pd.Series]:
    return "pandas" in sys.modules and isinstance(values, sys.modules["pandas"].Series)


def convert_column(name: str, values: ColumnLike) -> np.ndarray:
    if is_dask(values):
        validate_defined_order(name, values)
        values = values.compute()
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values, which count as NaN. Fill them in first.")
    return np.asarray(values)


def split_column(name: str, values: ColumnLike, lengths: Sequence[int]) -> list[np.ndarray]:
    """Split values of any dtype in memory. A scalar is repeated."""
    column = convert_column(name, values)
    if column.ndim == 0:
        column = np.broadcast_to(column, sum(lengths))
    validate_column_shape(name, column.shape, sum(lengths))
    return np.split(column, np.cumsum(lengths)[:-1])


def validate_defined_order(name: str, values: DaskCollection) -> None:
    """Reject a Dask Series whose order depends on the timing of a shuffle."""
    import dask

    from dask_dbscan._execution.dask_adapter import inspect_plan, is_dask_series, to_delayed_blocks

    if not (is_dask_series(values) and inspect_plan(values).has_unordered_shuffle):
        return
    digests = values.map_partitions(_hash_partition, meta=(values.name, np.uint64))
    forward, backward = (
        np.concatenate(dask.compute(*to_delayed_blocks(digests, reverse_shuffles=reverse)))
        for reverse in (False, True)
    )
    if not np.array_equal(forward, backward):
        raise ValueError(
            f"{name} comes from a shuffle, so its order need not be that of X. Select both from "
            "the same DataFrame, or call persist() on that DataFrame first."
        )


def _hash_partition(partition: pd.Series) -> pd.Series:
    import pandas as pd

    hashes = pd.util.hash_pandas_object(partition, index=False).to_numpy()
    return pd.Series(np.frombuffer(compute_digest(hashes), np.uint64), name=partition.name)


def validate_index_order(name: str, values: ColumnLike | None, X: TableLike) -> None:
    """Reject a Series that would match a pandas `X` differently by index and by position."""
    if not is_pandas_frame(X):
        return
    if is_dask(values) and hasattr(values, "index"):
        index = values.index.compute()
    elif is_pandas_series(values):
        index = values.index
    else:
        return
    if len(index) == len(X) and not index.equals(X.index) and index.isin(X.index).all():
        raise ValueError(
            f"{name} has the index labels of X in another order. Pass {name}.reindex(X.index) to "
            f"match rows by label, or {name}.to_numpy() to match them by position."
        )


def validate_column_shape(name: str, shape: tuple[int, ...], n_rows: int) -> None:
    if shape != (n_rows,):
        raise ValueError(
            f"{name} has shape {shape}, but X has {n_rows} rows. Pass one value per row."
        )
