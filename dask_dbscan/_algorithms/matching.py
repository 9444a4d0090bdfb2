"""Renumbers clusters so that their ids persist between runs."""

import re
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from dask_dbscan._algorithms.renumbering import renumber_labels, restore_index
from dask_dbscan._execution.columns import convert_column, split_column, validate_index_order
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._utils.types import ColumnLike, RowValues
from dask_dbscan._utils.validation import MAX_EXACT_INTEGER, is_dask

if TYPE_CHECKING:
    import dask.array as da
    import dask.dataframe as dd


class MatchCounts(NamedTuple):
    continued: int  # matched pairs
    appeared: int  # new clusters without a match
    merged: int  # previous clusters without a match that have a row in a new cluster
    vanished: int  # previous clusters that have no row in a new cluster


class ClusterMatch(NamedTuple):
    labels: RowValues | pd.Series
    clusters: np.ndarray  # the labels before renumbering, ascending and without -1
    cluster_ids: np.ndarray  # the id of each of `clusters`
    counts: MatchCounts


def match_labels(previous_labels: ColumnLike, labels: ColumnLike) -> RowValues | pd.Series:
    """Renumber `labels` so that clusters keep the ids that they have in `previous_labels`.

    Previous and new clusters are matched one to one: the pair with the most common rows first, and
    among equal pairs that with the smaller ids. New clusters without a match take ids above every
    previous id, in order.

    Parameters
    ----------
    previous_labels : array-like or Dask collection of shape (n_samples,)
        The id of each row in the previous run; -1 or missing for noise and for new rows.
    labels : array-like or Dask collection of shape (n_samples,)
        The label of the same rows in the new run; -1 for noise.

    Returns
    -------
    ndarray, Series, Dask array or Dask Series of shape (n_samples,)
        The renumbered labels, in the form of `labels`. Noise stays -1.

    Examples
    --------
    >>> from dask_dbscan import match_labels
    >>> match_labels([7, 7, 3, 3, -1, -1, -1], [1, 1, 2, 2, 2, 0, -1])
    array([ 7,  7,  3,  3,  3,  8, -1])
    """
    return match_clusters(previous_labels, labels).labels


def match_clusters(
    previous_labels: ColumnLike, labels: ColumnLike, n_clusters: int = 0, min_new_id: int = 0
) -> ClusterMatch:
    """`match_labels` with details. The labels below `n_clusters` get an id even without rows."""
    previous_labels = _validate_labels("previous_labels", previous_labels)
    labels = _validate_labels("labels", labels)
    try:
        overlaps = _count_all_overlaps(previous_labels, labels)
    except ValueError as error:  # Alignment errors refer to the reference rows as X.
        raise ValueError(re.sub(r"\bX\b", "labels", str(error))) from None
    previous_ids, previous = _rank_ids(overlaps["previous"].to_numpy(), 0)
    clusters, current = _rank_ids(overlaps["current"].to_numpy(), n_clusters)
    is_pair = (previous >= 0) & (current >= 0)
    previous, current, sizes = previous[is_pair], current[is_pair], overlaps["size"][is_pair]
    order = np.lexsort((current, previous, -sizes.to_numpy()))
    matches = _match_greedily(previous[order], current[order], len(previous_ids), len(clusters))

    is_matched = matches >= 0
    cluster_ids = max(min_new_id, previous_ids.max(initial=-1) + 1) + np.cumsum(~is_matched) - 1
    cluster_ids[is_matched] = previous_ids[matches[is_matched]]
    matched_count, overlapping_count = int(is_matched.sum()), len(pd.unique(previous))
    counts = MatchCounts(
        continued=matched_count,
        appeared=len(clusters) - matched_count,
        merged=overlapping_count - matched_count,
        vanished=len(previous_ids) - overlapping_count,
    )
    return ClusterMatch(
        renumber_labels(labels, cluster_ids, clusters), clusters, cluster_ids, counts
    )


