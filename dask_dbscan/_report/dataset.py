"""Rows with their labels, column names and geometry, and reductions over their blocks."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from itertools import batched
from typing import NamedTuple

import numpy as np
import scipy.sparse

from dask_dbscan._algorithms.inputs import find_origin, subtract_origin
from dask_dbscan._algorithms.tables import convert_table
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._execution.reduction import SPLIT_EVERY, reduce_in_tree
from dask_dbscan._execution.row_blocks import RowBlocks, create_row_blocks
from dask_dbscan._report.axes import find_geographic_sphere, find_plane_axes
from dask_dbscan._report.labels import validate_indexes, validate_labels
from dask_dbscan._spatial.geometry import resolve_geometry
from dask_dbscan._spatial.metrics import Metric, Spherical
from dask_dbscan._spatial.periodic import get_periods, validate_boxsize, wrap_points
from dask_dbscan._utils.exceptions import IntegerPrecisionError
from dask_dbscan._utils.types import Boxsize, ColumnLike, MetricLike, Rows, TableLike
from dask_dbscan._utils.validation import is_dask

BLOCK_SIZE = 4_000_000  # values


class Block(NamedTuple):
    rows: np.ndarray  # wrapped into the periodic box, if there is one
    labels: np.ndarray  # empty if the dataset has none
    columns: dict[str, np.ndarray]  # any other values per row
    seed: int


class Reduction[T](NamedTuple):
    reduce_block: Callable[[Block], T]
    merge: Callable[..., T]  # of any number of results, in the order of their rows


def combine_reductions[A, B](first: Reduction[A], second: Reduction[B]) -> Reduction[tuple[A, B]]:
    """Both in one task per block. With two trees, Dask would keep every block for the second."""

    def merge_pairs(*pairs: tuple[A, B]) -> tuple[A, B]:
        return first.merge(*(pair[0] for pair in pairs)), second.merge(*(pair[1] for pair in pairs))

    return Reduction(
        lambda block: (first.reduce_block(block), second.reduce_block(block)), merge_pairs
    )


def resolve_column_names(names: Sequence[Hashable] | None, width: int) -> list[Hashable]:
    if names is not None and len(names) != width:
        raise ValueError(f"columns has {len(names)} names, but X has {width} columns.")
    return [f"x{index}" for index in range(width)] if names is None else list(names)


class Dataset:
    """`row_values` has the result of `align_labels`, if any, and the columns of each `Block`.

    With `shift_integers`, integers that float64 would round are read relative to `origin`, as in
    a fit. On Dask, `origin` is known only after the first reduction.
    """

    def __init__(
        self,
        X: TableLike,
        row_values: Mapping[str, ColumnLike],
        names: Sequence[Hashable] | None,
        metric: MetricLike,
        boxsize: Boxsize | None = None,
        crs: object = None,
        shift_integers: bool = True,
    ) -> None:
        self.X, own_crs = convert_table(X, metric)
        self.crs = own_crs or crs
        self.origin: np.ndarray | None = None
        self._row_values, self._shift_integers = row_values, shift_integers
        self.metric, self.geometry = metric, resolve_geometry(metric)
        blocks = self._run_on_exact_values(lambda: self._row_blocks)
        names = blocks.column_names if names is None else names
        self.names = list(map(str, resolve_column_names(names, blocks.n_features)))
        self.geometry = self.geometry.bind_columns(self.names)
        resolved = self.geometry.metric
        self.sphere = resolved if isinstance(resolved, Spherical) else None
        self.validate_bounds(np.empty((0, blocks.n_features)))
        if resolved.is_precomputed and scipy.sparse.issparse(X):
            raise ValueError(
                "A sparse distance matrix has no positions to draw or to average. "
                "Pass the rows from which the distances were computed, with their metric."
            )
        # Positions do not depend on scales, so a scaled metric needs no parameters here.
        norm = Metric(metric) if resolved.is_translation_invariant else resolved
        self.periods = get_periods(validate_boxsize(boxsize, norm), len(self.names))
        self.plane_axes = find_plane_axes(self.names, self.sphere)

    @cached_property
    def _row_blocks(self) -> RowBlocks:
        return create_row_blocks(
            subtract_origin(self.X, self.origin),
            ExecutionOptions.from_parameters(),
            columns=self._row_values,
            keep_sparse=True,
            block_size=BLOCK_SIZE,
        )

    @cached_property
    def globe(self) -> Spherical | None:
        """The sphere of the metric, or that of a geographic CRS under a planar metric."""
        if self.sphere or self.crs is None or self.periods is not None:
            return self.sphere
        return find_geographic_sphere(self.crs, self.plane_axes)

    def _run_on_exact_values[T](self, function: Callable[[], T]) -> T:
        try:
            return function()
        except IntegerPrecisionError:
            can_shift = self._shift_integers and self.origin is None
            if not can_shift or (origin := find_origin(self.X, self.geometry.metric)) is None:
                raise
        self.origin = origin
        vars(self).pop("_row_blocks", None)
        return function()

    def get_offset(self, axis: int) -> int:
        """The integer that was subtracted from the column `axis`."""
        return 0 if self.origin is None else int(self.origin[axis])

    def validate_bounds(self, bounds: np.ndarray) -> None:
        """Check the columns' minima and maxima against the range of latitude and longitude."""
        if self.sphere:
            self.geometry.validate(bounds)

    def reduce[T](self, reduction: Reduction[T]) -> T:
        def reduce_all() -> T:
            function, sequences = self._prepare_tasks(reduction)
            return self._row_blocks.reduce_blocks(function, reduction.merge, *sequences)

        return self._run_on_exact_values(reduce_all)

    def reduce_in_partitions[T](
        self, reduction: Reduction[T], select: Callable[[T, int, int], T], finish: Callable[[T], T]
    ) -> list[T]:
        """Reduce and `finish` each partition `select(result, index, count)` separately.

        On Dask, a task then merges `SPLIT_EVERY` results of which each has 1 / `SPLIT_EVERY` of
        the keys, so it holds no more than the size of one whole result.
        """
        if not is_dask(self.X):
            result, threads = self.reduce(reduction), self._row_blocks.options.threads
            count = min(threads.count, len(self._row_blocks.blocks))
            return threads.map(lambda index: finish(select(result, index, count)), range(count))
        from dask_dbscan._execution.graphs import compute_layer, map_delayed, map_shared

        def reduce_all() -> list[T]:
            function, sequences = self._prepare_tasks(reduction)
            results = map_shared(function, *sequences)
            count = min(SPLIT_EVERY, len(results))
            tasks = [(result, index, count) for index in range(count) for result in results]
            level = map_delayed("select-clusters", select, *zip(*tasks, strict=True))
            while len(level) > count:
                batches = [
                    list(batch)
                    for partition in batched(level, len(level) // count, strict=True)
                    for batch in batched(partition, SPLIT_EVERY, strict=False)
                ]
                level = map_shared(partial(_merge_batch, reduction.merge), batches)
            return compute_layer(map_shared(finish, level), self._row_blocks.options)

        return self._run_on_exact_values(reduce_all)

    def _prepare_tasks[T](
        self, reduction: Reduction[T]
    ) -> tuple[Callable[..., T], list[Sequence[object]]]:
        """The function of one block, and the sequences of its arguments."""
        blocks = self._row_blocks
        row_count = sum(blocks.lengths) if "index" in blocks.columns else 0
        function = partial(_reduce_block, reduction, self.periods, list(blocks.columns), row_count)
        return function, [blocks.blocks, range(len(blocks.blocks)), *blocks.columns.values()]


def _merge_batch[T](merge: Callable[..., T], results: list[T]) -> T:
    return merge(*results)


def _reduce_block[T](
    reduction: Reduction[T],
    periods: np.ndarray | None,
    column_names: list[str],
    row_count: int,
    rows: Rows,
    block_index: int,
    *values: np.ndarray,
) -> T:
    columns = dict(zip(column_names, values, strict=True))
    if "index" in columns:
        validate_indexes(columns.pop("X.index"), columns.pop("index"), row_count)
    labels = validate_labels(columns.pop("labels", []))

    def reduce_slice(start: int, stop: int) -> T:
        points = rows[start:stop] if isinstance(rows, np.ndarray) else rows[start:stop].toarray()
        points = points if periods is None else wrap_points(points, periods)
        sliced = {name: column[start:stop] for name, column in columns.items()}
        seed = block_index + (start << 32)
        return reduction.reduce_block(Block(points, labels[start:stop], sliced, seed))

    if isinstance(rows, np.ndarray):
        return reduce_slice(0, len(rows))
    step = max(1, BLOCK_SIZE // rows.shape[1])  # A sparse chunk is densified a slice at a time.
    starts = range(0, max(1, rows.shape[0]), step)
    return reduce_in_tree(reduction.merge, (reduce_slice(start, start + step) for start in starts))
