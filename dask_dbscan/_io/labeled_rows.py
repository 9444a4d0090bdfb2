"""The input's rows with their labels as Arrow tables, for the formats that have column types."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dask_dbscan._io.crs import CRS, DEFAULT_CRS
from dask_dbscan._io.errors import ColumnError
from dask_dbscan._io.geometry import AXES, decode_points, encode_points, is_wkb
from dask_dbscan._io.parquet_metadata import describe_geometries
from dask_dbscan._io.points import Points
from dask_dbscan._io.prefetch import map_prefetched
from dask_dbscan._io.table import LabeledFragment, find_unused_name
from dask_dbscan._io.text_types import cast_column, infer_text_column_types
from dask_dbscan._spatial.coordinates import find_latitude_longitude


@dataclass(frozen=True)
class LabeledRows:
    points: Points
    stored_fields: list[pa.Field]
    point_axes: list[str]  # the source of a geometry column that the output adds
    schema: pa.Schema  # the stored fields, any added geometry, and the labels
    crs: dict[str, CRS]  # by geometry column, with the primary one first

    @classmethod
    def from_points(
        cls, points: Points, needs_geometry: bool = False, id_column: str | None = None
    ) -> LabeledRows:
        """A point cloud with a CRS gets a geometry column, since nothing else can carry the CRS.

        `needs_geometry` ensures a primary geometry column in WKB. `id_column` is written even if
        the table's schema hides it.
        """
        table = points.table
        types = infer_text_column_types(points)
        fields = [item.with_type(types.get(item.name, item.type)) for item in table.output_schema]
        if id_column and id_column not in table.schema.names:
            fields.insert(0, pa.field(id_column, pa.int64()))
        axes: list[str] = []
        crs, added = {name: table.crs[name] for name in table.geometry_columns}, []
        if not crs and (needs_geometry or table.get_crs(AXES)):
            axes, axes_crs = _find_point_axes(points)
            name = find_unused_name("geometry", table.schema.names)
            crs, added = {name: axes_crs}, [pa.field(name, pa.binary())]
        elif needs_geometry and not is_wkb(table.get_type(name := table.geometry_columns[0])):
            axes = [f"{name}.{axis}" for axis in AXES[: 2 + _has_z(points, name)]]
            fields = [field for field in fields if field.name != name]
            added = [pa.field(name, pa.binary())]
        schema = pa.schema([*fields, *added, (table.label_column, pa.int64())])
        return cls(points, fields, axes, schema, crs)

    @property
    def geometry_columns(self) -> list[str]:
        return list(self.crs)

    def get_geometry_type(self) -> str:
        """GDAL's name. Rows that were not clustered on the geometry may have any type."""
        points, name = self.points, self.geometry_columns[0]
        if self.point_axes:
            return "Point Z" if len(self.point_axes) == len(AXES) else "Point"
        if points.excluded_row_count or f"{name}.x" not in points.columns:
            return "Unknown"
        return "Point Z" if _has_z(points, name) else "Point"

    def build_footer(self) -> dict[bytes, bytes]:
        """The input's metadata. Unless that is Parquet's, it gains GeoParquet's if it has none."""
        table = self.points.table
        footer = table.parquet_metadata.build_output_footer(self.schema)
        if self.crs and b"geo" not in footer and table.format != "parquet":
            footer[b"geo"] = describe_geometries(self.schema, self.crs)
        return footer

    def read_tables(self, fragments: Iterable[LabeledFragment]) -> Iterator[pa.Table]:
        return map_prefetched(self._read_table, fragments, self.points.execution.threads)

    def _read_table(self, item: LabeledFragment) -> pa.Table:
        fragment, fields = item.fragment, self.stored_fields
        rows = fragment.read_columns([*dict.fromkeys([f.name for f in fields] + self.point_axes)])
        columns = [cast_column(rows[field.name], field, fragment) for field in fields]
        if self.point_axes:
            columns.append(encode_points(fragment.convert_values(rows.select(self.point_axes))))
        return pa.table([*columns, item.labels], schema=self.schema)


def _find_point_axes(points: Points) -> tuple[list[str], CRS]:
    """The x, y and perhaps z columns of a table without geometries, and their CRS."""
    table, columns = points.table, points.columns
    if table.format in ("las", "ply") and table.coordinate_columns:
        return table.coordinate_columns, table.get_crs(AXES) or CRS.parse(None)
    if len(columns) < 2 or points.reader.width != len(columns):
        raise ColumnError(
            f"{table.name} has no geometry column, and its coordinates are not separate x and y "
            "columns. Write CSV or Parquet."
        )
    if points.is_spherical:
        return columns[::-1], CRS.parse(DEFAULT_CRS)
    latitude, longitude = find_latitude_longitude([*columns, ""]) or (1, 0)
    return [columns[longitude], columns[latitude]], CRS.parse(None)


def _has_z(points: Points, name: str) -> bool:
    first = points.table.fragments[:1]
    axes = (decode_points(fragment.read_columns([name])[name], name) for fragment in first)
    return any(np.isfinite(z).any() for _, _, z in axes)
