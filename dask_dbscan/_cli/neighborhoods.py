"""The parameters that depend on the input: the unit of --eps, --scale, --boxsize and --time-eps."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import click
import numpy as np

from dask_dbscan._cli.methods import Method
from dask_dbscan._io.columns import find_column
from dask_dbscan._io.crs import CRS
from dask_dbscan._io.errors import CRSError, format_names
from dask_dbscan._io.points import Points
from dask_dbscan._io.table import Table
from dask_dbscan._spatial.coordinates import split_words
from dask_dbscan._spatial.metrics import EARTH_RADIUS, Metric, resolve_metric
from dask_dbscan._spatial.periodic import get_periods, validate_boxsize
from dask_dbscan._utils.optional_imports import import_optional

_SCALABLE_METRICS = ("euclidean", "l2", "manhattan", "cityblock", "l1", "minkowski", "p")
_LENGTH_METRICS = (*_SCALABLE_METRICS, "chebyshev", "infinity")  # in the units of the columns
# The distance of one meter on the Earth, or of one degree, under each spherical metric.
_SPHERICAL_FACTORS = {
    ("length", "great_circle"): 1.0,
    ("length", "haversine"): 1 / EARTH_RADIUS,
    ("angle", "great_circle"): math.radians(EARTH_RADIUS),
    ("angle", "haversine"): math.radians(1),
    ("angle", "angular"): 1.0,
}
_MAX_DISTORTION = 0.05


def validate_metric(method: Method) -> Metric:
    """Resolve the metric of `method`, and reject the options that have no meaning with it."""
    name, eps = method.metric, method.eps
    with _attribute_errors("--metric"):
        metric = resolve_metric(name)
    with _attribute_errors("--metric-params"):
        metric = _resolve_full_metric(method)
    if method.scales and (name not in _SCALABLE_METRICS or "metric_params" in method.parameters):
        raise click.UsageError(
            "--scale needs the metric euclidean, manhattan or minkowski, without --metric-params; "
            f"the metric is {name}."
        )
    with _attribute_errors("--boxsize"):
        validate_boxsize(get_boxsize(method.parameters), metric)
    if eps and eps.kind != "number" and "metric" in method.parameters:
        is_planar_length = eps.kind == "length" and name in _LENGTH_METRICS
        if not is_planar_length and (eps.kind, name) not in _SPHERICAL_FACTORS:
            raise click.UsageError(
                f"--metric {name} measures no {eps.kind}, but --eps is {eps.text}. Omit --metric, "
                "or give --eps as a plain number."
            )
    return metric


def choose_metric(method: Method, table: Table, candidates: Sequence[str]) -> Method:
    """Set the metric that the unit of --eps implies for coordinates among `candidates`."""
    if not method.eps or method.eps.kind == "number" or "metric" in method.parameters:
        return method
    if method.eps.kind == "angle":
        return method.replace_parameters(metric="angular")
    is_geographic = _is_geographic(table, candidates)
    return method.replace_parameters(metric="great_circle") if is_geographic else method


def bind_parameters(method: Method, points: Points) -> Method:
    """Convert --eps and --scale to the units of `points`, and validate the other parameters."""
    scales = {_find_coordinate(points, name): factor for name, factor in method.scales.items()}
    if (eps := method.eps) and (factor := _SPHERICAL_FACTORS.get((eps.kind, method.metric))):
        method = method.replace_parameters(eps=eps.value * factor)
    elif eps and eps.kind == "length":
        crs, unit = _get_projection(points, eps.text)
        method, vertical_ratio = method.replace_parameters(eps=eps.value / unit), 1.0
        with suppress(CRSError):  # A LAS file can state the unit of a CRS that PROJ does not know.
            vertical_ratio = (crs.get_vertical_metres_per_unit() or unit) / unit
            _warn_if_distorted(points, crs, unit)
        for name in points.columns:
            if name.rpartition(".")[2] == "z" and not math.isclose(vertical_ratio, 1, rel_tol=1e-5):
                scales[name] = scales.get(name, 1) * vertical_ratio
    if scales:
        method = _apply_scales(replace(method, scales=scales), points)
    if "metric_params" in method.parameters or method.metric in ("seuclidean", "mahalanobis"):
        with _attribute_errors("--metric-params"):
            _resolve_full_metric(method).validate(np.zeros((1, points.reader.width)))
    with _attribute_errors("--boxsize"):
        periods = validate_boxsize(get_boxsize(method.parameters), _resolve_full_metric(method))
        get_periods(periods, points.reader.width)
    if "time_eps" in method.parameters:
        _validate_time_eps(method, points)
    return method


def get_boxsize(parameters: Mapping[str, object]) -> np.ndarray | None:
    return None if (boxsize := parameters.get("boxsize")) is None else np.asarray(boxsize)


@contextmanager
def _attribute_errors(flag: str) -> Iterator[None]:
    """Report the library's ValueError about a parameter as an error in the option `flag`."""
    try:
        yield
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=flag) from None


