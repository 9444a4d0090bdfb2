"""Samples rows by their index in `X`, so that the chunking does not change the sample."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dask_dbscan._execution.row_blocks import RowBlocks
from dask_dbscan._utils.types import Rows
from dask_dbscan._utils.validation import concatenate_rows


class RowSample(NamedTuple):
    rows: Rows
    columns: dict[str, np.ndarray]


def sample_indices(population: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `size` distinct integers below `population`, sorted."""
    if size >= population:
        return np.arange(population)
    return np.sort(rng.choice(population, size, replace=False))


def locate_positions(
    row_blocks: RowBlocks,
    get_weights: Callable[[np.ndarray], np.ndarray],
    column: Sequence[object],
    totals: Sequence[float],
    positions: np.ndarray,
) -> np.ndarray:
    """The index of the row at each sorted position along the cumulative sum of the weights.

    `get_weights` converts a block of `column` to weights, and `totals` are their sums by block.
    """
    starts = np.cumsum([0, *row_blocks.lengths[:-1]]).tolist()
    locate = partial(_locate_in_block, get_weights)
    return np.concatenate(
        row_blocks.map_blocks(locate, column, _split_positions(positions, totals), starts)
    )


def take_rows(row_blocks: RowBlocks, indices: np.ndarray) -> RowSample:
    """The rows at sorted `indices`, and their values in every column, in one pass."""
    local_indices = _split_positions(indices, row_blocks.lengths)
    samples = row_blocks.map_blocks(
        _take_from_block, local_indices, row_blocks.blocks, *row_blocks.columns.values()
    )
    # An empty block can have another dtype.
    rows, *columns = zip(
        *([sample for sample in samples if sample[0].shape[0]] or samples), strict=True
    )
    return RowSample(
        concatenate_rows(rows),
        dict(zip(row_blocks.columns, map(np.concatenate, columns), strict=True)),
    )


def _split_positions(positions: np.ndarray, totals: Sequence[float]) -> list[np.ndarray]:
    starts = np.cumsum([0, *totals[:-1]])
    by_block = np.split(positions, np.searchsorted(positions, starts[1:]))
    return [
        block_positions - start for block_positions, start in zip(by_block, starts, strict=True)
    ]


def _locate_in_block(
    get_weights: Callable[[np.ndarray], np.ndarray],
    values: np.ndarray,
    positions: np.ndarray,
    start: int,
) -> np.ndarray:
    indices = get_weights(values).cumsum().searchsorted(positions, "right")
    return start + np.minimum(indices, len(values) - 1)  # rounding can pass the last sum


def _take_from_block(indices: np.ndarray, *arrays: Rows) -> list[Rows]:
    return [array[indices] for array in arrays]
