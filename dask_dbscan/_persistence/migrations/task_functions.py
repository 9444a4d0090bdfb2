"""The task functions in pickles of 0.1.0.

That release pickled the results of AdaptiveDBSCAN and FederatedDBSCAN on Dask input as task
graphs. They stay lazy after loading, since their input may be large or no longer exist.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

    from dask_dbscan._utils.types import Rows

type Labeler = Callable[..., np.ndarray]


def read_block(chunk: Rows | pd.DataFrame, **validation_options: bool) -> np.ndarray:
    rows = np.asarray(chunk.toarray() if hasattr(chunk, "toarray") else chunk)
    return np.ascontiguousarray(rows, np.float32 if rows.dtype == np.float32 else np.float64)


def map_block(
    chunk: Rows | pd.DataFrame, arguments: tuple, function: Labeler, read: Labeler, dtype: type
) -> np.ndarray:
    rows = read(chunk)
    return np.asarray(function(rows, *arguments) if len(rows) else [], dtype)


def map_partition(
    chunk: pd.DataFrame, function: Labeler, arguments: tuple, read: Labeler, dtype: type, name: str
) -> pd.Series:
    import pandas as pd

    return pd.Series(map_block(chunk, arguments, function, read, dtype), chunk.index, name=name)


def concatenate_column(
    tables: list[dict[str, np.ndarray]], ranges: tuple[slice, ...], column: str, flag: None
) -> np.ndarray:
    values = [table[column][rows] for table, rows in zip(tables, ranges, strict=True)]
    return np.concatenate([np.empty(0, np.int64 if column == "label" else bool), *values])


def find_stored_labels(rows: np.ndarray, directory: SimpleNamespace) -> np.ndarray:
    """Return the labels of the fitted partitions whose concatenation has the digests of `rows`."""
    from xxhash import xxh3_128_digest

    if not len(rows):
        return np.empty(0, np.int64)
    candidates = directory._starting_with.get(xxh3_128_digest(rows[0].data), {})
    for (n_rows, _, digest), labels in sorted(candidates.items(), reverse=True):
        if xxh3_128_digest(rows[:n_rows].data) == digest:
            remaining_labels = find_stored_labels(rows[n_rows:], directory)
            return np.concatenate([labels.compute(scheduler="sync"), remaining_labels])
    raise ValueError("X has changed since this estimator was fitted. Call fit again.")


def assign_federated_labels(rows: np.ndarray, model: SimpleNamespace) -> np.ndarray:
    if model.cell_labels is None:
        from scipy.spatial.distance import cdist

        return cdist(rows, model.centres, "sqeuclidean").argmin(axis=1)
    shape, widths = np.array(model.grid.shape), model.grid.high - model.grid.low
    positions = (rows - model.grid.low) * (shape / np.where(widths > 0, widths, np.inf))
    cells = np.ravel_multi_index(positions.clip(0, shape - 1).astype(np.int64).T, shape)
    return model.cell_labels[cells]


TASK_FUNCTIONS: dict[str, object] = {
    "_read": read_block,
    "_map_block": map_block,
    "_map_partition": map_partition,
    "_as_tuple": lambda *values: values,
    "_assemble": concatenate_column,
    "_numbers": lambda mask, first_row: np.flatnonzero(mask) + first_row,
    "ResultsByContent": SimpleNamespace(look_up=find_stored_labels),
    "label_rows": assign_federated_labels,
}
