"""The k-distance curve: exact distances from a sample of the rows to all rows."""

from typing import NamedTuple

import numpy as np

from dask_dbscan._algorithms.keys.encoding import RowKeys, encode_keys
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._report.dataset import Block, Dataset, Reduction
from dask_dbscan._report.sampling import DataSummary
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._spatial.index import QuerySpec
from dask_dbscan._spatial.rows import append_columns
from dask_dbscan._spatial.selection import build_index
from dask_dbscan._utils.types import ColumnLike, Duration, TableLike

_QUERY_COUNT = 1000


class Neighborhood(NamedTuple):
    geometry: Geometry
    key_columns: dict[str, ColumnLike]  # for a `Dataset`, in the order of the geometry's keys


def encode_neighborhood(
    X: TableLike, geometry: Geometry, keys: RowKeys, time_eps: Duration | None
) -> Neighborhood:
    encoding, columns = encode_keys(X, keys, time_eps, geometry, ExecutionOptions.from_parameters())
    named: dict[str, ColumnLike] = {}
    for name, values in columns:
        named[f"the residual of {name}" if name in named else name] = values
    return Neighborhood(encoding.apply_to(geometry), named)


def make_k_distance_reduction(
    dataset: Dataset, geometry: Geometry, summary: DataSummary, k: int
) -> Reduction[np.ndarray]:
    """Reduce to the distances from each sampled row to itself and its `k` nearest neighbors.

    Distances within the sample alone would be too large to compare with `eps`.
    """
    if k >= summary.row_count:
        raise ValueError(f"k must be less than the number of rows, {summary.row_count}; got {k}.")
    geometry = geometry.bind_columns(dataset.names)
    queries = geometry.embed(np.ascontiguousarray(summary.sample[:_QUERY_COUNT]), first_row=None)

    def find_distances(block: Block) -> np.ndarray:
        if not len(block.rows):
            return np.empty((len(queries), 0))
        keys, count = list(block.columns.values()), min(k + 1, len(block.rows))
        points = geometry.embed(append_columns(block.rows, keys) if keys else block.rows)
        index = build_index(points, geometry, QuerySpec(n_neighbors=count))
        return geometry.restore(index.find_nearest(count, queries).distances)

    return Reduction(find_distances, lambda *parts: np.sort(np.hstack(parts))[:, : k + 1].copy())
