"""One interface to the rows of `X` and their per-row columns, in memory or on Dask."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import batched, chain
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import DTypeLike

from dask_dbscan._execution.columns import split_column, validate_index_order
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._execution.reduction import SPLIT_EVERY, reduce_in_tree
from dask_dbscan._utils.types import ColumnLike, Rows, RowValues, TableLike
from dask_dbscan._utils.validation import get_column_names, is_dask, validate_rows

if TYPE_CHECKING:
    from dask.delayed import Delayed


class RowBlocks(Protocol):
    """Consecutive blocks of validated rows. A block may be empty."""

    options: ExecutionOptions
    n_features: int
    column_names: list[Hashable] | None

    @property
    def blocks(self) -> Sequence[Rows | Delayed]: ...

    @property
    def columns(self) -> Mapping[str, Sequence[np.ndarray | Delayed]]:
        """The values per row that were passed with `X`, by name, split like its rows."""

    @property
    def lengths(self) -> list[int]:
        """The number of rows in each block. Reads the data unless `has_known_lengths`."""

    @property
    def has_known_lengths(self) -> bool: ...

    def get_column(self, name: str) -> Sequence[np.ndarray | Delayed | None]:
        """`columns[name]`, or None for each block if that column was not passed."""

    def gather_column(self, name: str) -> np.ndarray | None:
        """A whole column in memory, or None if it was not passed."""

    def map_blocks[T](self, function: Callable[..., T], *sequences: Sequence[object]) -> list[T]:
        """Compute `map(function, *sequences)` in parallel. Each sequence has an item per block."""

    def reduce_blocks[T](
        self, function: Callable[..., T], merge: Callable[..., T], *sequences: Sequence[object]
    ) -> T:
        """Combine the results of `map_blocks` with `merge(*results)`, in order and in a tree."""

    def map_rows(
        self,
        function: Callable[..., np.ndarray],
        *args: object,
        dtype: DTypeLike = np.int64,
        name: str = "cluster",
    ) -> RowValues:
        """`function(rows, *args)` in the form of `X`. Each value depends only on its own row."""

    def to_input_collection(self, values: np.ndarray, name: str = "cluster") -> RowValues:
        """One value per row as a NumPy array, Dask array or Dask Series, to match `X`."""


class InMemoryRowBlocks:
    """`RowBlocks` of validated arrays, processed on threads."""

    has_known_lengths = True

    def __init__(
        self,
        blocks: Sequence[Rows],
        options: ExecutionOptions,
        columns: Mapping[str, ColumnLike | None] | None = None,
        column_names: list[Hashable] | None = None,
    ) -> None:
        self.blocks, self.options, self.column_names = blocks, options, column_names
        self.n_features: int = blocks[0].shape[1]
        self.lengths: list[int] = [block.shape[0] for block in blocks]
        self.columns = {
            name: split_column(name, values, self.lengths)
            for name, values in (columns or {}).items()
            if values is not None
        }

    def get_column(self, name: str) -> Sequence[np.ndarray | None]:
        return self.columns.get(name, [None] * len(self.blocks))

    def gather_column(self, name: str) -> np.ndarray | None:
        if name not in self.columns:
            return None
        return (
            self.columns[name][0] if len(self.blocks) == 1 else np.concatenate(self.columns[name])
        )

    def map_blocks[T](self, function: Callable[..., T], *sequences: Sequence[object]) -> list[T]:
        return self.options.threads.map(
            lambda items: function(*items), zip(*sequences, strict=True)
        )

    def reduce_blocks[T](
        self, function: Callable[..., T], merge: Callable[..., T], *sequences: Sequence[object]
    ) -> T:
        threads = self.options.threads
        # Batches bound the number of results that wait to be merged.
        batches = batched(zip(*sequences, strict=True), SPLIT_EVERY * threads.count, strict=False)
        results = (threads.map(lambda items: function(*items), batch) for batch in batches)
        return reduce_in_tree(merge, chain.from_iterable(results))

    def map_rows(
        self,
        function: Callable[..., np.ndarray],
        *args: object,
        dtype: DTypeLike = np.int64,
        name: str = "cluster",
    ) -> np.ndarray:
        threads = self.options.threads
        slices = [
            block[start:stop]
            for block in self.blocks
            for start, stop in threads.split_range(block.shape[0])
            if start < stop
        ]
        results = threads.map(lambda rows: function(rows, *args), slices)
        return np.concatenate([np.empty(0, dtype), *results], dtype=dtype)

    def to_input_collection(self, values: np.ndarray, name: str = "cluster") -> np.ndarray:
        return values


def create_row_blocks(
    X: TableLike,
    options: ExecutionOptions,
    *,
    columns: Mapping[str, ColumnLike | None] | None = None,
    allow_nan: bool = False,
    keep_sparse: bool = False,
    name_row: bool = True,
    block_size: int | None = None,
) -> RowBlocks:
    """Validate a user's `X`, and align `columns`, each one value per row or a scalar, with it.

    Without `keep_sparse`, sparse Dask chunks are densified and a sparse matrix is rejected. Errors
    give a row's index only with `name_row`. In memory, a block has about `block_size` values.
    """
    if is_dask(X):
        from dask_dbscan._execution.dask_row_blocks import DaskRowBlocks

        return DaskRowBlocks(
            X,
            options,
            columns=columns,
            allow_nan=allow_nan,
            keep_sparse=keep_sparse,
            name_row=name_row,
        )
    rows = validate_rows(X, accept_sparse=keep_sparse, allow_nan=allow_nan, name_row=name_row)
    for name, values in (columns or {}).items():
        validate_index_order(name, values, X)
    blocks = [rows]
    if block_size is not None:
        step = max(1, block_size // rows.shape[1])
        blocks = [rows[start : start + step] for start in range(0, rows.shape[0], step)]
    return InMemoryRowBlocks(blocks, options, columns, get_column_names(X))
