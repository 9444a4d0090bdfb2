"""What every algorithm returns, in memory or on tiles."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dask_dbscan._algorithms.keys.encoding import KeyEncoding
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._utils.types import Rows, RowValues

if TYPE_CHECKING:
    import dask.array as da

type Vector = np.ndarray | da.Array


class CoreModel(NamedTuple):
    """The core rows from which `predict` takes labels."""

    geometry: Geometry
    radius: float | None  # eps, or None if each core has its own radius
    points: Rows | da.Array | None  # not embedded, with their keys; None for a precomputed metric
    labels: Vector
    reduced_radii: Vector | None = None
    columns: Vector | None = None  # of a precomputed matrix, one per core
    label_indices: np.ndarray | None = None  # if set, the cores' labels are labels[label_indices]
    origin: np.ndarray | None = None  # subtracted from every row, for integers above 2**53
    key_encoding: KeyEncoding = KeyEncoding()


class ClusteringResult(NamedTuple):
    labels: RowValues
    n_clusters: int
    core_indices: Vector
    model: CoreModel
    core_rows: Rows | da.Array | None = None
    deviation: RowValues | None = None
