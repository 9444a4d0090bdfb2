"""Converts point geometry, and Polars and Arrow tables, to pandas or Dask DataFrames of numbers."""

import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dask_dbscan._spatial.coordinates import find_latitude_longitude
from dask_dbscan._spatial.metrics import EARTH_RADIUS, Spherical, resolve_metric
from dask_dbscan._utils.exceptions import warn_caller
from dask_dbscan._utils.optional_imports import import_optional
from dask_dbscan._utils.types import MetricLike, TableLike
from dask_dbscan._utils.validation import POINT_COLUMNS, convert_to_pandas, has_geometry, is_dask

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd
    from pyproj import CRS

_MAX_PLAUSIBLE_DEGREES = 10
_METRES_PER_DEGREE = math.radians(EARTH_RADIUS)


class ConvertedTable(NamedTuple):
    X: TableLike
    crs: str | None = None  # of the columns x and y, if X was geometry with a CRS


def convert_table(
    X: TableLike, metric: MetricLike = "euclidean", eps: float | None = None
) -> ConvertedTable:
    """`X` as the columns x and y if it is geometry; as pandas if it is a Polars or Arrow table.

    For a spherical `metric`, x and y are the longitude and the latitude in that metric's unit.
    For any other, an `eps` that is implausible in the degrees of a geographic CRS gives a warning.
    """
    if not has_geometry(X):
        return ConvertedTable(convert_to_pandas(X))
    points = _get_points(X)
    coordinates, crs = _convert_points(points, _get_crs(points), metric)
    if eps is not None and crs is not None and crs.is_geographic and not _get_sphere(metric):
        _warn_if_metres(coordinates, eps)
    return ConvertedTable(coordinates, None if crs is None else crs.to_string())


def convert_queries(
    X: TableLike, metric: MetricLike, crs: str | None, feature_names: Sequence[Hashable] | None
) -> TableLike:
    """`convert_table` for `predict`: geometry takes the `crs` and `feature_names` of the fit."""
    if not has_geometry(X):
        return convert_to_pandas(X)
    points = _get_points(X)
    source = _get_crs(points)
    if is_dask(points) or len(points):
        if source is None and crs is not None:
            raise ValueError(
                "The model was fitted with a CRS, but X has none. Declare the CRS of X with "
                "X.set_crs(...); that of the model is its crs_ attribute."
            )
        if source is not None and crs is None and not _get_sphere(metric):
            raise ValueError(
                "X has a CRS, but the model was fitted without one, so their coordinates may not "
                "be comparable. Fit on geometry with a CRS, or pass X.get_coordinates()."
            )
    target = source and crs and import_optional("pyproj", "geo").CRS(crs)
    coordinates = _convert_points(points, target or source, metric)[0]
    names = [] if feature_names is None else list(feature_names)
    if len(names) == 2 and (axes := find_latitude_longitude(names)):
        return coordinates.rename(columns={"y": names[axes[0]], "x": names[axes[1]]})[names]
    return coordinates


def _get_points(X: TableLike) -> pd.Series | dd.Series:
    points = getattr(X, "geometry", X)
    return points if is_dask(points) else import_optional("geopandas", "geo").GeoSeries(points)


def _get_crs(points: pd.Series | dd.Series) -> CRS | None:
    if hasattr(points, "map_partitions"):
        from dask_dbscan._execution.dask_adapter import get_frame_meta

        return get_frame_meta(points.to_frame()).iloc[:, 0].array.crs
    return points.array.crs


def _get_sphere(metric: MetricLike) -> Spherical | None:
    resolved = resolve_metric(metric)
    return resolved if isinstance(resolved, Spherical) else None


