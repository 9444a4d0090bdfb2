"""NumPy, Zarr, HDF5 and netCDF-4 files: a matrix, an array of records, or a group of columns."""

import base64
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from dask_dbscan._io.conversion import convert_to_arrow, is_numeric
from dask_dbscan._io.errors import DatasetError, FormatError, ReadError, format_names
from dask_dbscan._io.locations import Location
from dask_dbscan._io.table import (
    ALL_ROWS,
    Fragment,
    ReadContext,
    RowIndex,
    Table,
    get_fragment_row_count,
)
from dask_dbscan._io.times import TimeUnits
from dask_dbscan._utils.optional_imports import import_optional

_CF_ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
_TIME_ATTRIBUTES = ("units", "calendar")
_NETCDF_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_ZARR_CONFIG_LOCK = threading.Lock()


class _Node(Protocol):
    """An array or a group of h5py or Zarr. Only an array has a shape."""

    shape: tuple[int, ...]
    attrs: Mapping[str, object]

    def keys(self) -> Iterable[str]: ...
    def __getitem__(self, key: str) -> _Node: ...
    def __contains__(self, key: str) -> bool: ...


@dataclass(frozen=True)
class StoredArray:
    """A picklable reference to an array."""

    load_rows: Callable[[slice], np.ndarray]
    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_rows: int = 1
    attributes: Mapping[str, object] = field(default_factory=dict)

    def read_rows(self, rows: slice) -> np.ndarray:
        """Load `rows`, mask their fill values and unpack them, by the CF conventions."""
        values = np.asarray(self.load_rows(rows))
        if not self.attributes or values.dtype.kind not in "iuf":
            return values
        attributes = {name: np.asarray(value).ravel() for name, value in self.attributes.items()}
        is_missing = np.zeros(values.shape, bool)
        for fill_value in (*attributes.get("_FillValue", ()), *attributes.get("missing_value", ())):
            # A Python float is compared in the array's precision. Some writers store a string.
            with suppress(ValueError):
                is_text = fill_value.dtype.kind in "SU"
                is_missing |= values == (float(fill_value) if is_text else fill_value.item())
        if "true" in attributes.get("_Unsigned", np.array([])).astype(str):
            values = values.view(values.dtype.str.replace("i", "u"))
        if packing := [attributes[name] for name in _CF_ATTRIBUTES[:2] if name in attributes]:
            values = values.astype(np.result_type(np.float32, values, *packing))
            values *= attributes.get("scale_factor", 1)
            values += attributes.get("add_offset", 0)
        return np.ma.masked_array(values, is_missing) if is_missing.any() else values


@dataclass
class ArrayFragment(Fragment):
    source: StoredArray | dict[str, StoredArray]  # a matrix or records; or a group of columns
    stored_file: Location

    def load_columns(self, names: list[str]) -> pa.Table:
        if isinstance(self.source, dict):
            columns = [self.source[name].read_rows(self._rows) for name in names]
        elif self.source.dtype.names:
            records = self.source.read_rows(self._rows)
            columns = [records[name] for name in names]
        else:
            columns = list(self._read_matrix(self.source, names).T)
        return pa.table([convert_to_arrow(column) for column in columns], names=names)

    def read_values(self, names: Sequence[str], rows: RowIndex = ALL_ROWS) -> np.ndarray:
        source, has_partitions = self.source, self.partition_values.keys() & names
        if isinstance(source, dict) or source.dtype.kind not in "biuf" or has_partitions:
            return super().read_values(names, rows)
        # Splitting a matrix of embeddings into columns and stacking them again would be slow.
        with self.location.translate_errors():
            matrix = self._read_matrix(source, names)[rows]
        dtype = np.float32 if matrix.dtype.kind == "f" and matrix.itemsize <= 4 else np.float64
        return np.ma.filled(matrix.astype(dtype, order="C"), np.nan)

    def get_time_units(self, name: str) -> TimeUnits | None:
        array = (
            self.source.get(self.get_stored_name(name)) if isinstance(self.source, dict) else None
        )
        if array is None or "units" not in array.attributes:
            return None
        units, calendar = (
            np.asarray(array.attributes.get(key, "standard")).astype(str).item()
            for key in _TIME_ATTRIBUTES
        )
        return TimeUnits(units, calendar.lower())

    @property
    def storage_location(self) -> Location:
        return self.stored_file

    @property
    def _rows(self) -> slice:
        return slice(self.first_row, self.first_row + self.row_count)

    def _read_matrix(self, array: StoredArray, names: Sequence[str]) -> np.ndarray:
        matrix = array.read_rows(self._rows)
        matrix = matrix[:, None] if matrix.ndim == 1 else matrix
        indices = [int(name.removeprefix("column")) - 1 for name in names]
        return matrix if indices == list(range(matrix.shape[1])) else matrix[:, indices]


def read_npy(location: Location, context: ReadContext) -> Table:
    stored_file = location.copy_to_local(context.scratch_directory)  # to be memory-mapped
    try:
        array = np.lib.format.open_memmap(stored_file.path, mode="r")
    except ValueError as error:
        raise FormatError(
            f"{location.name} is not a complete .npy file of numbers ({error}). Save a numeric "
            "array with numpy.save."
        ) from None
    source = StoredArray(partial(_load_npy_rows, stored_file.path), array.shape, array.dtype)
    return build_array_table(location, "npy", source, stored_file)


