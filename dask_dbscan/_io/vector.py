"""GeoPackage and GeoJSON through GDAL, which streams the features as Arrow batches."""

import json
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dask_dbscan._io.conversion import convert_to_text, decode_dictionary, is_list, is_numeric
from dask_dbscan._io.crs import CRS
from dask_dbscan._io.errors import DatasetError, FormatError, format_names
from dask_dbscan._io.geometry import is_wkb
from dask_dbscan._io.labeled_rows import LabeledRows
from dask_dbscan._io.locations import Location
from dask_dbscan._io.points import Points
from dask_dbscan._io.spool import SpooledFragment, spool_batches
from dask_dbscan._io.table import (
    Fragment,
    LabeledFragment,
    Layer,
    ReadContext,
    Table,
    find_unused_name,
)
from dask_dbscan._utils.optional_imports import import_optional

pyogrio = import_optional("pyogrio", "geo")

_GDAL_ERRORS = (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError)
_DEFAULT_ID_COLUMN = "fid"
_MAX_DECIMAL_DIGITS = 15  # GDAL converts decimals to float64


def read_geopackage(location: Location, context: ReadContext) -> Table:
    return _read_layer(location, context, "gpkg")


def read_geojson(location: Location, context: ReadContext) -> Table:
    return _read_layer(location, context, "geojson")


def write_geopackage(path: Path, points: Points, fragments: Iterable[LabeledFragment]) -> None:
    layer = points.table.layer
    # Feature ids are unique only within one file.
    id_column = layer.id_column if layer and len(points.table.files) == 1 else None
    rows = LabeledRows.from_points(points, needs_geometry=True, id_column=id_column)
    options = {
        "FID": id_column or find_unused_name(_DEFAULT_ID_COLUMN, rows.schema.names),
        "GEOMETRY_NAME": rows.geometry_columns[0],
    }
    _write_layer(path, rows, fragments, "GPKG", options)


def write_geojson(path: Path, points: Points, fragments: Iterable[LabeledFragment]) -> None:
    rows = LabeledRows.from_points(points, needs_geometry=True)
    driver = "GeoJSON" if path.suffix.lower() == ".geojson" else "GeoJSONSeq"
    _write_layer(path, rows, fragments, driver, {"SIGNIFICANT_FIGURES": "17"})


def _read_layer(location: Location, context: ReadContext, format: str) -> Table:
    local_path = Path(location.copy_to_local(context.scratch_directory).path)
    is_json = format == "geojson"
    # As timestamps, GDAL would truncate times to milliseconds and assume UTC without a zone.
    options = {"datetime_as_string": True} | ({"DATE_AS_STRING": "YES"} if is_json else {})
    try:
        with (
            _use_plain_path(local_path) as path,
            pyogrio.open_arrow(
                path,
                name := None if is_json else _select_layer(path, context.options.dataset, location),
                return_fids=True,
                use_pyarrow=True,
                **options,
            ) as (metadata, reader),
        ):
            schema = _rename_generated_columns(reader.schema, is_json)
            batches = (pa.record_batch(batch.columns, schema=schema) for batch in reader)
            spools = spool_batches(batches, context.scratch_directory)
            fragments: list[Fragment] = [SpooledFragment(location, *spool) for spool in spools]
    except _GDAL_ERRORS as error:
        reason = str(error).partition(";")[0].replace(path, location.name)
        raise FormatError(
            f"{location.name} is not a complete {'GeoJSON' if is_json else 'GeoPackage'} file "
            f"({reason}). Export it again."
        ) from None
    id_column, *attributes = schema
    numeric = [column.name for column in attributes if is_numeric(column.type)]
    if is_json:  # Beside a property named id, GDAL takes the feature ids from that.
        is_hidden = id_column.name != "id" or _has_row_indices(fragments, "id")
    else:
        is_hidden = id_column.name == _DEFAULT_ID_COLUMN
    table = Table(
        location.name, format, schema.remove(0) if is_hidden else schema, fragments, numeric
    )
    table.layer = Layer(name, id_column.name) if name else None
    if metadata["geometry_type"]:
        extension = reader.schema[-1].metadata.get(b"ARROW:extension:metadata") or "{}"
        definition = json.loads(extension).get("crs")
        is_undefined = re.match(r'\w+\["Undefined ', metadata["crs"] or "")
        table.set_geometry_columns(
            {schema[-1].name: CRS.parse(None if is_undefined else definition)}
        )
    return table


