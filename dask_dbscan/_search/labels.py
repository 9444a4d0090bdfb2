"""Rows with optional labels of any type, some of which are missing."""

import numpy as np
import pandas as pd

from dask_dbscan._algorithms.inputs import normalize_input
from dask_dbscan._algorithms.keys.encoding import NO_KEYS, RowKeys, append_keys, encode_keys
from dask_dbscan._execution.columns import validate_index_order
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._execution.row_blocks import InMemoryRowBlocks, RowBlocks, create_row_blocks
from dask_dbscan._execution.sampling import locate_positions, sample_indices, take_rows
from dask_dbscan._search.neighbor_graph import Clusterer, resolve_estimator_geometry
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._utils.types import ColumnLike, Rows, RowValues, TableLike

MIN_LABELED_FRACTION = 0.05  # of a sample; if labeled rows are rarer, more of them are added

type LabeledRows = tuple[Rows, np.ndarray | None]


def find_labeled(y: np.ndarray) -> np.ndarray:
    return ~(pd.isna(y) | pd.Series(y).isin([-1, "-1", ""]).to_numpy())


def _count_labeled(y: np.ndarray) -> int:
    return int(find_labeled(y).sum())


def encode_labels(y: np.ndarray, group_codes: np.ndarray | None = None) -> np.ndarray:
    """Number the classes from 0. Missing labels become -1.

    No cluster spans two groups, so a label that several groups use is a class in each of them.
    """
    classes, is_labeled = np.full(len(y), -1), find_labeled(y)
    codes = pd.factorize(y[is_labeled])[0]
    if group_codes is not None:
        codes = pd.factorize(pd.factorize(group_codes[is_labeled])[0] * len(y) + codes)[0]
    classes[is_labeled] = codes
    return classes


def get_group_codes(rows: Rows, geometry: Geometry) -> np.ndarray | None:
    return geometry.get_key_coordinates(rows)[:, 1] if geometry.has_groups else None


class LabeledData:
    """Validated blocks of `X` and `y`, with the columns, offsets and keys that `estimator` uses."""

    def __init__(
        self, X: TableLike, y: ColumnLike | None, estimator: Clusterer, keys: RowKeys = NO_KEYS
    ) -> None:
        # Conversion to an array would drop a mask, and turn NaN among strings into "nan".
        if isinstance(y, np.ma.MaskedArray):
            y = np.where(np.ma.getmaskarray(y), np.nan, y.data.astype(object))
        elif isinstance(y, list | tuple):
            y = np.asarray(y, object)
        self.y, self.keys = y, keys
        geometry = resolve_estimator_geometry(estimator)
        options = ExecutionOptions.from_parameters(X, estimator.n_jobs, device=estimator.device)
        table = normalize_input(X, geometry.metric)
        validate_index_order("y", y, table)
        time_eps = getattr(estimator, "time_eps", None)
        encoding, key_columns = encode_keys(table, keys, time_eps, geometry, options)
        self.geometry, self._group_codes = (
            encoding.apply_to(geometry),
            dict(key_columns).get("groups"),
        )
        self.row_blocks = blocks = create_row_blocks(
            append_keys(table, key_columns, self.geometry, options),
            options,
            columns={"y": y},
            allow_nan=geometry.metric.allows_nan,
            keep_sparse=True,
        )
        self.n_features = blocks.n_features - self.geometry.n_keys
        y_blocks = blocks.columns.get("y")  # Aligning `y` also counts the rows.
        self.n_rows = sum(blocks.lengths)
        if not self.n_rows:
            raise ValueError("X has no rows. Check the filter or the files that it came from.")
        self._counts = [] if y_blocks is None else blocks.map_blocks(_count_labeled, y_blocks)
        if self._counts and not any(self._counts):
            raise ValueError("Every label in y is missing (-1). Label some rows, or omit y.")

    def draw_indices(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return _draw_indices(self.row_blocks, self._counts, size, rng)

    def draw_rows(self, size: int, rng: np.random.Generator) -> LabeledRows:
        rows, columns = take_rows(self.row_blocks, self.draw_indices(size, rng))
        return rows, columns.get("y")

    def align_labels(self, labels: RowValues) -> RowBlocks:
        """Cluster labels as one column, with "y" and "groups". One query keeps them aligned."""
        options, columns = self.row_blocks.options, {"y": self.y, "groups": self._group_codes}
        if isinstance(labels, np.ndarray):
            columns["y"] = self.row_blocks.get_column("y")[0]
            return InMemoryRowBlocks([labels[:, None]], options, columns)
        column = labels.to_frame() if hasattr(labels, "to_frame") else labels[:, None]
        return create_row_blocks(column, options, columns=columns)


def _draw_indices(
    blocks: RowBlocks, label_counts: list[int], size: int, rng: np.random.Generator
) -> np.ndarray:
    """A sorted uniform sample, plus labeled rows up to `MIN_LABELED_FRACTION` of `size`."""
    n_rows, n_labeled = sum(blocks.lengths), sum(label_counts)
    indices = sample_indices(n_rows, size, rng)
    n_extra = int(size * (MIN_LABELED_FRACTION - n_labeled / n_rows))
    if not n_labeled or n_extra <= 0:
        return indices
    ranks, y = sample_indices(n_labeled, n_extra, rng), blocks.columns["y"]
    return np.union1d(indices, locate_positions(blocks, find_labeled, y, label_counts, ranks))


def draw_subsample(
    rows: Rows, y: np.ndarray | None, size: int, rng: np.random.Generator
) -> LabeledRows:
    """`LabeledData.draw_rows` for rows that it has returned."""
    blocks = InMemoryRowBlocks([rows], ExecutionOptions.from_parameters(), {"y": y})
    indices = _draw_indices(blocks, [] if y is None else [_count_labeled(y)], size, rng)
    return rows[indices], None if y is None else y[indices]
