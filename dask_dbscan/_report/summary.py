"""The size, center, extent, hull and aggregates of each cluster, as one table."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
import scipy.sparse

from dask_dbscan._report.aggregates import (
    Aggregate,
    AggregateSpec,
    decode_results,
    encode_column,
    make_aggregate_statistic,
    prepare_column,
    validate_aggregate,
)
from dask_dbscan._report.dataset import Dataset, resolve_column_names
from dask_dbscan._report.extents import (
    Extents,
    compute_extents,
    get_cyclic_periods,
    make_extent_statistics,
)
from dask_dbscan._report.hulls import compute_concave_hulls, repair_geometries, wrap_hulls
from dask_dbscan._report.labels import align_labels
from dask_dbscan._report.statistics import Selection, reduce_clusters
from dask_dbscan._utils.optional_imports import import_optional
from dask_dbscan._utils.types import Boxsize, ColumnLike, MetricLike, TableLike
from dask_dbscan._utils.validation import (
    convert_to_pandas,
    get_column_names,
    has_geometry,
)

if TYPE_CHECKING:
    import geopandas

type Hull = Literal["convex", "concave"]


def cluster_summary(
    X: TableLike,
    labels: ColumnLike,
    *,
    columns: Sequence[Hashable] | None = None,
    metric: MetricLike = "euclidean",
    boxsize: Boxsize | None = None,
    hull: Hull | None = None,
    aggregate: AggregateSpec | None = None,
) -> pd.DataFrame:
    """Compute the size, center and extent of each cluster, and optionally hulls and aggregates.

    Parameters
    ----------
    X : array, sparse matrix, table or Dask collection of shape (n_samples, n_features)
        The coordinates, or point geometry, and any columns to aggregate. Dask data is reduced on
        the workers.
    labels : array or Series of shape (n_samples,)
        Integers, with -1 for noise. A Series must be in the order of ``X``.
    columns : sequence of str, default=None
        The names of all columns. By default, those of a table, or ``x0``, ``x1``, ...
    metric : str or callable, default="euclidean"
        With a spherical metric, the center is the mean on the sphere.
    boxsize : float or sequence of float, default=None
        As in ``DBSCAN``. The center is in the box, and the extent surrounds it, so the minimum of
        a cluster that wraps is below 0, or its maximum is above the period.
    hull : {"convex", "concave"}, default=None
        Adds each cluster's outline, seen from above, as the ``geometry`` of a GeoDataFrame.
        Requires the ``geo`` extra.
    aggregate : dict, default=None
        The functions to apply to columns of ``X``, as in ``{"speed": ["mean", "max"]}``: min, max,
        sum, mean, std, count, nunique, first and last. These columns are not coordinates.

    Returns
    -------
    pandas.DataFrame or geopandas.GeoDataFrame
        One row per cluster, indexed by label, without noise. The columns are ``size``, then
        ``NAME_centre`` (the mean), ``NAME_min`` and ``NAME_max`` for each coordinate, then
        ``COLUMN_FUNCTION`` for each aggregate.

    Examples
    --------
    >>> from dask_dbscan import cluster_summary
    >>> cluster_summary([[0.0], [1.0], [9.0]], [0, 0, -1], columns=["x"]).to_dict("records")
    [{'size': 2, 'x_centre': 0.5, 'x_min': 0.0, 'x_max': 1.0}]
    >>> cluster_summary([[0.0], [9.0]], [0, 0], columns=["x"], boxsize=10).to_dict("records")
    [{'size': 2, 'x_centre': 9.5, 'x_min': 9.0, 'x_max': 10.0}]
    """
    validate_hull(hull)
    values: dict[Hashable, ColumnLike] = {}
    if aggregate is not None:
        X, columns, values = _split_aggregated_columns(X, columns, aggregate)
    aggregates, aggregated = prepare_aggregates(aggregate, values)
    row_values = align_labels(X, labels) | aggregated
    dataset = Dataset(X, row_values, columns, metric, boxsize, shift_integers=False)
    return compute_summary(dataset, hull, aggregates)


def validate_hull(hull: str | None) -> None:
    if hull not in (None, "convex", "concave"):
        raise ValueError(f"hull must be 'convex', 'concave' or None; got {hull!r}.")
    if hull:
        import_optional("geopandas", "geo")


def _split_aggregated_columns(
    X: TableLike, columns: Sequence[Hashable] | None, aggregate: AggregateSpec
) -> tuple[TableLike, Sequence[Hashable] | None, dict[Hashable, ColumnLike]]:
    """The coordinates with their names, and the aggregated columns."""
    table: pd.DataFrame = convert_to_pandas(X)  # or an array
    if has_geometry(table):
        _validate_aggregate_names(aggregate, get_column_names(table) or [])
        return table, columns, {name: table[name] for name in aggregate}
    if (own_names := get_column_names(table)) is None and np.ndim(table) != 2:
        raise ValueError("aggregate needs a table or a 2-D array as X, with its other columns.")
    table = np.asarray(table) if isinstance(table, list | tuple) else table
    table = table.tocsr() if scipy.sparse.issparse(table) else table
    width = table.shape[1] if own_names is None else len(own_names)
    names = resolve_column_names(own_names if columns is None else columns, width)
    _validate_aggregate_names(aggregate, names)

    def select_columns(indices: int | list[int]) -> pd.DataFrame | pd.Series:
        if own_names is None:
            is_sparse_column = scipy.sparse.issparse(table) and isinstance(indices, int)
            return table[:, [indices]].toarray()[:, 0] if is_sparse_column else table[:, indices]
        return table[
            own_names[indices] if isinstance(indices, int) else [own_names[i] for i in indices]
        ]

    if not (kept := [index for index, name in enumerate(names) if name not in aggregate]):
        raise ValueError("aggregate names every column of X, which leaves no coordinates.")
    values = {name: select_columns(names.index(name)) for name in aggregate}
    return select_columns(kept), [names[index] for index in kept], values


def _validate_aggregate_names(aggregate: AggregateSpec, names: Sequence[Hashable]) -> None:
    validate_aggregate(aggregate, dict.fromkeys(names, np.dtype(object)))


def prepare_aggregates(
    aggregate: AggregateSpec | None, values: Mapping[Hashable, ColumnLike] | None
) -> tuple[list[Aggregate], dict[str, ColumnLike]]:
    """The validated aggregates, and their columns for a `Dataset`."""
    if aggregate is None or values is None:
        return [], {}
    columns = {name: prepare_column(values[name]) for name in aggregate}
    aggregates = validate_aggregate(aggregate, {name: c.dtype for name, c in columns.items()})
    keys = {item.column: item.column_key for item in aggregates}
    return aggregates, {key: encode_column(columns[name]) for name, key in keys.items()}


def compute_summary(
    dataset: Dataset, hull: str | None, aggregates: Sequence[Aggregate], center_points: bool = False
) -> pd.DataFrame:
    """The summary table. With `center_points` and no `hull`, the centers are its geometry."""
    if (hull or center_points) and len(dataset.names) < 2:
        raise ValueError("A hull or a point needs two coordinates, but X has one column.")
    statistics = make_extent_statistics(dataset, dataset.sphere, hull is not None)
    statistics |= {item.name: make_aggregate_statistic(item) for item in aggregates}
    tables = reduce_clusters(dataset, statistics)
    extents = compute_extents(dataset, tables)
    table = _build_extent_table(dataset, extents)
    for item in aggregates:
        table[item.name] = decode_results(item, tables[item.name], table.index)
    if hull == "concave":
        _replace_convex_hulls(dataset, extents)
    return _add_geometry(dataset, table, extents) if hull or center_points else table


def _build_extent_table(dataset: Dataset, extents: Extents) -> pd.DataFrame:
    values = np.stack([extents.centers, extents.minima, extents.maxima], axis=2)
    table = pd.DataFrame(
        values.reshape(len(values), 3 * len(dataset.names)),
        index=pd.Index(extents.labels, name="cluster"),
        columns=[f"{name}_{key}" for name in dataset.names for key in ("centre", "min", "max")],
    )
    for axis in [] if dataset.origin is None else np.flatnonzero(dataset.origin).tolist():
        offset = dataset.get_offset(axis)
        table.isetitem(3 * axis, values[:, axis, 0] + offset)
        for index in (1, 2):  # The extremes are exact as integers.
            integers = values[:, axis, index].astype(np.int64).astype(object) + offset
            table.isetitem(3 * axis + index, pd.to_numeric(integers))
    table.insert(0, "size", extents.sizes)
    return table


def _replace_convex_hulls(dataset: Dataset, extents: Extents) -> None:
    """Points, lines, triangles and the hulls around a pole stay convex."""
    import shapely

    hulls, periods = extents.hulls, get_cyclic_periods(dataset)
    assert hulls is not None
    mask = (shapely.get_dimensions(hulls) == 2) & (extents.sizes > 3) & ~extents.is_polar
    starts = None if periods is None else extents.starts[mask]
    selection = Selection(extents.labels[mask], starts, periods)
    hulls[mask] = compute_concave_hulls(dataset, selection, extents.sizes[mask], hulls[mask])


def _add_geometry(
    dataset: Dataset, table: pd.DataFrame, extents: Extents
) -> geopandas.GeoDataFrame:
    import geopandas
    import shapely

    axes, sphere, crs = list(dataset.plane_axes or (0, 1)), dataset.sphere, dataset.crs
    shapes = shapely.points(extents.centers[:, axes]) if extents.hulls is None else extents.hulls
    if (periods := get_cyclic_periods(dataset)) is not None:
        is_sky = dataset.metric == "angular" and (extents.minima[:, axes[0]] >= 0).all()
        is_centered = dataset.globe and not is_sky
        shapes = wrap_hulls(
            shapes, -periods[axes] / 2 if is_centered else np.zeros(2), periods[axes]
        )
    if dataset.metric == "haversine":
        shapes = repair_geometries(shapely.transform(shapes, np.degrees))
    if (origin := dataset.origin) is not None:
        shapes = repair_geometries(shapely.transform(shapes, lambda points: points + origin[axes]))
    if crs is None and sphere and dataset.metric != "angular":
        crs = "EPSG:4326"
    geometry = geopandas.array.from_shapely(shapes, crs)
    return geopandas.GeoDataFrame(table, geometry=geometry)
