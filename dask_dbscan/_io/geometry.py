"""Decodes points from WKB and GeoArrow geometry columns, and encodes them as WKB."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dask_dbscan._io.errors import FieldError

AXES = ("x", "y", "z")

_GEOMETRY_TYPES = "Point LineString Polygon MultiPoint MultiLineString MultiPolygon".split()
_POINT_HINT = (
    "Only points can be clustered: replace each geometry by a point, such as its centroid, or "
    "select numeric columns."
)
_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())
_POINT_CODES = {2: 1, 3: 1001}  # by the number of axes
_EWKB_Z, _EWKB_SRID = 0x80000000, 0x20000000


def is_wkb(data_type: pa.DataType) -> bool:
    storage_type = getattr(data_type, "storage_type", data_type)
    return pa.types.is_dictionary(storage_type) or storage_type in _BINARY_TYPES


def encode_points(coordinates: np.ndarray) -> pa.Array:
    """ISO WKB of rows with 2 or 3 axes. A row with NaN is null."""
    records = np.empty(len(coordinates), _get_record_dtype(coordinates.shape[1]))
    records["byte_order"], records["code"] = 1, _POINT_CODES[coordinates.shape[1]]
    records["values"] = coordinates
    validity = pa.array(~np.isnan(coordinates).any(axis=1)).buffers()[1]
    buffers = [validity, pa.py_buffer(records.view(np.uint8))]
    array = pa.Array.from_buffers(pa.binary(records.itemsize), len(records), buffers)
    return array.cast(pa.binary())


def decode_points(column: pa.ChunkedArray, name: str) -> list[np.ndarray]:
    """The x, y and z arrays of a point column, with NaN where a point or an axis is absent."""
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    if is_wkb(array.type):
        array = array if array.type == pa.binary() else array.cast(pa.large_binary())
        return _view_uniform_wkb(array) or _decode_wkb(array.cast(pa.large_binary()), name)
    if pa.types.is_struct(array.type):
        children = dict(zip(array.type.names, array.flatten(), strict=True))
    elif pa.types.is_fixed_size_list(array.type):
        axes = AXES[: array.type.list_size]
        children = {axis: pc.list_element(array, index) for index, axis in enumerate(axes)}
    else:
        raise FieldError(name, 0, f"the type {array.type} does not encode points. {_POINT_HINT}")
    absent = pa.nulls(len(array), pa.float64())
    return [children.get(axis, absent).to_numpy(zero_copy_only=False) for axis in AXES]


def _get_record_dtype(axis_count: int) -> np.dtype:
    return np.dtype([("byte_order", "u1"), ("code", "<u4"), ("values", "<f8", axis_count)])


def _view_uniform_wkb(array: pa.Array) -> list[np.ndarray] | None:
    """Strided views of the axes, if every value is a little-endian ISO point of one size."""
    if array.null_count or not len(array):
        return None
    _, offset_buffer, data = array.buffers()
    offset_type = np.int32 if array.type == pa.binary() else np.int64
    offsets = np.frombuffer(offset_buffer, offset_type)[array.offset :][: len(array) + 1]
    for axis_count, code in _POINT_CODES.items():
        dtype = _get_record_dtype(axis_count)
        if (np.diff(offsets) == dtype.itemsize).all():
            records = np.frombuffer(data, dtype, len(array), offsets[0])
            if (records["byte_order"] == 1).all() and (records["code"] == code).all():
                return [*records["values"].T, np.broadcast_to(np.nan, len(array))][: len(AXES)]
    return None


def _decode_wkb(array: pa.Array, name: str) -> list[np.ndarray]:
    """Decode ISO and extended WKB: a byte order flag, a uint32 type, an optional SRID, doubles."""
    rows = np.flatnonzero(array.is_valid().to_numpy(zero_copy_only=False))
    coordinates = np.full((len(AXES), len(array)), np.nan)
    if not rows.size:
        return list(coordinates)
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[array.offset :]
    starts, stops = offsets[rows], offsets[rows + 1]

    def validate_rows(is_valid: np.ndarray) -> None:
        if not is_valid.all():
            problem = "the value is not valid WKB. Export the geometries again."
            raise FieldError(name, int(rows[is_valid.argmin()]), problem)

    def gather_values(dtype: str, positions: np.ndarray) -> np.ndarray:
        """Load one value per row from a view that has an item at every byte offset."""
        item_count = data.size - np.dtype(dtype).itemsize + 1
        values = np.ndarray(item_count, dtype, data, strides=(1,))[positions]
        values[big_endian_rows] = values[big_endian_rows].byteswap()
        return values

    validate_rows(stops - starts >= 5)
    byte_orders = np.frombuffer(data, np.uint8)[starts]
    validate_rows(byte_orders <= 1)
    big_endian_rows = np.flatnonzero(byte_orders == 0)
    codes = gather_values("<u4", starts + 1)
    dimensions, types = np.divmod(codes & 0xFFFF, 1000)  # ISO adds 1000 for Z and 2000 for M
    if (others := np.flatnonzero(types != 1)).size:
        type_name = dict(enumerate(_GEOMETRY_TYPES, 1)).get(types[others[0]], "collection or curve")
        raise FieldError(
            name, int(rows[others[0]]), f"the geometry is a {type_name}. {_POINT_HINT}"
        )
    has_z = (dimensions & 1 | codes & _EWKB_Z) > 0
    starts = starts + np.where(codes & _EWKB_SRID, 9, 5)
    validate_rows(stops - starts >= 16 + 8 * has_z)
    selection = rows if array.null_count else slice(None)
    coordinates[0, selection] = gather_values("<f8", starts)
    coordinates[1, selection] = gather_values("<f8", starts + 8)
    if has_z.any():
        z = gather_values("<f8", starts + 16 * has_z)
        coordinates[2, selection] = np.where(has_z, z, np.nan)
    return list(coordinates)
