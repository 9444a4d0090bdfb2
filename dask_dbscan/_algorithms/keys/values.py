"""A user's value per row as a pandas Series, whose dtype tells how to encode it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dask_dbscan._utils.types import ColumnLike


def convert_to_series(name: str, values: ColumnLike) -> pd.Series:
    """Convert in-memory `values`, and reject missing ones. A tuple in a list is one value."""
    values = values.to_pandas() if hasattr(values, "to_pandas") else values
    if not pd.api.types.is_list_like(values, allow_sets=False) or getattr(values, "ndim", 1) != 1:
        hint = " Combine several columns as tuples." if name == "groups" else ""
        raise ValueError(f"{name} must be one-dimensional, with one value per row of X.{hint}")
    if isinstance(values, np.ndarray) and values.dtype.names:
        values = values.tolist()
    if isinstance(values, Sequence | pd.MultiIndex):  # pandas would round integers among floats.
        values = np.fromiter(values, object)
    is_masked = isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values)
    series = pd.Series(values, copy=False)
    if is_masked or series.hasnans:
        raise ValueError(f"{name} has missing values. Drop those rows, or fill in their values.")
    is_mixed = series.dtype == object and "mixed" in pd.api.types.infer_dtype(series)
    return series if is_mixed else series.infer_objects()
