"""The vertices of ASCII and binary PLY files."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from dask_dbscan._io.arrays import StoredArray, build_array_table
from dask_dbscan._io.conversion import convert_to_arrow
from dask_dbscan._io.errors import FormatError, ReadError
from dask_dbscan._io.geometry import AXES
from dask_dbscan._io.locations import Location
from dask_dbscan._io.spool import SpooledFragment, spool_batches
from dask_dbscan._io.table import Fragment, ReadContext, Table

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPE_ALIASES = {
    **{"char": "int8", "short": "int16", "int": "int32", "float": "float32"},
    **{"uchar": "uint8", "ushort": "uint16", "uint": "uint32", "double": "float64"},
}
_MAX_LINE_LENGTH = 2**16
_LINES_PER_BATCH = 2**16


@dataclass
class _Element:
    name: str
    count: int
    properties: list[tuple[str, np.dtype]] = field(default_factory=list)
    has_lists: bool = False


def read_ply(location: Location, context: ReadContext) -> Table:
    stored_file = location.copy_to_local(context.scratch_directory)
    try:
        with open(stored_file.path, "rb") as file:
            is_ascii, elements = _parse_header(file)
            index = [element.name for element in elements].index("vertex")
            *preceding, vertices = elements[: index + 1]
            if vertices.has_lists or any(item.has_lists and not is_ascii for item in preceding):
                raise ReadError(
                    f"{location.name} has a list property in or before its vertices. Export it "
                    "again with only scalar vertex properties."
                )
            if is_ascii:
                table = _read_ascii(file, preceding, vertices, location, context)
            else:
                table = _read_binary(file, preceding, vertices, location, stored_file)
    except ReadError:
        raise
    except (ValueError, TypeError, LookupError) as error:
        raise FormatError(
            f"{location.name} is not a complete PLY file with vertices ({error}). Export it again."
        ) from None
    table.coordinate_columns = [axis for axis in AXES if axis in table.schema.names] or None
    return table


def _parse_header(file: BinaryIO) -> tuple[bool, list[_Element]]:
    """Whether the data is ASCII, and its elements. `file` is left at the start of the data."""
    lines = iter(partial(file.readline, _MAX_LINE_LENGTH), b"")
    if next(lines, b"").strip().lower() != b"ply":
        raise ValueError("the first line is not 'ply'")
    encoding, elements = "ascii", []
    for line in lines:
        match line.decode(errors="replace").split():
            case ["format", encoding, _]:
                pass
            case ["element", name, count]:
                elements.append(_Element(name, int(count)))
            case ["property", "list", *_]:
                elements[-1].has_lists = True
            case ["property", type_name, *words]:
                code = np.dtype(_TYPE_ALIASES.get(type_name, type_name)).str[1:]
                dtype = np.dtype(_BYTE_ORDERS[encoding] + code)
                elements[-1].properties.append((" ".join(words), dtype))
            case ["end_header"]:
                return encoding == "ascii", elements
    raise ValueError("the header has no end")


def _read_binary(
    file: BinaryIO,
    preceding: list[_Element],
    vertices: _Element,
    location: Location,
    stored_file: Location,
) -> Table:
    offset = file.tell() + sum(
        item.count * np.dtype(item.properties).itemsize for item in preceding
    )
    dtype = np.dtype(vertices.properties)
    if file.seek(0, os.SEEK_END) < offset + vertices.count * dtype.itemsize:
        raise ValueError("it ends before its last vertex")
    load_rows = partial(_load_records, stored_file.path, dtype, offset)
    source = StoredArray(load_rows, (vertices.count,), dtype)
    return build_array_table(location, "ply", source, stored_file)


def _load_records(path: str, dtype: np.dtype, offset: int, rows: slice) -> np.ndarray:
    start = offset + rows.start * dtype.itemsize
    return np.fromfile(path, dtype, rows.stop - rows.start, offset=start)


def _read_ascii(
    file: BinaryIO,
    preceding: list[_Element],
    vertices: _Element,
    location: Location,
    context: ReadContext,
) -> Table:
    # Writers declare "float" above any number of digits, and float32 would round map coordinates.
    types = {name: np.float64 if kind.kind == "f" else kind for name, kind in vertices.properties}
    dtype, start = np.dtype([*types.items()]), sum(element.count for element in preceding)
    lines = islice(filter(bytes.strip, file), start, start + vertices.count)

    def read_batches() -> Iterator[pa.RecordBatch]:
        while batch_lines := list(islice(lines, _LINES_PER_BATCH)):
            records = np.loadtxt(batch_lines, dtype, ndmin=1)
            yield pa.record_batch({name: convert_to_arrow(records[name]) for name in types})

    spools = spool_batches(read_batches(), context.scratch_directory)
    fragments: list[Fragment] = [SpooledFragment(location, *spool) for spool in spools]
    schema = pa.schema((name, pa.from_numpy_dtype(dtype[name])) for name in types)
    table = Table(location.name, "ply", schema, fragments, schema.names)
    if table.row_count != vertices.count:
        raise ValueError("it ends before its last vertex")
    return table
