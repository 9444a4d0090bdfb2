"""Writes the summary of a clustering as CSV, Parquet, GeoParquet, GeoJSON or GeoPackage."""

import io
import warnings
from collections.abc import Hashable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import fsspec.compression
import numpy as np
import pandas as pd
import pyarrow as pa

from dask_dbscan._io.destination import Destination
from dask_dbscan._io.inputs import InputFile
from dask_dbscan._io.locations import Location
from dask_dbscan._report.aggregates import AggregateSpec, get_time_zone
from dask_dbscan._report.dataset import Dataset
from dask_dbscan._report.labels import align_labels
from dask_dbscan._report.summary import compute_summary, prepare_aggregates, validate_hull
from dask_dbscan._utils.exceptions import warn_caller
from dask_dbscan._utils.optional_imports import import_optional
from dask_dbscan._utils.types import Boxsize, ColumnLike, MetricLike, TableLike

if TYPE_CHECKING:
    import geopandas

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_PARQUET_SUFFIXES = (".parquet", ".pq", ".geoparquet")
_GDAL_DRIVERS = {".geojson": "GeoJSON", ".json": "GeoJSON", ".gpkg": "GPKG"}
_GEOMETRY_SUFFIXES = (".geoparquet", *_GDAL_DRIVERS)
_FORMULA_START = r"^(?=\s*[=+\-@]|[\t\r])"


def validate_summary_output(
    path: str, inputs: Sequence[InputFile], overwrite: bool, hull: str | None = None
) -> Destination:
    """Raise now, before any work, the errors that writing a summary to `path` would raise."""
    location, suffixes = (
        Location.from_path(path),
        (*_DELIMITERS, *_PARQUET_SUFFIXES, *_GDAL_DRIVERS),
    )
    if location.suffix not in (_DELIMITERS if location.compression else suffixes):
        raise ValueError(
            f"{path}: a summary must end in one of {', '.join(suffixes)}. Only .csv and .tsv can "
            "be compressed."
        )
    validate_hull(hull)
    if location.suffix in _GEOMETRY_SUFFIXES:
        import_optional("geopandas", "geo")
    return Destination.validate(path, inputs, overwrite)


def write_summary(
    destination: Destination,
    X: TableLike,
    labels: ColumnLike,
    *,
    columns: Sequence[Hashable] | None = None,
    metric: MetricLike = "euclidean",
    boxsize: Boxsize | None = None,
    hull: str | None = None,
    aggregate: AggregateSpec | None = None,
    aggregate_columns: Mapping[Hashable, ColumnLike] | None = None,
    crs: object = None,
    scratch_directory: Path | None = None,
) -> int:
    """Compute and publish a summary, and return its number of clusters.

    As `cluster_summary`, except that `X` has only coordinates, in `crs`. The columns that
    `aggregate` names are in `aggregate_columns`, which may be a DataFrame.
    """
    aggregates, aggregated = prepare_aggregates(aggregate, aggregate_columns)
    crs = crs if find_spec("geopandas") else None  # Without geometry, the CRS has no use.
    dataset = Dataset(X, align_labels(X, labels) | aggregated, columns, metric, boxsize, crs)
    suffix = destination.location.suffix
    is_georeferenced = crs is not None and len(dataset.names) > 1
    has_points = suffix in _GEOMETRY_SUFFIXES or (suffix in _PARQUET_SUFFIXES and is_georeferenced)
    table = compute_summary(dataset, hull, aggregates, has_points).reset_index()
    with destination.write_atomically(scratch_directory) as path:
        if suffix in _PARQUET_SUFFIXES:
            table.to_parquet(path, index=False)
        elif suffix in _DELIMITERS:
            _write_text(_convert_durations(table), path)
        else:
            _write_features(_convert_durations(table), path, _GDAL_DRIVERS[suffix])
    return len(table)


def _convert_durations(table: pd.DataFrame) -> pd.DataFrame:
    """Text and GDAL have no type for durations, so they become seconds."""
    names = [name for name, dtype in table.dtypes.items() if dtype.kind == "m"]
    return table.assign(**{name: table[name].dt.total_seconds() for name in names})


def _write_text(table: pd.DataFrame, path: Path) -> None:
    """Write geometry as WKT. An apostrophe keeps a spreadsheet from evaluating text."""
    location = Location.from_path(path)
    if "geometry" in table:
        table = table.to_wkt(rounding_precision=-1)
    for name, values in table.items():
        if name != "geometry" and pd.api.types.infer_dtype(values) in ("string", "mixed"):
            table[name] = values.astype("string").str.replace(_FORMULA_START, "'", regex=True)
    table.columns = table.columns.str.replace(_FORMULA_START, "'", regex=True)
    with (
        path.open("wb") as raw,
        fsspec.compression.compr[location.compression](raw, mode="wb") as file,
    ):
        # With this line terminator, a field that contains a lone carriage return is quoted too.
        table.to_csv(
            file, sep=_DELIMITERS[location.suffix], index=False, lineterminator="\r\n", mode="wb"
        )


def _write_features(table: geopandas.GeoDataFrame, path: Path, driver: str) -> None:
    for name, values in table.items():
        if values.dtype.kind == "u" and (values.dropna().to_numpy() >= 2**63).any():
            table[name] = values.astype("string")  # GDAL's integers are signed.
        elif isinstance(values.dtype, pd.ArrowDtype) and values.dtype.kind == "M":
            table[name] = pa.array(values).to_pandas()  # Otherwise GDAL would receive text.
    options = {}
    if driver == "GeoJSON":
        table, options = _prepare_geojson(table), {"SIGNIFICANT_FIGURES": "17"}
        if table.crs is not None:  # GDAL reprojects, splits at the antimeridian and orients rings.
            options |= {"RFC7946": "YES", "COORDINATE_PRECISION": "17"}
    else:  # GeoPackage requires UTC.
        zoned = [name for name, dtype in table.dtypes.items() if get_time_zone(dtype)]
        table = table.assign(**{name: table[name].dt.tz_convert("UTC") for name in zoned})
    buffer = io.BytesIO()  # pyogrio would interpret "!", ";" and "?" in a path as in a URL.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        table.to_file(buffer, driver=driver, layer="clusters", index=False, layer_options=options)
    path.write_bytes(buffer.getbuffer())


def _prepare_geojson(table: geopandas.GeoDataFrame) -> geopandas.GeoDataFrame:
    if table.crs is None:
        if (np.abs(table.total_bounds) > [180, 90, 180, 90]).any():
            warn_caller(
                "GeoJSON holds longitude and latitude, but the input has no CRS, so its "
                "coordinates are written unchanged. Prefer .gpkg or .geoparquet for a summary."
            )
        return table.set_geometry(table.orient_polygons())
    # GDAL would take an edge that spans most longitudes for one across the antimeridian.
    return table.set_geometry(table.segmentize(90)) if table.crs.is_geographic else table
