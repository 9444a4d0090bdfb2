"""Validates, aligns and counts cluster labels."""

from typing import TypeGuard

import numpy as np
import pandas as pd

from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._utils.types import ColumnLike, TableLike
from dask_dbscan._utils.validation import is_dask

NOISE = -1


def validate_labels(labels: ColumnLike) -> np.ndarray:
    values = np.asarray(labels)
    if values.ndim != 1:
        raise ValueError(f"labels must have one dimension; got shape {values.shape}.")
    is_integer = values.dtype.kind in "iu" or (
        values.dtype.kind == "f" and (values == values.round()).all()
    )
    is_valid = not len(values) or (is_integer and NOISE <= values.min() <= values.max() < 2**63)
    if not is_valid or np.ma.is_masked(labels):
        raise ValueError(
            "labels must be whole numbers, from 0 for clusters and -1 for noise. "
            "Drop rows without a label, and encode named classes as integers."
        )
    return values.astype(np.int64, copy=False)


def align_labels(X: TableLike, labels: ColumnLike) -> dict[str, ColumnLike]:
    """The columns for `RowBlocks`: the labels, and on Dask any indexes that have to be compared."""
    if labels is None or np.isscalar(labels):
        raise ValueError(f"labels is {labels!r}. Pass a fitted estimator's labels_.")
    if not is_dask(X):
        return {"labels": labels.compute() if is_dask(labels) else labels}
    if not (_has_index(X) and _has_index(labels)):
        return {"labels": labels}
    from dask_dbscan._execution.dask_adapter.query_plans import are_co_aligned

    if hasattr(labels, "expr") and are_co_aligned(X, labels):
        return {"labels": labels}
    return {"labels": labels, "X.index": X.index.to_series(), "index": labels.index.to_series()}


def _has_index(value: object) -> TypeGuard[pd.DataFrame]:
    """Whether it is a pandas or Dask DataFrame or Series."""
    return hasattr(value, "to_csv")


def validate_indexes(row_index: np.ndarray, label_index: np.ndarray, row_count: int) -> None:
    """Another index is matched by position only if it is the default, which restarts at 0."""
    rows, labels = pd.Index(row_index), pd.Index(label_index)
    is_default = labels.dtype.kind in "iu" and ((np.diff(labels) == 1) | (labels[1:] == 0)).all()
    is_reordered = rows.dtype.kind in "iu" and rows.is_unique and not rows.is_monotonic_increasing
    if not rows.equals(labels) and (not is_default or (is_reordered and rows.max() < row_count)):
        raise ValueError(
            "labels and X have different indexes. Select both from the same DataFrame, or pass "
            "labels.values to match them by position."
        )


def count_keys(keys: np.ndarray) -> pd.Series:
    distinct, counts = np.unique(keys, return_counts=True)
    return pd.Series(counts, index=distinct)


def merge_counts(*counts: pd.Series) -> pd.Series:
    return pd.concat(counts).groupby(level=0).sum()


def count_labels(labels: ColumnLike) -> pd.Series:
    """The number of rows with each label, noise included."""
    if not is_dask(labels):
        return count_keys(validate_labels(labels))
    from dask_dbscan._execution.dask_adapter import to_delayed_blocks
    from dask_dbscan._execution.graphs import reduce_delayed

    options = ExecutionOptions.from_parameters()
    return reduce_delayed(count_labels, merge_counts, to_delayed_blocks(labels), options=options)


def rank_clusters(label_counts: pd.Series) -> pd.Series:
    """The cluster sizes in descending order, with ties by label."""
    return label_counts.drop(NOISE, errors="ignore").sort_values(ascending=False, kind="stable")
