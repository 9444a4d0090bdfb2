"""Writes labeled rows as Parquet or GeoParquet."""

import warnings
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from dask_dbscan._io.errors import format_names
from dask_dbscan._io.labeled_rows import LabeledRows
from dask_dbscan._io.points import Points
from dask_dbscan._io.table import LabeledFragment


class _WKBType(pa.ExtensionType):
    """Arrow writes this type as GEOMETRY or GEOGRAPHY. It need not be registered."""

    def __init__(self, storage_type: pa.DataType, serialized: bytes) -> None:
        self.serialized = serialized
        super().__init__(storage_type, "geoarrow.wkb")

    def __arrow_ext_serialize__(self) -> bytes:
        return self.serialized

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: pa.DataType, serialized: bytes) -> _WKBType:
        return cls(storage_type, serialized)


def write_parquet(path: Path, points: Points, labeled_fragments: Iterable[LabeledFragment]) -> None:
    metadata = points.table.parquet_metadata
    if metadata.unsupported_columns:
        warnings.warn(
            f"Arrow cannot write the logical type of {format_names(metadata.unsupported_columns)}. "
            "The output contains the same bytes without that type.",
            stacklevel=2,
        )
    rows = LabeledRows.from_points(points)
    schema = rows.schema.with_metadata(rows.build_footer())
    for index, field in enumerate(schema):
        geoarrow = metadata.native_geometries.get(field.name)
        if geoarrow and not isinstance(field.type, pa.BaseExtensionType):
            schema = schema.set(index, field.with_type(_WKBType(field.type, geoarrow.encode())))
    # Floats and points rarely repeat, so an attempt at a dictionary only costs time.
    repetitive = [
        field.name
        for field in schema
        if not (pa.types.is_floating(field.type) or field.name in rows.geometry_columns)
    ]
    flags = dict.fromkeys(metadata.writer_flags, True)
    with pq.ParquetWriter(path, schema, use_dictionary=repetitive, **flags) as writer:
        for table in rows.read_tables(labeled_fragments):
            writer.write_table(pa.table(table.columns, schema=schema))
