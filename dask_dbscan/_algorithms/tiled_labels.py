"""The last steps of a clustering on tiles: applies `min_cluster_size`, and restores row order."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dask_dbscan._algorithms.weights import quantize_weights
from dask_dbscan._tiling.dataset import TiledDataset
from dask_dbscan._tiling.merging import ClusterWeights, Numbering, renumber_clusters, weigh_clusters
from dask_dbscan._tiling.results import InverseShuffle, PartitionedResults, RowResults
from dask_dbscan._tiling.tables import Table, TableRef, get_columns, replace_columns, write_table


class TileLabels[Results: Table](NamedTuple):
    """The first column of `results` is the label. Its boolean columns mark kinds of core rows."""

    row: np.ndarray  # the index in the input, ascending
    results: Results
    weight: np.ndarray | None = None


class _WeighedTile[Results: Table](NamedTuple):
    labels: TableRef[TileLabels[Results]]
    weights: TableRef[ClusterWeights]


def collect_labels[Values: Table, Results: Table](
    dataset: TiledDataset[Values],
    make_task: Callable[[int], partial[TileLabels[Results]]],
    cluster_count: int,
    min_cluster_size: int | None,
) -> tuple[RowResults[Results], int]:
    """Run the tasks that label each tile. Also returns the number of clusters that remain."""
    inverse_shuffle = dataset.inverse_shuffle
    if min_cluster_size is None:
        results = dataset.map_tiles(
            "label-tiles", lambda tile: partial(_return_labels, make_task(tile), inverse_shuffle)
        )
        return dataset.restore_row_order(results.values()), cluster_count
    weighed = dataset.map_tiles(
        "label-tiles", lambda tile: partial(_weigh_tile, make_task(tile), min_cluster_size)
    )
    weights = {tile: output.weights for tile, output in weighed.items()}
    numberings = renumber_clusters(dataset, weights, cluster_count, min_cluster_size)
    results = dataset.map_tiles(
        "remove-small-clusters",
        lambda tile: partial(
            _relabel_tile, weighed[tile].labels, numberings[tile], inverse_shuffle
        ),
    )
    dataset.store.release_tables(output.labels for output in weighed.values())
    return dataset.restore_row_order(results.values()), numberings[0].cluster_count


def _return_labels[Results: Table](
    label_tile: partial[TileLabels[Results]], inverse_shuffle: InverseShuffle
) -> PartitionedResults[Results]:
    return inverse_shuffle.partition_results(*label_tile()[:2])


def _weigh_tile[Results: Table](
    label_tile: partial[TileLabels[Results]], min_cluster_size: int
) -> _WeighedTile[Results]:
    rows, results, weights = label_tile()
    weights = None if weights is None else quantize_weights(weights, min_cluster_size)
    labels = write_table(TileLabels(rows, results))
    return _WeighedTile(labels, weigh_clusters(get_columns(results)[0], weights))


def _relabel_tile[Results: Table](
    stored: TableRef[TileLabels[Results]], numbering: Numbering, inverse_shuffle: InverseShuffle
) -> PartitionedResults[Results]:
    rows, results, _ = stored.read()
    old_labels, *columns = get_columns(results)
    labels = numbering.get_labels(old_labels)
    is_kept = (labels >= 0) | (old_labels < 0)
    columns = [column & is_kept if column.dtype == bool else column for column in columns]
    return inverse_shuffle.partition_results(
        rows, replace_columns(results, iter([labels, *columns]))
    )
