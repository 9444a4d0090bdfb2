"""The rounds of a federation in one process or on one Dask cluster."""

from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np

from dask_dbscan._execution.reduction import reduce_in_tree
from dask_dbscan._execution.row_blocks import InMemoryRowBlocks, RowBlocks
from dask_dbscan.federated._client import (
    make_upload,
    merge_summaries,
    privatize_row_count,
    summarize_rows,
)
from dask_dbscan.federated._noise import NoiseKey
from dask_dbscan.federated._plan import Plan
from dask_dbscan.federated._points import Upload
from dask_dbscan.federated._server import merge_uploads
from dask_dbscan.federated._settings import Bounds


class Clients:
    """One client per block, or per run of `block_counts[i]` consecutive Dask blocks."""

    def __init__(
        self, row_blocks: RowBlocks, block_counts: list[int] | None, noise_seed: int | None
    ) -> None:
        self._row_blocks, self._block_counts = row_blocks, block_counts
        self.count = len(block_counts or row_blocks.blocks)
        self.is_split_by_position = not (block_counts or isinstance(row_blocks, InMemoryRowBlocks))
        key = NoiseKey.generate(noise_seed)  # one per fit, so that a retried task is idempotent
        self._keys = [key.derive(f"client {index}") for index in range(self.count)]

    def collect_noisy_total(self, budget: float) -> int:
        """Sum the clients' noisy row counts. No rows are read if their number is known."""
        row_blocks = self._row_blocks
        if not row_blocks.has_known_lengths:
            function = partial(_privatize_length, budget)
            return sum(row_blocks.map_blocks(function, row_blocks.blocks, self._keys))
        lengths = iter(row_blocks.lengths)
        return sum(
            privatize_row_count(sum(islice(lengths, block_count)), budget, key)
            for block_count, key in zip(
                self._block_counts or [1] * self.count, self._keys, strict=True
            )
        )

    def collect_exact_total(self) -> int:
        """Count the rows, for a fit that does not hide their number."""
        return sum(self._row_blocks.lengths)

    def collect_exact_bounds(self) -> Bounds:
        """Find the range of each column without extreme outliers, for a fit without privacy."""
        corners = np.concatenate(
            self._row_blocks.map_blocks(_find_corners, self._row_blocks.blocks)
        )
        if not len(corners):
            raise ValueError("X has no rows (0 samples). Pass at least one row.")
        low, high = corners.min(axis=0), corners.max(axis=0)
        return low, high + (low == high).all() * (1 + np.abs(high))

    def collect_uploads(self, plan: Plan) -> Upload:
        """Create and merge all uploads on the workers. The result has a bounded size."""
        row_blocks, merge = self._row_blocks, partial(merge_uploads, plan.max_points)
        if not self._block_counts:
            function = partial(_upload_block, plan)
            return row_blocks.reduce_blocks(function, merge, row_blocks.blocks, self._keys)
        summaries = self._summarize_clients(plan, self._block_counts)
        return row_blocks.reduce_blocks(partial(make_upload, plan), merge, summaries, self._keys)

    def _summarize_clients(self, plan: Plan, block_counts: list[int]) -> Sequence[object]:
        """Merge each client's blocks before the noise, so that their number has no effect."""
        from dask.delayed import Delayed

        from dask_dbscan._execution.graphs import map_delayed, map_shared

        def merge(*summaries: Delayed) -> Delayed:
            return map_delayed("merge-summaries", merge_summaries, [plan], [[*summaries]])[0]

        summaries = iter(map_shared(partial(summarize_rows, plan), self._row_blocks.blocks))
        return [reduce_in_tree(merge, islice(summaries, n)) if n else merge() for n in block_counts]


def _upload_block(plan: Plan, rows: np.ndarray, key: NoiseKey) -> Upload:
    return make_upload(plan, summarize_rows(plan, rows), key)


def _privatize_length(budget: float, rows: np.ndarray, key: NoiseKey) -> int:
    return privatize_row_count(len(rows), budget, key)


def _find_corners(rows: np.ndarray) -> np.ndarray:
    if not len(rows):
        return rows
    minimum, low, high, maximum = np.quantile(rows, [0, 0.001, 0.999, 1], axis=0)
    margin = (high - low) / 4
    return np.array([np.maximum(minimum, low - margin), np.minimum(maximum, high + margin)])