def _resolve_full_metric(method: Method) -> Metric:
    p, parameters = (method.parameters.get(name) for name in ("p", "metric_params"))
    return resolve_metric(
        method.metric,
        p if isinstance(p, float) else None,
        parameters if isinstance(parameters, dict) else None,
    )


def _is_geographic(table: Table, columns: Sequence[str]) -> bool:
    if crs := table.get_crs(columns):
        return crs.is_geographic
    return any(split_words(name) & {"lat", "latitude"} for name in columns)


def _get_projection(points: Points, eps_text: str) -> tuple[CRS, float]:
    """The projected CRS of `points`, and its unit in meters."""
    crs, names = points.table.get_crs(points.columns), format_names(points.columns)
    if _is_geographic(points.table, points.columns):
        raise click.UsageError(
            f"--eps {eps_text} is a length, but the columns {names} are angles. Omit --metric and "
            "--p, which selects great_circle, or give --eps in degrees as a plain number."
        )
    if not crs or not (unit := crs.get_metres_per_unit()):
        raise click.UsageError(
            f"--eps {eps_text} has a unit, but the unit of the columns {names} is unknown: they "
            "have no CRS, and are not named latitude and longitude. Give --eps as a plain number "
            "in their unit or, if they are degrees on the Earth, add --metric great_circle."
        )
    return crs, unit


def _warn_if_distorted(points: Points, crs: CRS, unit: float) -> None:
    """Compare one unit of the projection with the distance on the ground, at the first row."""
    pyproj, projection = import_optional("pyproj", "geo"), crs.to_pyproj()
    axes = [name.rpartition(".")[2] for name in points.columns]
    geographic, ellipsoid = projection.geodetic_crs, projection.get_geod()
    has_plane = projection.is_projected and {"x", "y"} <= set(axes)
    if not (has_plane and geographic and ellipsoid) or points.integer_columns:
        return
    x, y = np.asarray(points.X[0], np.float64)[[axes.index("x"), axes.index("y")]]
    transformer = pyproj.Transformer.from_crs(projection, geographic, always_xy=True)
    angles = np.array(transformer.transform([x + 1, x, x], [y, y, y + 1]))
    longitudes, latitudes = np.degrees(angles * geographic.axis_info[0].unit_conversion_factor)
    ratios = np.array(ellipsoid.line_lengths(longitudes, latitudes)) / unit
    if abs((ratio := ratios[np.abs(ratios - 1).argmax()]) - 1) > _MAX_DISTORTION:
        warnings.warn(
            f"--eps is measured in the projection {crs.identifier}, in which 1 m is {ratio:.2f} m "
            "on the ground here. For true distances, transform the points to EPSG:4326.",
            stacklevel=2,
        )


def _find_coordinate(points: Points, name: str) -> str:
    """Resolve a name of --scale. The name of an axis also selects that axis of a geometry."""
    axes = {column.rpartition(".")[2]: column for column in points.table.geometry_axes}
    column = axes.get(name.lower(), "")
    with _attribute_errors("--scale"):
        column = column if column in points.columns else find_column(points.table, name)
        if column not in points.columns:
            coordinates = format_names(points.columns)
            raise ValueError(f"{name!r} is not among the coordinates {coordinates}. See --columns.")
    return column


def _apply_scales(method: Method, points: Points) -> Method:
    """Multiplying an axis by s is a weight of s^p in the Minkowski metric."""
    power = _resolve_full_metric(method).power
    if power == math.inf or "metric_params" in method.parameters:
        raise click.UsageError(
            f"The columns {format_names([*method.scales])} must be scaled, for --scale or for the "
            "vertical unit of the CRS. That needs a finite --p, and no --metric-params."
        )
    factors = [method.scales.get(name, 1.0) for name in points.columns]
    weights = (np.repeat(factors, points.reader.widths) ** power).tolist()
    return method.replace_parameters(metric="minkowski", p=power, metric_params={"w": weights})


def _validate_time_eps(method: Method, points: Points) -> None:
    time_eps, (name,) = method.parameters["time_eps"], method.columns["time_column"]
    if points.has_datetimes and not isinstance(time_eps, str):
        raise click.UsageError(
            f"--time-eps {time_eps} needs a unit, such as {time_eps}s or {time_eps}min, because "
            f"column {name!r} holds times."
        )
    if isinstance(time_eps, str) and not points.has_datetimes:
        raise click.UsageError(
            f"--time-eps {time_eps} has a unit, but column {name!r} holds plain numbers. Give "
            "--time-eps as a number in their unit, such as 300 for 5 minutes in seconds."
        )