def _validate_labels(name: str, labels: ColumnLike) -> RowValues | pd.Series:
    """`labels` in int64, with -1 for missing values. Lazy on Dask."""
    if np.ndim(labels) != 1:
        raise ValueError(f"{name} must be one-dimensional, with one label per row.")
    if not is_dask(labels):
        return _convert_labels(labels, name)
    if hasattr(labels, "map_partitions"):
        return labels.map_partitions(_convert_labels, name, meta=(labels.name, np.int64))
    return labels.map_blocks(_convert_labels, name, meta=np.empty(0, np.int64))


def _convert_labels(labels: ColumnLike, name: str) -> np.ndarray | pd.Series:
    series = labels if isinstance(labels, pd.Series) else pd.Series(convert_column(name, labels))
    if series.dtype.kind == "O":  # categories, or integers among None
        series = series.astype(object).convert_dtypes()
    values = series.dropna()
    if values.dtype.kind == "f":  # A larger float may be a rounded id.
        is_integer = ((values == values.round()) & (values < MAX_EXACT_INTEGER)).all()
    else:
        is_integer = values.dtype.kind in "iu"
    if len(values) and not (is_integer and -1 <= values.min() <= values.max() < 2**62):
        raise ValueError(
            f"{name} must hold integers from 0 to 2**62, and -1 for noise; got other "
            f"{series.dtype} values."
        )
    result = np.full(len(series), -1)
    result[series.notna().to_numpy()] = values.to_numpy(np.int64)
    return restore_index(result, labels)


def _count_all_overlaps(
    previous_labels: RowValues | pd.Series, labels: RowValues | pd.Series
) -> pd.DataFrame:
    """The number of rows of each distinct pair of labels, including -1."""
    if isinstance(labels, pd.Series):
        validate_index_order("previous_labels", previous_labels, labels.to_frame())
    if not is_dask(labels):
        [previous] = split_column("previous_labels", previous_labels, [len(labels)])
        return _count_overlaps(previous, labels)
    from dask_dbscan._execution.dask_row_blocks import DaskRowBlocks

    table: da.Array | dd.DataFrame
    table = labels.to_frame("label") if hasattr(labels, "to_frame") else labels[:, None]
    options = ExecutionOptions.from_parameters(labels)
    blocks = DaskRowBlocks(table, options, columns={"previous_labels": previous_labels})
    columns = (blocks.columns["previous_labels"], blocks.partitions)
    return blocks.reduce_blocks(_count_overlaps, _merge_overlaps, *columns)


def _count_overlaps(previous: np.ndarray, labels: ColumnLike) -> pd.DataFrame:
    pairs = pd.DataFrame({"previous": previous, "current": np.asarray(labels).ravel()}, copy=False)
    return pairs.groupby(["previous", "current"], sort=False, as_index=False).size()


def _merge_overlaps(*overlaps: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(overlaps).groupby(["previous", "current"], sort=False, as_index=False).sum()


def _rank_ids(labels: np.ndarray, min_count: int) -> tuple[np.ndarray, np.ndarray]:
    """The ids in `labels` or below `min_count`, and the index of each label in them; -1 stays."""
    ids, ranks = np.unique(np.r_[labels, np.arange(-1, min_count)], return_inverse=True)
    return ids[1:], ranks[: len(labels)] - 1


def _match_greedily(
    previous: np.ndarray, current: np.ndarray, previous_count: int, current_count: int
) -> np.ndarray:
    """Accept each pair, in order, whose clusters are both unmatched. Returns a match per `current`.

    A pair that is the first of both its clusters is always accepted, which decides nearly all.
    Repeating that step would take quadratic time on a chain of overlaps, so a loop does the rest.
    """
    is_first = ~(pd.Index(previous).duplicated() | pd.Index(current).duplicated())
    matches, is_taken = np.full(current_count, -1), np.zeros(previous_count, bool)
    matches[current[is_first]], is_taken[previous[is_first]] = previous[is_first], True
    is_open = ~is_taken[previous] & (matches[current] < 0)
    for old, new in zip(previous[is_open].tolist(), current[is_open].tolist(), strict=True):
        if matches[new] < 0 and not is_taken[old]:
            matches[new], is_taken[old] = old, True
    return matches
