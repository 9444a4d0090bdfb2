"""DBSCAN on a Dask array of precomputed distances.

The matrix stays in its chunks. Only vectors with one value per row, the square root of the input,
pass through the client.
"""

from functools import partial

import dask
import numpy as np

from dask_dbscan._algorithms.cluster_sizes import remove_small_clusters
from dask_dbscan._algorithms.result import ClusteringResult, CoreModel
from dask_dbscan._algorithms.weights import quantize_weights, validate_nonzero_weights
from dask_dbscan._execution.dask_row_blocks import DaskRowBlocks
from dask_dbscan._execution.graphs import delay_value, from_numpy_blocks, map_delayed
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._spatial import precomputed
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._spatial.index import NO_ROW
from dask_dbscan._tiling.planning import get_chunk_starts
from dask_dbscan._utils.types import Rows, SparseRows
from dask_dbscan._utils.validation import validate_weights


def fit_tiled(
    blocks: DaskRowBlocks,
    geometry: Geometry,
    options: ExecutionOptions,
    *,
    eps: float,
    min_samples: int,
    min_cluster_size: int | None = None,
) -> ClusteringResult:
    *first_rows, row_count = get_chunk_starts(blocks.lengths).tolist()
    precomputed.validate_distances(np.empty((0, blocks.n_features)), row_count)
    weights = validate_weights(blocks.gather_column("sample_weight"), row_count)
    if weights is not None:
        validate_nonzero_weights(bool(weights.any()))
        weights = quantize_weights(weights, min_samples)
    build_graph = partial(_build_graph, radius=eps, row_count=row_count)
    graphs = dask.persist(*map_delayed("build-graph", build_graph, blocks.blocks, first_rows))
    totals = blocks.map_blocks(partial(precomputed.sum_neighbor_weights, weights=weights), graphs)
    is_core = np.concatenate(totals) >= min_samples
    seeds, previous_seeds = precomputed.initialize_seeds(is_core), np.empty(0)
    while not np.array_equal(seeds, previous_seeds):
        propagate = partial(precomputed.propagate_seeds, is_core=is_core, seeds=seeds)
        previous_seeds = seeds
        seeds = blocks.reduce_blocks(propagate, _get_minimum, graphs, first_rows).copy()
        has_seed = seeds < NO_ROW
        while not np.array_equal(seeds[has_seed], next_seeds := seeds[seeds[has_seed]]):
            seeds[has_seed] = next_seeds  # pointer jumping, which saves passes over the matrix
    labels = precomputed.number_seeds(seeds)
    if min_cluster_size is not None:
        labels = remove_small_clusters(labels, min_cluster_size, weights)[0]
        is_core &= labels >= 0
    core_indices = np.flatnonzero(is_core)
    masks = np.split(is_core, first_rows[1:])
    return ClusteringResult(
        labels=blocks.to_input_collection(labels),
        n_clusters=int(labels.max()) + 1,
        core_indices=from_numpy_blocks([core_indices]),
        model=CoreModel(geometry, eps, None, labels[core_indices], columns=core_indices),
        core_rows=blocks.select_rows(
            list(map(delay_value, masks)), [int(mask.sum()) for mask in masks]
        ),
    )


def _build_graph(distances: Rows, first_row: int, radius: float, row_count: int) -> SparseRows:
    precomputed.validate_distances(distances, row_count)
    return precomputed.build_radius_graph(distances, radius, first_row)


def _get_minimum(*seeds: np.ndarray) -> np.ndarray:
    return np.minimum.reduce(seeds)
