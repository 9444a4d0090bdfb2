"""Parquet and GeoParquet files, read a few row groups at a time."""

import json
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dask_dbscan._io import table
from dask_dbscan._io.conversion import is_numeric
from dask_dbscan._io.crs import CRS, DEFAULT_CRS
from dask_dbscan._io.errors import format_names
from dask_dbscan._io.locations import Location
from dask_dbscan._io.parquet_metadata import ParquetMetadata
from dask_dbscan._io.spool import SpooledFragment, spool_batches
from dask_dbscan._io.table import Fragment, ReadContext, Table

_UNSUPPORTED_TYPE = re.compile(r"field_id=\S+ (.+) \((Interval|Variant|BSON|Enum)\b")


@dataclass
class ParquetFragment(Fragment):
    row_groups: list[int]
    nanosecond_columns: list[str]  # the other INT96 columns are read in microseconds

    def load_columns(self, names: list[str]) -> pa.Table:
        columns: dict[str, pa.ChunkedArray] = {}
        nanosecond_names = [name for name in names if name in self.nanosecond_columns]
        other_names = [name for name in names if name not in nanosecond_names]
        for unit, selected in (("ns", nanosecond_names), ("us", other_names)):
            if selected:
                with _open_parquet(self.location, unit, buffer_size=0, pre_buffer=True) as file:
                    rows = file.read_row_groups(self.row_groups, selected, self.use_threads)
                columns |= {name: rows[name] for name in selected}
        return pa.table(columns)


def read_parquet(location: Location, context: ReadContext) -> Table:
    with _open_parquet(location) as file:
        schema, metadata = file.schema_arrow, file.metadata
    nanosecond_fields = _find_nanosecond_fields(location, metadata)
    schema = pa.schema((nanosecond_fields.get(old.name, old) for old in schema), schema.metadata)
    estimate_size = partial(_estimate_size, location, metadata)
    sizes = context.threads.map(estimate_size, range(metadata.num_row_groups))
    if max(sizes, default=0) <= table.MAX_FRAGMENT_FACTOR * table.FRAGMENT_BYTES:
        fragments = _group_row_groups(location, metadata, sizes, [*nanosecond_fields])
    else:  # a row group cannot be read from its middle, so a large one is copied in parts
        batches = _read_batches(location, sizes, schema, [*nanosecond_fields], context.use_threads)
        spools = spool_batches(batches, context.scratch_directory)
        fragments = [SpooledFragment(location, *spool) for spool in spools]
    return create_table(location, "parquet", schema, fragments, _read_metadata(metadata, schema))


def create_table(
    location: Location,
    format: str,
    schema: pa.Schema,
    fragments: list[Fragment],
    metadata: ParquetMetadata,
) -> Table:
    """A table that follows the metadata of pandas, GeoParquet and GeoArrow in an Arrow schema."""
    index_columns = (schema.pandas_metadata or {}).get("index_columns", [])
    numeric = [
        column.name
        for column in schema
        if is_numeric(column.type) and column.name not in index_columns
    ]
    result = Table(location.name, format, schema.remove_metadata(), fragments, numeric)
    result.parquet_metadata = metadata
    result.set_geometry_columns(_find_geometry_columns(schema, metadata))
    return result


@contextmanager
def _open_parquet(
    location: Location, int96_unit: str = "us", **options: object
) -> Iterator[pq.ParquetFile]:
    options = {"buffer_size": 2**20, "pre_buffer": False} | options  # for streaming a row group
    # Arrow reads the ranges that it needs; fsspec's cache would add up to 50 MB to each.
    open_remote = partial(location.filesystem.open, cache_type="none")
    with (pa.OSFile if location.is_local else open_remote)(location.path, "rb") as source:
        yield pq.ParquetFile(source, coerce_int96_timestamp_unit=int96_unit, **options)


