"""Gathers a small Dask input in this process, where tiling would only add overhead."""

from functools import partial

import numpy as np
import scipy.sparse

from dask_dbscan._execution.dask_adapter import get_materialized_chunks, has_sparse_meta
from dask_dbscan._execution.dask_row_blocks import BlockReader, Chunk, DaskRowBlocks
from dask_dbscan._execution.fingerprints import compute_fingerprint
from dask_dbscan._execution.graphs import compute_layer, map_delayed
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._execution.workers import get_active_client, get_local_memory
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._spatial.selection import MIN_QUADRATIC_ROWS, may_be_quadratic
from dask_dbscan._tiling.resources import Footprint, is_scratch_configured
from dask_dbscan._utils.types import Rows
from dask_dbscan._utils.validation import concatenate_rows

# The memory that a job may use in this process: with a cluster, and with local threads only.
CLIENT_BYTES, LOCAL_BYTES = 32 << 20, 2 << 30
_MAX_IMBALANCE = 4  # of a chunk's length to the mean length
_SPARSE_ROW_VALUES = 32  # sparse input is budgeted as dense rows of this many stored values


def get_max_local_rows(
    n_features: int, geometry: Geometry, options: ExecutionOptions, n_neighbors: int = 0
) -> int:
    """The most rows that this process should handle, keeping `n_neighbors` for each."""
    if options.tile_rows is not None or is_scratch_configured():
        return 0
    row_bytes = Footprint.estimate(n_features, n_neighbors).task_bytes
    if get_active_client() is None:
        return min(LOCAL_BYTES, get_local_memory() // 3) // row_bytes
    if options.device is not None:  # only the workers need to have the device
        return 0
    max_rows = CLIENT_BYTES // row_bytes
    return MIN_QUADRATIC_ROWS if may_be_quadratic(geometry, max_rows, n_features) else max_rows


def gather_rows(
    row_blocks: DaskRowBlocks, geometry: Geometry, options: ExecutionOptions, n_neighbors: int = 0
) -> Rows | None:
    """All rows, validated, if there are between 1 and `get_max_local_rows`; otherwise None."""
    is_precomputed = geometry.metric.is_precomputed
    is_sparse = has_sparse_meta(row_blocks.X) and not is_precomputed
    n_features = _SPARSE_ROW_VALUES if is_sparse else row_blocks.n_features
    max_rows = get_max_local_rows(n_features, geometry, options, n_neighbors)
    if not max_rows or (
        row_blocks.has_known_lengths and not 0 < sum(row_blocks.lengths) <= max_rows
    ):
        return None
    if row_blocks.has_known_lengths and not is_sparse:
        if (chunks := get_materialized_chunks(row_blocks.X)) is not None:
            return row_blocks.read_block(np.concatenate(chunks))
        blocks = _read_all_blocks(row_blocks)
    elif is_precomputed or not (blocks := _read_if_small(row_blocks, max_rows)):
        return None
    row_blocks.fingerprints = fingerprints = list(map(compute_fingerprint, blocks))
    if not row_blocks.is_frame:  # the labels of a frame verify each partition when computed
        for fingerprint, block in zip(fingerprints, _read_all_blocks(row_blocks), strict=True):
            fingerprint.verify(block)
    return concatenate_rows(blocks)


def _read_all_blocks(row_blocks: DaskRowBlocks) -> list[Rows]:
    chunks: list[Chunk] = compute_layer(row_blocks.partitions, row_blocks.options)
    return list(map(row_blocks.read_block, chunks))


def _read_if_small(row_blocks: DaskRowBlocks, max_rows: int) -> list[Rows]:
    """Probe the first chunk before the others, so that a large input is not read needlessly."""
    sequences = [row_blocks.partitions, *row_blocks.joined_columns.values()]
    mean_length = max_rows // len(row_blocks.partitions)
    results: list[tuple[Rows, ...]] = []
    for indices, max_length in [
        (slice(1), mean_length),
        (slice(1, None), _MAX_IMBALANCE * mean_length),
    ]:
        read = partial(_read_if_short, row_blocks.read_block, max_length)
        layer = map_delayed("read-chunk", read, *(sequence[indices] for sequence in sequences))
        results += compute_layer(layer, row_blocks.options)
        if not all(results):
            return []
    blocks, *columns = zip(*results, strict=True)
    if not 0 < sum(map(_count_dense_rows, blocks)) <= max_rows:
        return []
    row_blocks.gathered_blocks = blocks if row_blocks.plan.is_shuffled else []
    row_blocks.gathered_columns = dict(
        zip(row_blocks.joined_columns, map(np.concatenate, columns), strict=True)
    )
    return list(blocks)


def _read_if_short(
    read_block: BlockReader, max_length: int, chunk: Chunk, *columns: np.ndarray
) -> tuple[Rows, ...]:
    return (read_block(chunk), *columns) if _count_dense_rows(chunk) <= max_length else ()


def _count_dense_rows(chunk: Chunk) -> int:
    n_stored_values = chunk.size if scipy.sparse.issparse(chunk) else 0
    return max(chunk.shape[0], n_stored_values // _SPARSE_ROW_VALUES)
