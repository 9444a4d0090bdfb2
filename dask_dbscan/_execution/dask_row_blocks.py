"""A Dask array or DataFrame as blocks of rows, and per-row results in the same form."""

import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from operator import itemgetter
from typing import TYPE_CHECKING

import dask.array as da
import numpy as np
import scipy.sparse
from dask.delayed import Delayed
from numpy.typing import DTypeLike

from dask_dbscan._execution import dask_adapter
from dask_dbscan._execution.alignment import align_column, join_columns
from dask_dbscan._execution.columns import is_pandas_series
from dask_dbscan._execution.fingerprints import Fingerprint, compute_fingerprint
from dask_dbscan._execution.graphs import (
    compute_layer,
    concatenate_delayed,
    from_numpy_blocks,
    map_delayed,
    map_shared,
    reduce_delayed,
    share_arguments,
)
from dask_dbscan._execution.index_order import IndexSums, sum_index_hashes
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._execution.workers import validate_worker_versions
from dask_dbscan._utils.types import ColumnLike, Rows, TableLike
from dask_dbscan._utils.validation import get_column_names, validate_numeric_columns, validate_rows

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd

type Chunk = Rows | pd.DataFrame  # before validation
type BlockReader = Callable[[Chunk], Rows]
type _MapArguments = tuple[Callable[..., np.ndarray], BlockReader, DTypeLike, *tuple[object, ...]]