@contextmanager
def _use_plain_path(path: Path) -> Iterator[str]:
    """A path to read or create `path`. pyogrio would interpret "!", ";" and "?" as in a URL."""
    if not re.search("[!;?]", str(path)):
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as directory:
        copy = Path(directory, f"layer{path.suffix}")
        if path.exists():
            shutil.copyfile(path, copy)
        yield str(copy)
        if not path.exists():
            shutil.move(copy, path)


def _select_layer(path: str, requested: str | None, location: Location) -> str:
    """The `requested` layer, or else the only one that may have points."""
    geometry_types = dict(pyogrio.list_layers(path).tolist())
    spatial = [name for name, kind in geometry_types.items() if kind]
    with_points = [
        name
        for name in spatial
        if re.match("(Measured )?(3D )?Point|Unknown", geometry_types[name])
    ]
    candidates = [requested] if requested else with_points or spatial or list(geometry_types)
    if len(candidates) == 1 and candidates[0] in geometry_types:
        return candidates[0]
    problem = (
        f"has no layer {requested!r}" if requested else "does not have exactly one point layer"
    )
    raise DatasetError(
        f"{location.name} {problem}. Select one of its layers: {format_names([*geometry_types])}."
    )


def _rename_generated_columns(schema: pa.Schema, is_json: bool) -> pa.Schema:
    """Name the first column `id` in GeoJSON, and the last one `geometry`, as GeoPandas does."""
    if is_json:
        schema = schema.set(0, schema[0].with_name(find_unused_name("id", schema.names[1:])))
    if (schema[-1].metadata or {}).get(b"ARROW:extension:name") == b"geoarrow.wkb":
        name = find_unused_name("geometry", schema.names[:-1])
        schema = schema.set(len(schema) - 1, pa.field(name, schema[-1].type))
    return schema.remove_metadata()


def _has_row_indices(fragments: list[Fragment], name: str) -> bool:
    """Whether the ids are those that GDAL gives to features without one."""
    return all(
        np.array_equal(item.read_columns([name])[name], item.first_row + np.arange(item.row_count))
        for item in fragments
    )


def _write_layer(
    path: Path,
    rows: LabeledRows,
    fragments: Iterable[LabeledFragment],
    driver: str,
    layer_options: dict[str, str],
) -> None:
    geometry_name, table = rows.geometry_columns[0], rows.points.table
    id_column = layer_options.get("FID")
    errors: list[BaseException] = []

    def read_batches() -> Iterator[pa.RecordBatch]:
        try:
            for labeled in rows.read_tables(fragments):
                yield from _convert_columns(labeled, id_column).to_batches()
        except BaseException as error:  # GDAL would replace it by a generic error
            errors.append(error)

    schema = _convert_columns(rows.schema.empty_table(), id_column).schema
    crs = rows.crs[geometry_name]
    # pyogrio warns of an unknown CRS.
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),
        _use_plain_path(path) as plain_path,
    ):
        pyogrio.write_arrow(
            pa.RecordBatchReader.from_batches(schema, read_batches()),
            plain_path,
            layer=table.layer.name if table.layer else path.stem,
            driver=driver,
            geometry_name=geometry_name,
            geometry_type=rows.get_geometry_type(),
            crs=crs.definition if crs.is_known else None,
            layer_options=layer_options,
        )
    if errors:
        raise errors[0]


def _convert_columns(rows: pa.Table, id_column: str | None) -> pa.Table:
    """Convert the types that GDAL does not write, or alters, to text.

    Only a GeoPackage has an `id_column`, and a type for times.
    """
    for index, name in enumerate(rows.column_names):
        column, metadata = decode_dictionary(rows[index]), None
        if name == id_column:  # GDAL writes to this array, so it must not be memory-mapped.
            column = pa.array(column.to_numpy().copy())
        elif pa.types.is_timestamp(column.type):  # GDAL would drop a named time zone.
            zone = "Z" if column.type.tz else ""
            utc = column.cast(pa.timestamp(column.type.unit))
            column = pc.strftime(utc, f"%Y-%m-%dT%H:%M:%S{zone}")
            metadata = {"GDAL:OGR:type": "DateTime"} if id_column else None
        elif is_wkb(column.type):
            column = column.cast(pa.large_binary())
        elif not _is_supported(column.type):
            column = convert_to_text(column.combine_chunks())
        rows = rows.set_column(index, pa.field(name, column.type, metadata=metadata), column)
    return rows


def _is_supported(data_type: pa.DataType) -> bool:
    if is_list(data_type):
        return _is_supported(data_type.value_type)
    return not (
        pa.types.is_nested(data_type)
        or pa.types.is_duration(data_type)
        or getattr(data_type, "precision", 0) > _MAX_DECIMAL_DIGITS
        or data_type in (pa.null(), pa.uint64(), pa.uuid())
    )
