"""LAS, LAZ and COPC point clouds, with x, y and z in the units of the survey."""

import zlib
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO, TYPE_CHECKING

import numpy as np
import pyarrow as pa

from dask_dbscan._io.conversion import convert_to_arrow
from dask_dbscan._io.crs import CRS
from dask_dbscan._io.errors import FormatError
from dask_dbscan._io.geometry import AXES
from dask_dbscan._io.locations import Location
from dask_dbscan._io.table import Fragment, ReadContext, Table, get_fragment_row_count
from dask_dbscan._utils.optional_imports import import_optional

if TYPE_CHECKING:
    import laspy
else:
    laspy = import_optional("laspy", "las")

# GeoTIFF's keys and values.
_MODEL_TYPE_KEY, _GEODETIC_KEY, _PROJECTED_KEY = 1024, 2048, 3072
_LINEAR_UNIT_KEY, _VERTICAL_UNIT_KEY = 3076, 4099
_PROJECTED_MODEL, _GEOCENTRIC_MODEL, _USER_DEFINED = 1, 3, 32767
_METRES_BY_UNIT = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}


class PointFragment(Fragment):
    @abstractmethod
    def load_points(self) -> laspy.ScaleAwarePointRecord: ...

    def load_columns(self, names: list[str]) -> pa.Table:
        return _convert_points(self.load_points(), names)


class LasFragment(PointFragment):
    def load_points(self) -> laspy.ScaleAwarePointRecord:
        with _open_las(self.location, self.use_threads) as (_, reader):
            reader.seek(self.first_row)
            points = reader.read_points(self.row_count)
            if len(points) != self.row_count:
                raise ValueError("it ends before its last point")
        return points


@dataclass
class LazChunkFragment(PointFragment):
    """Whole chunks of variable size, as in COPC. In those, lazrs 0.8 seeks to the wrong point."""

    byte_offset: int
    chunks: list[tuple[int, int]]  # (point count, byte count)

    def load_points(self) -> laspy.ScaleAwarePointRecord:
        import lazrs

        with _open_las(self.location) as (file, reader):
            header = reader.header
            points = laspy.ScaleAwarePointRecord.zeros(self.row_count, header=header)
            file.seek(self.byte_offset)
            content = file.read(sum(byte_count for _, byte_count in self.chunks))
            lazrs.decompress_points_with_chunk_table(
                content, _get_laszip_record(header), points.array.view(np.uint8), self.chunks
            )
        return points


def read_las(location: Location, context: ReadContext) -> Table:
    with _open_las(location) as (file, reader):
        header = reader.header
        step, row_count = get_fragment_row_count(header.point_format.size), header.point_count
        fragments = _plan_chunk_fragments(location, file, header, step) or [
            LasFragment(location, start, min(step, row_count - start))
            for start in range(0, row_count, step)
        ]
    # X, Y and Z are the stored integers; x, y and z have the header's scale and offset applied.
    attributes = [
        name for name in header.point_format.dimension_names if name not in ("X", "Y", "Z")
    ]
    one_point = laspy.ScaleAwarePointRecord.zeros(1, header=header)
    schema = _convert_points(one_point, [*AXES, *attributes]).schema
    crs = dict.fromkeys(AXES[:2], declared) if (declared := _find_crs(header)) else {}
    return Table(location.name, "las", schema, fragments, schema.names, list(AXES), crs=crs)


def read_header(location: Location) -> laspy.LasHeader:
    with _open_las(location) as (_, reader):
        return reader.header


def _plan_chunk_fragments(
    location: Location, file: IO[bytes], header: laspy.LasHeader, target_rows: int
) -> list[Fragment]:
    """Group the chunks of a LAZ file, if their size is variable."""
    if not (header.are_points_compressed and header.point_count):
        return []
    import lazrs

    vlr = lazrs.LazVlr(_get_laszip_record(header))
    if not vlr.uses_variable_size_chunks():
        return []
    file.seek(header.offset_to_point_data)
    chunks = lazrs.read_chunk_table(file, vlr)
    fragments: list[LazChunkFragment] = []
    first_row, byte_offset = 0, file.tell()
    for point_count, byte_count in chunks:
        if point_count and (not fragments or fragments[-1].row_count >= target_rows):
            fragments.append(LazChunkFragment(location, first_row, 0, byte_offset, []))
        if fragments:
            fragments[-1].row_count += point_count
            fragments[-1].chunks.append((point_count, byte_count))
        first_row, byte_offset = first_row + point_count, byte_offset + byte_count
    if first_row != header.point_count:
        raise ValueError(f"its chunks contain {first_row} of {header.point_count} points")
    return [*fragments]


def _get_laszip_record(header: laspy.LasHeader) -> bytes:
    return header.vlrs.get("LasZipVlr")[0].record_data


def _find_crs(header: laspy.LasHeader) -> CRS | None:
    """The CRS in a WKT record or in GeoTIFF keys. The header says which applies if both exist."""
    records, known = [*header.vlrs, *(header.evlrs or [])], laspy.vlrs.known
    texts = [item.string for item in records if isinstance(item, known.WktCoordinateSystemVlr)]
    wkt_crs = next((CRS.parse(text) for text in texts if text.strip("\0 '\"")), None)
    if wkt_crs and header.global_encoding.wkt:
        return wkt_crs
    directories = [item for item in records if isinstance(item, known.GeoKeyDirectoryVlr)]
    keys = {key.id: key.value_offset for item in directories for key in item.geo_keys}
    is_projected = _PROJECTED_KEY in keys or keys.get(_MODEL_TYPE_KEY) == _PROJECTED_MODEL
    code = keys.get(_PROJECTED_KEY if is_projected else _GEODETIC_KEY, 0)
    unit, vertical_unit = (
        _METRES_BY_UNIT.get(keys.get(key, 0)) for key in (_LINEAR_UNIT_KEY, _VERTICAL_UNIT_KEY)
    )
    if 0 < code < _USER_DEFINED:
        crs = CRS.parse(code)
    elif is_projected and unit and not wkt_crs:  # Only the unit of a custom projection is known.
        parameters = [item for item in records if isinstance(item, known.GeoDoubleParamsVlr)]
        checksum = zlib.crc32(b"".join(i.record_data_bytes() for i in directories + parameters))
        crs = CRS.parse(f'LOCAL_CS["custom projection {checksum:08x}",UNIT["unit",{unit!r}]]')
    else:
        return wkt_crs
    return replace(
        crs,
        declared_geographic=not is_projected and keys.get(_MODEL_TYPE_KEY) != _GEOCENTRIC_MODEL,
        declared_metres_per_unit=unit,
        declared_vertical_metres_per_unit=vertical_unit,
    )


@contextmanager
def _open_las(
    location: Location, use_threads: bool = False
) -> Iterator[tuple[IO[bytes], laspy.LasReader]]:
    backend = None if use_threads else laspy.LazBackend.Lazrs
    try:
        with location.open() as file, laspy.open(file, laz_backend=backend) as reader:
            yield file, reader
    except (laspy.LaspyException, RuntimeError, ValueError) as error:
        raise FormatError(
            f"{location.name} is not a complete LAS or LAZ file ({error}). Copy it again."
        ) from None


def _convert_points(points: laspy.ScaleAwarePointRecord, names: list[str]) -> pa.Table:
    return pa.table([convert_to_arrow(np.asarray(points[name])) for name in names], names=names)