class DaskRowBlocks:
    """`RowBlocks` with one Delayed per row chunk or partition; see that protocol."""

    def __init__(
        self,
        X: TableLike,
        options: ExecutionOptions,
        *,
        columns: Mapping[str, ColumnLike | None] | None = None,
        allow_nan: bool = False,
        keep_sparse: bool = False,
        name_row: bool = True,
    ) -> None:
        self.X, self.options = _validate_collection(X), options
        validate_worker_versions()
        self.is_frame = not isinstance(self.X, da.Array)
        self.column_names: list[Hashable] | None = get_column_names(self.X)
        self.n_features: int = len(self.column_names or range(self.X.shape[1]))
        self.read_block: BlockReader = partial(
            _read_block, keep_sparse=keep_sparse, allow_nan=allow_nan, name_row=name_row
        )
        # Gathering assigns these, so that a frame is not read or shuffled again.
        self.gathered_blocks: Sequence[Rows] = []
        self.gathered_columns: dict[str, np.ndarray] = {}
        self._values = {
            name: dask_adapter.convert_index_to_series(values)
            for name, values in (columns or {}).items()
            if values is not None
        }
        self._query, self._joined = join_columns(self.X, self._values)

    @cached_property
    def plan(self) -> dask_adapter.QueryPlan:
        return dask_adapter.inspect_plan(self.X)

    @cached_property
    def _joined_partitions(self) -> list[Delayed]:
        return dask_adapter.to_delayed_blocks(self._query)

    @cached_property
    def partitions(self) -> list[Delayed]:
        """The chunks before validation, for tasks that call `read_block` themselves."""
        return self._drop_columns(self._joined_partitions)

    def _drop_columns(self, joined: list[Delayed]) -> list[Delayed]:
        return map_delayed("drop-columns", itemgetter(0), joined) if self._joined else joined

    @cached_property
    def blocks(self) -> list[Delayed]:
        return map_delayed("read-chunk", self.read_block, self.partitions)

    @cached_property
    def fingerprints(self) -> list[Fingerprint]:
        """A pass that reads every block assigns this attribute, to save another."""
        return self.map_blocks(compute_fingerprint, self.blocks)

    @property
    def has_known_lengths(self) -> bool:
        return not self.is_frame and not np.isnan(self.X.shape[0])

    @property
    def lengths(self) -> list[int]:
        if self.has_known_lengths:
            return list(self.X.chunks[0])
        return [fingerprint.n_rows for fingerprint in self.fingerprints]

    @cached_property
    def joined_columns(self) -> dict[str, list[Delayed]]:
        """The columns that are read in one query with `X`."""
        return {
            name: map_delayed("select-column", itemgetter(index), self._joined_partitions)
            for index, name in enumerate(self._joined, 1)
        }

    @cached_property
    def columns(self) -> dict[str, list[Delayed]]:
        return {
            name: self.joined_columns.get(name) or self._align(name, values)
            for name, values in self._values.items()
        }

    def _align(self, name: str, values: ColumnLike) -> list[Delayed]:
        if self.plan.has_unordered_shuffle and np.ndim(values):
            self.validate_row_order(f"A {name} that is not a column of the same DataFrame")
        is_series = is_pandas_series(values) or dask_adapter.is_dask_series(values)
        frame_sums = self._index_sums if self.is_frame and is_series else []
        return align_column(name, values, self.lengths, self.options, frame_sums)

    @cached_property
    def _index_sums(self) -> list[IndexSums]:
        """This pass also counts the rows, unless an earlier one has."""
        if "fingerprints" in vars(self):
            return self.map_blocks(sum_index_hashes, self.partitions)
        parts = self.map_blocks(partial(_describe_partition, self.read_block), self.partitions)
        self.fingerprints = [fingerprint for fingerprint, _ in parts]
        return [sums for _, sums in parts]

    def validate_row_order(self, subject: str) -> None:
        """Raise ValueError if the order of the rows depends on the timing of a shuffle."""
        if not self.plan.has_unordered_shuffle:
            return
        partitions = dask_adapter.to_delayed_blocks(self._query, reverse_shuffles=True)
        blocks = map_delayed("read-chunk", self.read_block, self._drop_columns(partitions))
        if self.map_blocks(compute_fingerprint, blocks) != self.fingerprints:
            raise ValueError(
                f"{subject} is matched with the rows of X by position, but X comes from a shuffle "
                "that leaves their order undefined. Add it to the DataFrame before the shuffle, or "
                "call persist() on the DataFrame first."
            )

    def get_column(self, name: str) -> Sequence[Delayed | None]:
        return self.columns.get(name) or [None] * len(self.partitions)

    def gather_column(self, name: str) -> np.ndarray | None:
        if name not in self._values or name in self.gathered_columns:
            return self.gathered_columns.get(name)
        return np.concatenate(compute_layer(self.columns[name], self.options))

    def map_blocks[T](self, function: Callable[..., T], *sequences: Sequence[object]) -> list[T]:
        return compute_layer(map_shared(function, *sequences), self.options)

    def reduce_blocks[T](
        self, function: Callable[..., T], merge: Callable[..., T], *sequences: Sequence[object]
    ) -> T:
        return reduce_delayed(function, merge, *sequences, options=self.options)

    def map_rows(
        self,
        function: Callable[..., np.ndarray],
        *args: object,
        dtype: DTypeLike = np.int64,
        name: str = "cluster",
    ) -> da.Array | dd.Series:
        arguments = share_arguments((function, self.read_block, dtype, *args))
        if not isinstance(self.X, da.Array):
            return self.X.map_partitions(_map_partition, arguments, name, meta=(name, dtype))
        results = map_delayed(name, _map_block, self.partitions, [arguments] * len(self.partitions))
        return concatenate_delayed(results, self.X.chunks[0], dtype)

    def to_input_collection(
        self, values: np.ndarray, name: str = "cluster"
    ) -> da.Array | dd.Series:
        per_block = np.split(values, np.cumsum(self.lengths)[:-1])
        if self.is_frame:
            return self._create_series(per_block, values.dtype, name)
        return from_numpy_blocks(per_block, self.X.chunks[0])

    def assemble_results(
        self, per_block: Sequence[Delayed], dtype: DTypeLike = np.int64, name: str = "cluster"
    ) -> da.Array | dd.Series:
        """One 1-D result per block as a Dask array, or as a Series with the frame's index."""
        if self.is_frame:
            return self._create_series(per_block, dtype, name)
        return concatenate_delayed(per_block, self.X.chunks[0], dtype)

    def convert_to_series(self, name: str) -> ColumnLike:
        """A float column of a DataFrame `X` as a Series that derives from `X`."""
        if name in self._joined:
            return self._values[name]
        if self.plan.is_shuffled:
            raise ValueError(
                f"X comes from a shuffle, so {name} must be a column of the same DataFrame. Add it "
                "before the shuffle, or call persist() on the DataFrame first."
            )
        # Equal rows may have different values here, so only whole blocks can be looked up.
        return self._create_series(self.columns[name], np.float64, name, dask_adapter.QueryPlan())

    def _create_series(
        self,
        per_block: Sequence[np.ndarray | Delayed],
        dtype: DTypeLike,
        name: str,
        plan: dask_adapter.QueryPlan | None = None,
    ) -> da.Array | dd.Series:
        from dask_dbscan._execution.series import index_results, look_up_results

        blocks = self.gathered_blocks or self.blocks
        index = index_results(per_block, blocks, self.fingerprints, plan or self.plan, self.options)
        return self.map_rows(look_up_results, index, dtype=dtype, name=name)

    def select_rows(self, masks: Sequence[Delayed], counts: Sequence[int]) -> da.Array:
        """The rows selected by one boolean mask per block, with `counts` True values each."""
        partitions = self.partitions
        if self.plan.is_shuffled:
            # Computing an array fuses its graph. Keys that the scheduler still knows from the fit
            # would get a second definition, and would never be released.
            joined = dask_adapter.to_delayed_blocks(self._query, salt=uuid.uuid4().hex)
            partitions = self._drop_columns(joined)
        blocks = map_delayed("read-chunk", self.read_block, partitions)
        selected = map_delayed("select-rows", _select_rows, blocks, masks, self.fingerprints)
        meta = np.empty((0, self.n_features))
        if dask_adapter.has_sparse_meta(self.X):
            meta = scipy.sparse.csr_array(meta)
        return concatenate_delayed(selected, counts, meta)


