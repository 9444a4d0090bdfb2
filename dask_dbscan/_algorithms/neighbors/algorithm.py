"""Exact nearest neighbors, and the k-distances that guide the choice of eps."""

import numpy as np

from dask_dbscan._algorithms.inputs import prepare_input, run_on_exact_values
from dask_dbscan._algorithms.keys.encoding import RowKeys, append_keys, encode_keys
from dask_dbscan._algorithms.tables import convert_table
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._spatial.geometry import Geometry, resolve_geometry
from dask_dbscan._spatial.index import NeighborLists, QuerySpec
from dask_dbscan._spatial.selection import build_index_with_warning
from dask_dbscan._utils.threads import Threads
from dask_dbscan._utils.types import (
    Boxsize,
    ColumnLike,
    Duration,
    MetricLike,
    MetricParameters,
    Rows,
    RowValues,
    TableLike,
)
from dask_dbscan._utils.validation import (
    get_column_names,
    validate_integer,
    validate_neighbor_count,
    validate_rows,
)


def find_nearest_neighbors(
    X: TableLike,
    k: int,
    metric: MetricLike = "euclidean",
    n_jobs: int | None = None,
    *,
    queries: TableLike | None = None,
    p: float | None = None,
    metric_params: MetricParameters | None = None,
) -> NeighborLists:
    """The true distances to, and the indices of, each in-memory row's k nearest other rows.

    With `queries`, their k nearest rows of `X`. A list with too few ends in infinite distances.
    """
    geometry = resolve_geometry(metric, p, metric_params, get_column_names(X))
    k, threads = validate_integer("k", k, 1), Threads(n_jobs)

    def embed_table(table: TableLike, first_row: int | None) -> Rows:
        rows = validate_rows(table, accept_sparse=True, allow_nan=geometry.metric.allows_nan)
        return geometry.embed(rows, None, first_row, threads)

    points = embed_table(X, 0)
    if queries is None:
        validate_neighbor_count("k", k, points.shape[0])
    query_points = None if queries is None else embed_table(queries, None)
    return find_nearest_points(points, k, geometry, threads, query_points)


def find_nearest_points(
    points: Rows, k: int, geometry: Geometry, threads: Threads, queries: Rows | None = None
) -> NeighborLists:
    """`find_nearest_neighbors` for embedded points, which may have keys."""
    index = build_index_with_warning(points, geometry, QuerySpec(n_neighbors=k), threads, None)
    reduced, indices = index.find_nearest(k, queries)
    np.minimum(indices, points.shape[0] - 1, out=indices)
    return NeighborLists(geometry.restore(reduced), indices)


def k_distances(
    X: TableLike,
    k: int,
    *,
    metric: MetricLike = "euclidean",
    p: float | None = None,
    metric_params: MetricParameters | None = None,
    boxsize: Boxsize | None = None,
    groups: ColumnLike | None = None,
    times: ColumnLike | None = None,
    time_eps: Duration | None = None,
    n_jobs: int | None = None,
    tile_rows: int | None = None,
    verbose: bool = False,
) -> RowValues:
    """Compute each row's distance to its k-th nearest other row.

    A row is core in DBSCAN if its k-distance for ``k = min_samples - 1`` is at most ``eps``.

    Parameters
    ----------
    X : array, DataFrame, sparse matrix or Dask collection of shape (n_samples, n_features)
        The rows. Of a GeoDataFrame or GeoSeries, the x and y of its points.
    k : int
        The rank of the neighbor, from 1 to ``n_samples - 1``.
    metric : str or callable, default="euclidean"
        As in `DBSCAN`.
    p : float, default=None
        The order of the Minkowski metric; None means 2.
    metric_params : dict, default=None
        Keyword arguments of the metric.
    boxsize, groups, times, time_eps
        As in `DBSCAN` and its `fit`. A row with fewer than `k` others in its group and time window
        has an infinite k-distance.
    n_jobs : int, default=None
        The number of local threads; None uses every core.
    tile_rows : int, default=None
        The maximum number of rows in a tile of a Dask job.
    verbose : bool, default=False
        Whether to display phases and progress.

    Returns
    -------
    ndarray, Dask array or Dask Series of shape (n_samples,)
        The distances, in the form of `X`.

    Examples
    --------
    >>> from dask_dbscan import k_distances
    >>> k_distances([[0], [1], [4]], 1)
    array([1., 1., 3.])
    """
    k, X = validate_integer("k", k, 1), convert_table(X, metric).X
    options = ExecutionOptions.from_parameters(X, n_jobs, tile_rows, verbose)
    geometry = resolve_geometry(metric, p, metric_params, get_column_names(X), boxsize)
    encoding, key_columns = encode_keys(X, RowKeys(groups, times), time_eps, geometry, options)
    geometry = encoding.apply_to(geometry)

    def measure_table(table: TableLike) -> RowValues:
        table = append_keys(table, key_columns, geometry, options)
        rows, blocks = prepare_input(table, geometry, options, n_neighbors=k)
        if rows is None:
            from dask_dbscan._algorithms.neighbors.tiled import compute_k_distances

            assert blocks is not None
            return compute_k_distances(blocks, geometry, options, k=k)
        distances = _compute_k_distances(rows, k, geometry, options.threads)
        return distances if blocks is None else blocks.to_input_collection(distances, "k_distance")

    return run_on_exact_values(measure_table, X, geometry.metric)[0]


def _compute_k_distances(rows: Rows, k: int, geometry: Geometry, threads: Threads) -> np.ndarray:
    validate_neighbor_count("k", k, rows.shape[0])
    points = geometry.embed(rows, None, 0, threads)
    index = build_index_with_warning(points, geometry, QuerySpec(n_neighbors=k), threads, None)
    graph, reduced = index.build_neighbor_graph(k), np.empty(rows.shape[0])
    reduced[graph.order] = graph.distances[:, -1]
    return np.fmax(geometry.restore(reduced), geometry.get_known_k_distances(points))
