"""Type aliases of user input and results. They are evaluated lazily, so nothing is imported."""

import datetime
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import dask.array as da
    import dask.dataframe as dd
    import pandas as pd
    import scipy.sparse
    from numpy.typing import ArrayLike

type SparseRows = scipy.sparse.csr_array
type Rows = np.ndarray | SparseRows  # validated, in memory: C-ordered floats, or CSR
type DaskCollection = da.Array | dd.DataFrame | dd.Series
type TableLike = ArrayLike | pd.DataFrame | SparseRows | da.Array | dd.DataFrame  # a user's X
type ColumnLike = ArrayLike | pd.Series | da.Array | dd.Series  # a user's value per row
type RowValues = np.ndarray | da.Array | dd.Series  # a result per row, in the form of X
type PathLike = str | os.PathLike[str]  # a local path or an fsspec URL
type Boxsize = ArrayLike
type Duration = float | datetime.timedelta | np.timedelta64 | str
type MetricLike = str | Callable[..., float]
type MetricParameters = Mapping[str, object]