def _read_metadata(metadata: pq.FileMetaData, schema: pa.Schema) -> ParquetMetadata:
    footer = (schema.metadata or {}) | (metadata.metadata or {})
    native_geometries, logical_types = {}, []
    for column in metadata.schema:
        logical_types.append(logical := json.loads(column.logical_type.to_json()))
        if logical["Type"] in ("Geometry", "Geography") and column.path in schema.names:
            geoarrow = {"crs": logical.get("crs") or DEFAULT_CRS}
            if logical["Type"] == "Geography":
                geoarrow["edges"] = logical.get("algorithm", "spherical")
            native_geometries[column.path] = json.dumps(geoarrow)
    # Each flag applies to every column of its type, so it is set only if all of them need it.
    flags = set()
    if _has_int96(metadata) and all(logical["Type"] != "Timestamp" for logical in logical_types):
        flags.add("use_deprecated_int96_timestamps")
    is_utc = [logical["isAdjustedToUTC"] for logical in logical_types if logical["Type"] == "Time"]
    if is_utc and all(is_utc):
        flags.add("write_time_adjusted_to_utc")
    unsupported = _UNSUPPORTED_TYPE.findall(str(metadata.schema))  # no API lists group types
    descriptions = tuple(f"{name} ({type_name})" for name, type_name in unsupported)
    return ParquetMetadata(footer, native_geometries, frozenset(flags), descriptions)


def _find_geometry_columns(schema: pa.Schema, metadata: ParquetMetadata) -> dict[str, CRS]:
    """The CRS of each GeoArrow, native and GeoParquet geometry column; the primary one is first."""
    definitions = {}
    for column in schema:
        extension = column.metadata or {}
        if extension.get(b"ARROW:extension:name", b"").startswith(b"geoarrow."):
            geoarrow = json.loads(extension.get(b"ARROW:extension:metadata") or "{}")
            definitions[column.name] = geoarrow.get("crs")
    for name, serialized in metadata.native_geometries.items():
        crs = json.loads(serialized)["crs"]
        referenced = metadata.footer.get(crs.removeprefix("projjson:").encode())
        definitions[name] = referenced.decode() if referenced else crs
    geo = json.loads(metadata.footer.get(b"geo", "{}"))
    for name, properties in geo.get("columns", {}).items():
        definitions[name] = properties.get("crs", definitions.get(name) or DEFAULT_CRS)
    names = sorted(schema.names, key=lambda name: name != geo.get("primary_column"))
    return {name: CRS.parse(definitions[name]) for name in names if name in definitions}


def _has_int96(metadata: pq.FileMetaData) -> bool:
    return any(column.physical_type == "INT96" for column in metadata.schema)


def _find_nanosecond_fields(location: Location, metadata: pq.FileMetaData) -> dict[str, pa.Field]:
    """The INT96 columns that need nanoseconds, and are in that unit's range (1677 to 2262).

    No Arrow type covers INT96, and Arrow wraps a date that is out of range without an error.
    """
    if not _has_int96(metadata):
        return {}
    inexact, out_of_range = set(), set()
    with (
        _open_parquet(location, "us", metadata=metadata) as coarse_file,
        _open_parquet(location, "ns", metadata=metadata) as fine_file,
    ):
        pairs = zip(coarse_file.schema_arrow, fine_file.schema_arrow, strict=True)
        fields = [fine for coarse, fine in pairs if fine != coarse]
        names = [field.name for field in fields]
        streams = (
            file.iter_batches(columns=names, use_threads=False) for file in (coarse_file, fine_file)
        )
        for coarse, fine in zip(*streams, strict=True):
            for field in fields:
                try:
                    converted = coarse[field.name].cast(field.type)
                except pa.ArrowInvalid:
                    converted = coarse[field.name].cast(field.type, safe=False)  # wraps too
                    out_of_range.add(field.name)
                if not converted.equals(fine[field.name]):
                    inexact.add(field.name)
    if truncated := sorted(inexact & out_of_range):
        warnings.warn(
            f"{location.name}: {format_names(truncated)} has dates outside 1677 to 2262, so its "
            "nanoseconds are truncated to microseconds.",
            stacklevel=2,
        )
    return {field.name: field for field in fields if field.name in inexact - out_of_range}


