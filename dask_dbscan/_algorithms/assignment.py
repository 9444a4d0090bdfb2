"""The rules by which the core points of a model, or of one tile of it, label new points."""

from typing import NamedTuple

import numpy as np

from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._spatial.index import NO_ROW, QuerySpec, assign_min_labels
from dask_dbscan._spatial.selection import build_index
from dask_dbscan._utils.threads import SERIAL, Threads
from dask_dbscan._utils.types import Rows


class Assignment(NamedTuple):
    """Among several tiles, the smallest key and then the smallest core row decides the label."""

    labels: np.ndarray
    keys: np.ndarray  # infinite if there is no candidate
    indices: np.ndarray  # of the deciding core point


def assign_labels(
    geometry: Geometry,
    radius: float | None,
    points: Rows,
    labels: np.ndarray,
    reduced_radii: np.ndarray | None,
    queries: Rows,
    threads: Threads = SERIAL,
    device: str | None = None,
) -> Assignment:
    """Label embedded `queries` from the embedded core `points`.

    With one `radius`, a query takes the smallest label within it, like a border row of DBSCAN.
    With `reduced_radii`, it takes the label of the nearest core if it is within that core's radius.
    """
    query = QuerySpec(radius, 1, None if reduced_radii is None else 1)
    index = build_index(points, geometry, query, threads, device)
    if reduced_radii is None:
        pairs = index.find_components_in_radius(queries, geometry.reduce(radius), labels)
        result = assign_min_labels(np.full(queries.shape[0], -1), *pairs)
        return Assignment(result, np.where(result < 0, np.inf, result), np.zeros_like(result))
    distances, nearest = (column[:, 0] for column in index.find_nearest(1, queries))
    nearest = np.where(nearest == NO_ROW, 0, nearest)
    is_within = (distances <= reduced_radii[nearest]) & (distances < np.inf)
    return Assignment(np.where(is_within, labels[nearest], -1), distances, nearest)
