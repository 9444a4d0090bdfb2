"""Replaces labels with cluster ids, in memory or lazily on Dask."""

import sys
from typing import TYPE_CHECKING

import numpy as np

from dask_dbscan._utils.types import ColumnLike, RowValues
from dask_dbscan._utils.validation import is_dask

if TYPE_CHECKING:
    import pandas as pd

type _Values = np.ndarray | pd.Series


def renumber_labels(
    labels: RowValues, cluster_ids: np.ndarray | None, clusters: np.ndarray | None = None
) -> RowValues:
    """Replace each of the ascending `clusters`, by default 0, 1, ..., with its id, if any."""
    if cluster_ids is None:
        return labels
    is_range = clusters is None or not len(clusters) or clusters[-1] == len(clusters) - 1
    mapping = (None if is_range else clusters, cluster_ids)
    if not is_dask(labels):
        return _look_up_ids(labels, mapping)
    from dask_dbscan._execution.dask_adapter import is_dask_series, to_delayed_blocks
    from dask_dbscan._execution.graphs import concatenate_delayed, map_delayed, share_arguments

    shared_mapping = share_arguments(mapping)
    if is_dask_series(labels):
        return labels.map_partitions(_look_up_ids, shared_mapping, meta=(labels.name, np.int64))
    blocks = to_delayed_blocks(labels)
    results = map_delayed("renumber", _look_up_ids, blocks, [shared_mapping] * len(blocks))
    return concatenate_delayed(results, labels.chunks[0], np.int64)


def _look_up_ids(labels: _Values, mapping: tuple[np.ndarray | None, np.ndarray]) -> _Values:
    (clusters, cluster_ids), values = mapping, np.asarray(labels)
    result, is_clustered = np.full(len(values), -1), values >= 0
    indices = values[is_clustered]
    indices = indices if clusters is None else clusters.searchsorted(indices)
    result[is_clustered] = cluster_ids[indices]
    return restore_index(result, labels)


def restore_index(values: np.ndarray, source: ColumnLike) -> _Values:
    """`values` with the index and the name of `source`, if that is a pandas Series."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(source, pandas.Series):
        return values
    return pandas.Series(values, source.index, name=source.name, copy=False)
