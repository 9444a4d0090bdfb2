"""The first pass over the rows: their number and bounds, a uniform sample, and label counts."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from dask_dbscan._report.dataset import Block, Dataset, Reduction
from dask_dbscan._report.labels import count_keys, merge_counts

MAX_SAMPLE_ROWS = 10_000
_MAX_SAMPLE_VALUES = 1_000_000


class DataSummary(NamedTuple):
    row_count: int
    bounds: np.ndarray  # the minima and maxima of the first columns, up to those of the plane
    sample: np.ndarray  # rows, then keys; in random order, so every prefix is a uniform sample
    random_keys: np.ndarray
    label_counts: pd.Series


def summarize_dataset(dataset: Dataset) -> DataSummary:
    summarize_block = partial(_summarize_block, max(dataset.plane_axes or (0, 1)) + 1)
    summary = dataset.reduce(Reduction(summarize_block, _merge_summaries))
    if not summary.row_count:
        raise ValueError("X has no rows, so there is nothing to draw.")
    dataset.validate_bounds(summary.bounds)
    return summary


def _get_sample_size(rows: np.ndarray) -> int:
    return int(np.clip(_MAX_SAMPLE_VALUES // rows.shape[1], 200, MAX_SAMPLE_ROWS))


def _summarize_block(bounded_column_count: int, block: Block) -> DataSummary:
    """Keep the rows with the lowest random keys, which needs no knowledge of the other blocks."""
    rows, rng = block.rows, np.random.default_rng(block.seed)
    size = min(len(rows), _get_sample_size(rows))
    # The lowest of n exponential keys can be drawn directly: the gaps between them are
    # exponential with rates n, n - 1, ...
    keys = np.cumsum(rng.exponential(size=size) / (len(rows) - np.arange(size)))
    indices = rng.choice(len(rows), size, replace=False)
    sample = np.column_stack([array[indices] for array in (rows, *block.columns.values())])
    bounds = _get_bounds(rows[:, :bounded_column_count])
    return DataSummary(len(rows), bounds, sample, keys, count_keys(block.labels))


def _merge_summaries(*summaries: DataSummary) -> DataSummary:
    row_counts, block_bounds, samples, block_keys, label_counts = zip(*summaries, strict=True)
    bounds, sample, keys = map(np.concatenate, (block_bounds, samples, block_keys))
    kept = np.argsort(keys)[: _get_sample_size(sample)]
    counts = merge_counts(*label_counts)
    return DataSummary(sum(row_counts), _get_bounds(bounds), sample[kept], keys[kept], counts)


def _get_bounds(rows: np.ndarray) -> np.ndarray:
    # Column by column is many times faster than axis=0 on a narrow array.
    return np.array([[column.min(), column.max()] for column in rows.T]).T if len(rows) else rows