def _validate_collection(X: TableLike) -> da.Array | dd.DataFrame:
    """`X` as a DataFrame of numbers, or as a 2-D array with one chunk per row range."""
    if isinstance(X, Delayed):
        raise ValueError("X is a Delayed. Wrap it with dask.array.from_delayed first.")
    if dask_adapter.is_dask_frame(X) and len(X.columns):
        validate_numeric_columns(X)
        return X
    if not (dask_adapter.is_dask_frame(X) or dask_adapter.is_dask_series(X)):
        X = da.asarray(X)  # unwraps an xarray
    if not isinstance(X, da.Array) or X.ndim != 2 or not X.shape[1] >= 1:
        raise ValueError(
            "X must be a Dask DataFrame or a 2-D Dask array, with a known number of columns above "
            "0. Reshape your data to (rows, columns): X[:, None] or X.to_frame() for a single "
            "column. If X has no columns, select some, or call X.compute_chunk_sizes() first."
        )
    if np.dtype(X.dtype).kind not in "biuf":  # With query planning, `dtype` may be a class.
        raise ValueError(f"X holds {X.dtype} values, not real numbers. Convert it to numbers.")
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def _read_block(chunk: Chunk, *, keep_sparse: bool, allow_nan: bool, name_row: bool) -> Rows:
    if scipy.sparse.issparse(chunk) and not keep_sparse:
        chunk = scipy.sparse.csr_array(chunk).toarray()
    try:
        return validate_rows(
            chunk,
            accept_sparse=keep_sparse,
            allow_nan=allow_nan,
            allow_empty=True,
            name_row=name_row,
        )
    except ValueError as error:
        raise type(error)(f"In a chunk of X: {error}") from None


def _describe_partition(
    read_block: BlockReader, partition: pd.DataFrame
) -> tuple[Fingerprint, IndexSums]:
    return compute_fingerprint(read_block(partition)), sum_index_hashes(partition)


def _select_rows(block: Rows, mask: np.ndarray, fingerprint: Fingerprint) -> Rows:
    fingerprint.verify(block)
    return block[mask].astype(np.float64, copy=False)


def _map_block(chunk: Chunk, arguments: _MapArguments) -> np.ndarray:
    function, read_block, dtype, *args = arguments
    block = read_block(chunk)
    return np.asarray(function(block, *args) if block.shape[0] else [], dtype)


def _map_partition(partition: pd.DataFrame, arguments: _MapArguments, name: str) -> pd.Series:
    import pandas as pd

    return pd.Series(_map_block(partition, arguments), partition.index, name=name)
