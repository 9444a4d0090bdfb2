"""The properties of Parquet input that its Arrow schema lacks, and that the output must keep."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from dask_dbscan._io.crs import CRS
from dask_dbscan._io.errors import CRSError
from dask_dbscan._io.geometry import is_wkb

_SPARK_SCHEMA_KEY = b"org.apache.spark.sql.parquet.row.metadata"
# Readers prefer these lists of columns to Parquet's own, and would not see the labels.
_SCHEMA_KEYS = (b"ARROW:schema", b"parquet.avro.schema", b"avro.schema", b"iceberg.schema")


@dataclass(frozen=True)
class ParquetMetadata:
    footer: dict[bytes, bytes] = field(default_factory=dict)
    # The GeoArrow metadata of each column of the type GEOMETRY or GEOGRAPHY.
    native_geometries: dict[str, str] = field(default_factory=dict)
    # The boolean options of ParquetWriter that reproduce the input's time types.
    writer_flags: frozenset[str] = frozenset()
    # "name (type)" of each column whose logical type Arrow cannot write.
    unsupported_columns: tuple[str, ...] = ()

    @classmethod
    def merge(cls, items: Sequence[ParquetMetadata]) -> ParquetMetadata:
        """Describe the concatenation of files. A footer key with differing values is dropped."""
        first, footer = items[0], {}
        for key in dict.fromkeys(key for item in items for key in item.footer):
            values = [item.footer[key] for item in items if key in item.footer]
            if len(set(values)) == 1 or key == b"pandas":  # which differs in its range index
                footer[key] = values[0]
        if b"geo" in first.footer and len({item.footer.get(b"geo") for item in items}) > 1:
            footer[b"geo"] = _merge_geo([item.footer.get(b"geo", b"{}") for item in items])
        return cls(
            footer,
            first.native_geometries,
            first.writer_flags.intersection(*(item.writer_flags for item in items)),
            first.unsupported_columns,
        )

    def build_output_footer(self, schema: pa.Schema) -> dict[bytes, bytes]:
        """The footer for `schema`, which adds partition columns and labels to the input's."""
        footer = {key: value for key, value in self.footer.items() if key not in _SCHEMA_KEYS}
        if _SPARK_SCHEMA_KEY in footer:
            spark_schema = json.loads(footer[_SPARK_SCHEMA_KEY])
            # The last column has the labels, and may replace a column of the input.
            known = {entry["name"]: entry for entry in spark_schema["fields"]}
            known.pop(schema.names[-1], None)
            spark_schema["fields"] = [
                known.get(column.name) or _describe_spark_column(column) for column in schema
            ]
            footer[_SPARK_SCHEMA_KEY] = json.dumps(spark_schema).encode()
        return footer


def describe_geometries(schema: pa.Schema, crs_by_column: dict[str, CRS]) -> bytes:
    """GeoParquet's metadata. The first column is the primary one."""
    columns = {}
    for name, crs in crs_by_column.items():
        encoding = "WKB" if is_wkb(schema.field(name).type) else "point"
        columns[name] = {"encoding": encoding, "geometry_types": [], "crs": _get_projjson(crs)}
    geo = {"version": "1.1.0", "primary_column": next(iter(columns)), "columns": columns}
    return json.dumps(geo).encode()


def _get_projjson(crs: CRS) -> object:
    try:
        return crs.to_pyproj().to_json_dict() if crs.is_known else None
    except (CRSError, ModuleNotFoundError) as error:  # The labels are still worth writing.
        warnings.warn(f"The output has no CRS. {error}", stacklevel=2)
        return None


def _describe_spark_column(column: pa.Field) -> dict[str, object]:
    spark_type = "long" if column.type == pa.int64() else "string"
    return {"name": column.name, "type": spark_type, "nullable": True, "metadata": {}}


def _merge_geo(values: list[bytes]) -> bytes:
    """Make the geometry types and the bounding boxes of GeoParquet metadata cover every file."""
    documents = [json.loads(value) for value in values]
    for name, merged in documents[0].get("columns", {}).items():
        columns = [document.get("columns", {}).get(name, {}) for document in documents]
        types = [column.get("geometry_types", []) for column in columns]
        boxes = [np.reshape(column.get("bbox") or [], (2, -1)) for column in columns]
        merged["geometry_types"] = sorted(set().union(*types)) if all(types) else []  # [] is "any"
        merged.pop("bbox", None)
        # A box that crosses the antimeridian has low > high.
        if all(box.size == boxes[0].size > 0 and (box[0] <= box[1]).all() for box in boxes):
            merged["bbox"] = np.append(np.min(boxes, 0)[0], np.max(boxes, 0)[1]).tolist()
        for key in {"orientation", "covering"} & merged.keys():
            if any(column.get(key) != merged[key] for column in columns):
                del merged[key]
    return json.dumps(documents[0]).encode()