def _estimate_size(location: Location, metadata: pq.FileMetaData, index: int) -> int:
    """The bytes of a row group in memory, which can exceed its stored size by any factor."""
    group, size = metadata.row_group(index), 0
    for leaf_index, leaf in enumerate(metadata.schema if group.num_rows else ()):
        chunk = group.column(leaf_index)
        decoded_size = chunk.num_values * max(8, leaf.length)
        if leaf.physical_type == "BYTE_ARRAY" and "DICTIONARY" in str(chunk.encodings):
            options = {"read_dictionary": [leaf.path], "arrow_extensions_enabled": False}
            with _open_parquet(location, "us", metadata=metadata, **options) as file:
                decoded_size += _estimate_dictionary_size(file, index, chunk)
        elif "DELTA_BYTE_ARRAY" in chunk.encodings:  # stores common prefixes once
            with _open_parquet(location, metadata=metadata) as file:
                sample = next(file.iter_batches(100, [index], [leaf.path], use_threads=False))
            decoded_size += sample.nbytes * group.num_rows // len(sample)
        size += max(chunk.total_uncompressed_size, decoded_size)
    return size


def _estimate_dictionary_size(
    file: pq.ParquetFile, index: int, chunk: pq.ColumnChunkMetaData
) -> int:
    """The decoded bytes of a column chunk if every row had the dictionary's longest value.

    That bound reads only the first row. The rest is read if the bound alone would cause a copy.
    """

    def read_lengths(batch_rows: int) -> Iterator[tuple[pa.Array, pa.Array]]:
        for batch in file.iter_batches(batch_rows, [index], [chunk.path_in_schema], False):
            for array in _find_dictionaries(batch.to_struct_array()):
                yield pc.binary_length(array.dictionary), array.indices

    lengths, _ = next(read_lengths(1), ([0], None))
    bound = chunk.num_values * int(np.max(lengths, initial=0))
    max_size = table.MAX_FRAGMENT_FACTOR * table.FRAGMENT_BYTES
    if bound <= max_size:
        return bound
    size = sum(pc.sum(lengths.take(codes)).as_py() or 0 for lengths, codes in read_lengths(2**14))
    # The long values can be adjacent, so a copy takes its batch size from the bound.
    return size if size <= max_size else bound


def _find_dictionaries(array: pa.Array) -> Iterator[pa.DictionaryArray]:
    if isinstance(array, pa.DictionaryArray):
        yield array
    elif isinstance(array, pa.StructArray):
        for child in array.flatten():
            yield from _find_dictionaries(child)
    elif hasattr(array, "values"):  # a list or a map
        yield from _find_dictionaries(array.values)


def _group_row_groups(
    location: Location, metadata: pq.FileMetaData, sizes: list[int], nanosecond_columns: list[str]
) -> list[Fragment]:
    fragments: list[ParquetFragment] = []
    first_row = fragment_bytes = 0
    for index, size in enumerate(sizes):
        if row_count := metadata.row_group(index).num_rows:
            if not fragments or fragment_bytes >= table.FRAGMENT_BYTES:
                fragments.append(ParquetFragment(location, first_row, 0, [], nanosecond_columns))
                fragment_bytes = 0
            fragments[-1].row_groups.append(index)
            fragments[-1].row_count += row_count
            first_row, fragment_bytes = first_row + row_count, fragment_bytes + size
    return [*fragments]


def _read_batches(
    location: Location,
    sizes: list[int],
    schema: pa.Schema,
    nanosecond_columns: list[str],
    use_threads: bool,
) -> Iterator[pa.RecordBatch]:
    with (
        _open_parquet(location) as file,
        _open_parquet(location, "ns", metadata=file.metadata) as fine_file,
    ):
        for index, size in enumerate(sizes):
            row_bytes = size // max(1, file.metadata.row_group(index).num_rows)
            batch_rows = table.get_fragment_row_count(row_bytes)
            fine_batches = fine_file.iter_batches(batch_rows, [index], nanosecond_columns)
            for batch in file.iter_batches(batch_rows, [index], use_threads=use_threads):
                fine = next(fine_batches) if nanosecond_columns else batch
                columns = {name: batch[name] for name in schema.names}
                columns |= {name: fine[name] for name in nanosecond_columns}
                yield pa.record_batch(columns, schema=schema)