def read_zarr(location: Location, context: ReadContext) -> Table:
    zarr = import_optional("zarr", "formats")

    def describe_array(path: str) -> StoredArray:
        array = root[path] if path else root
        attributes = _get_cf_attributes(array)
        # xarray stores _FillValue as the fill value in format 2, and a float as base64 in format 3.
        if "_ARRAY_DIMENSIONS" in array.attrs and array.fill_value is not None:
            attributes.setdefault("_FillValue", array.fill_value)
        if array.dtype.kind == "f" and isinstance(encoded := attributes.get("_FillValue"), str):
            attributes["_FillValue"] = np.frombuffer(base64.b64decode(encoded), "<f8")
        chunk_rows = max(array.read_chunk_sizes[0], default=1) if array.shape else 1
        return StoredArray(array.__getitem__, array.shape, array.dtype, chunk_rows, attributes)

    # Zarr has no per-call option for rectilinear chunks. It checks this one when it opens an array.
    with _ZARR_CONFIG_LOCK, zarr.config.set({"array.rectilinear_chunks": True}):
        root = zarr.open(Path(location.path) if location.is_local else location.name, mode="r")
        source = _select_source(root, context.options.dataset, location, describe_array)
    return build_array_table(location, "zarr", source, location)


def read_hdf5(location: Location, context: ReadContext) -> Table:
    h5py = import_optional("h5py", "formats")

    def describe_array(path: str) -> StoredArray:
        array, load_rows = root[path], partial(_load_hdf5_rows, location, path)
        chunk_rows = array.chunks[0] if array.chunks else 1
        return StoredArray(
            load_rows, array.shape, array.dtype, chunk_rows, _get_cf_attributes(array)
        )

    with location.open() as file:
        if file.read(3) == b"CDF":
            raise ReadError(f"{location.name} is netCDF-3. Convert it with `nccopy -k netCDF-4`.")
        with h5py.File(location.path if location.is_local else file) as root:
            source = _select_source(root, context.options.dataset, location, describe_array)
    return build_array_table(location, "hdf5", source, location)


def _load_npy_rows(path: str, rows: slice) -> np.ndarray:
    return np.lib.format.open_memmap(path, mode="r")[rows]


def _load_hdf5_rows(location: Location, path: str, rows: slice) -> np.ndarray:
    h5py = import_optional("h5py", "formats")
    with location.open() as file, h5py.File(location.path if location.is_local else file) as root:
        return root[path][rows]


def _get_cf_attributes(array: _Node) -> dict[str, object]:
    is_time = " since " in str(array.attrs.get("units")).lower()
    names = _CF_ATTRIBUTES + _TIME_ATTRIBUTES * is_time
    return {name: array.attrs[name] for name in names if name in array.attrs}


def build_array_table(
    location: Location,
    format: str,
    source: StoredArray | dict[str, StoredArray],
    stored_file: Location,
) -> Table:
    arrays = list(source.values()) if isinstance(source, dict) else [source]
    first, is_matrix = arrays[0], False
    if len(first.shape) not in (1, 2) or first.dtype.kind == "c" or 0 in first.shape[1:]:
        raise ReadError(
            f"{location.name} contains a {first.dtype} array of shape {first.shape}. Save real "
            "numbers with one row per point and one column per coordinate."
        )
    if isinstance(source, dict):
        names = list(source)
    else:
        is_matrix, width = not first.dtype.names, int(np.prod(first.shape[1:]))
        names = list(first.dtype.names or (f"column{index + 1}" for index in range(width)))
    # The size of variable-length strings is not in the metadata, so it is measured on a sample.
    sample_rows = min(first.shape[0], 100) * any(array.dtype.hasobject for array in arrays)
    sample = ArrayFragment(location, 0, sample_rows, source, stored_file).load_columns(names)
    row_bytes = sum(array.dtype.itemsize * int(np.prod(array.shape[1:])) for array in arrays)
    step = get_fragment_row_count(
        max(row_bytes, sample.nbytes // max(1, sample_rows)), first.chunk_rows
    )
    fragments: list[Fragment] = [
        ArrayFragment(location, start, min(step, first.shape[0] - start), source, stored_file)
        for start in range(0, first.shape[0], step)
    ]
    numeric = [column.name for column in sample.schema if is_numeric(column.type)]
    return Table(
        location.name, format, sample.schema, fragments, numeric, names if is_matrix else None
    )


def _select_source(
    root: _Node, dataset: str | None, location: Location, describe: Callable[[str], StoredArray]
) -> StoredArray | dict[str, StoredArray]:
    """Describe the array or the group at `dataset`, or else the only table in the file."""
    if not _is_group(root):
        return describe("")
    problem = f"has no dataset {dataset!r}"
    if not dataset or dataset in root:
        path, node = (dataset, root[dataset]) if dataset else ("", root)
        while _is_group(node) and len(children := _list_children(node)) == 1:
            [(name, node)] = children.items()
            path = f"{path}/{name}".lstrip("/")
        if not _is_group(node):
            return describe(path)
        lengths = {None if _is_group(child) else child.shape[0] for child in children.values()}
        if len(lengths) == 1 and None not in lengths:
            return {name: describe(f"{path}/{name}".lstrip("/")) for name in children}
        problem = "does not contain exactly one table"
    paths = format_names(list(_list_array_paths(root)), 20)
    raise DatasetError(f"{location.name} {problem}. Select one of its arrays: {paths}.")


def _list_array_paths(group: _Node, prefix: str = "") -> Iterator[str]:
    for name, child in _list_children(group).items():
        path = prefix + name
        yield from _list_array_paths(child, f"{path}/") if _is_group(child) else [path]


def _list_children(group: _Node) -> dict[str, _Node]:
    """The groups and the arrays that have rows: no netCDF dimension, scalar or type."""
    children = {name: group[name] for name in sorted(group.keys())}
    return {
        name: child
        for name, child in children.items()
        if _is_group(child)
        or (getattr(child, "shape", None) and _NETCDF_DIMENSION not in str(child.attrs.get("NAME")))
    }


def _is_group(node: _Node) -> bool:
    return hasattr(node, "keys")