def _convert_points(
    points: pd.Series | dd.Series, crs: CRS | None, metric: MetricLike
) -> tuple[pd.DataFrame | dd.DataFrame, CRS | None]:
    """The coordinates in `crs` or, for a spherical `metric`, its geographic CRS; and that CRS."""
    scale = 1.0
    if crs is not None and crs.is_geocentric:
        raise ValueError(
            "X has a geocentric CRS, in which x and y do not locate a point. Convert it with "
            "X.to_crs(4326), or pass X.get_coordinates(include_z=True)."
        )
    if crs is not None and (sphere := _get_sphere(metric)):
        crs = _get_geographic_crs(crs, sphere)
        scale = crs.axis_info[0].unit_conversion_factor / sphere.radians_per_unit
        scale = 1.0 if math.isclose(scale, 1) else scale  # WKT rounds the size of a degree.
    arguments = (_get_crs(points), crs, scale)
    if not hasattr(points, "map_partitions"):
        return _extract_coordinates(points, *arguments), crs
    meta = dict.fromkeys(POINT_COLUMNS, np.float64)
    return points.map_partitions(_extract_coordinates, *arguments, meta=meta), crs


def _get_geographic_crs(crs: CRS, sphere: Spherical) -> CRS:
    geographic = crs.geodetic_crs
    if geographic is None or geographic.ellipsoid is None:
        raise ValueError(
            f"metric={sphere.name!r} needs longitude and latitude, but the CRS of X, {crs.name}, "
            "is a local one. Use metric='euclidean', with eps in the unit of that CRS."
        )
    is_earth = math.isclose(geographic.ellipsoid.semi_major_metre, EARTH_RADIUS, rel_tol=0.01)
    if sphere.radius == EARTH_RADIUS and not is_earth:
        raise ValueError(
            f"metric={sphere.name!r} measures metres on the Earth, but the CRS of X is {crs.name}. "
            "Use metric='angular', with eps in degrees."
        )
    return geographic


def _extract_coordinates(
    points: pd.Series, declared_crs: CRS | None, crs: CRS | None, scale: float
) -> pd.DataFrame:
    """The CRS of a partition takes precedence over `declared_crs`, that of its Dask collection."""
    import pandas as pd

    shapely, geometries = import_optional("shapely", "geo"), np.asarray(points.array)
    type_ids = shapely.get_type_id(geometries)  # -1 if missing, 0 for a point
    if type_ids.max(initial=0) > 0:
        raise ValueError(
            f"X holds {geometries[type_ids.argmax()].geom_type} geometries, but only points can be "
            "clustered. Pass X.representative_point() or X.centroid for one point per row, or "
            "X.explode() for the parts of MultiPoints."
        )
    coordinates = shapely.get_coordinates(geometries)
    if len(coordinates) < len(geometries):
        raise ValueError(
            "X has missing or empty geometries. Drop those rows, as in "
            "X[~(X.geometry.isna() | X.geometry.is_empty)]."
        )
    source = points.array.crs or declared_crs
    if crs is not None and not crs.equals(source, ignore_axis_order=True):
        pyproj = import_optional("pyproj", "geo")
        transformer = pyproj.Transformer.from_crs(source, crs, always_xy=True)
        coordinates = np.column_stack(transformer.transform(*coordinates.T))
    coordinates *= scale
    return pd.DataFrame(coordinates, points.index, list(POINT_COLUMNS), copy=False)


def _warn_if_metres(coordinates: pd.DataFrame | dd.DataFrame, eps: float) -> None:
    """Warn if `eps` is at least `_MAX_PLAUSIBLE_DEGREES`, or at least 1 and spans all points."""
    if 1 <= eps < _MAX_PLAUSIBLE_DEGREES:
        extent = (coordinates.max() - coordinates.min()).max()
        is_plausible = eps < (extent.compute() if is_dask(extent) else extent)
    else:
        is_plausible = eps < 1
    if not is_plausible:
        warn_caller(
            f"The CRS of X is in degrees, so eps={eps:g} is about "
            f"{eps * _METRES_PER_DEGREE / 1000:,.0f} km. For eps in metres, use "
            "metric='great_circle'; for degrees on the sphere, metric='angular'."
        )
