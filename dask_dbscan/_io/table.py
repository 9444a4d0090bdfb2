"""A table in any format: a schema, and fragments of rows that can be read independently."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from dask_dbscan._io.conversion import convert_to_floats, decode_dictionary
from dask_dbscan._io.crs import CRS
from dask_dbscan._io.errors import FieldError
from dask_dbscan._io.geometry import AXES, decode_points
from dask_dbscan._io.inputs import InputFile
from dask_dbscan._io.locations import Location
from dask_dbscan._io.parquet_metadata import ParquetMetadata
from dask_dbscan._utils.threads import Threads

if TYPE_CHECKING:
    from dask_dbscan._io.text_dialect import Dialect
    from dask_dbscan._io.times import TimeUnits

type RowIndex = np.ndarray | slice  # ascending indices, or ALL_ROWS

ALL_ROWS = slice(None)
MISSING_LABEL = -2
"""The label of an excluded or incomplete row, in a format that has no null."""
FRAGMENT_BYTES = 32 * 2**20
"""The target size in memory: few tasks, yet several fragments fit in a small worker."""
MAX_FRAGMENT_FACTOR = 8
"""A chunk or row group is split only if it exceeds `FRAGMENT_BYTES` by more than this factor."""


@dataclass(frozen=True)
class ReadOptions:
    """The user's description of the input. None means that the value is detected."""

    format: str | None = None
    dataset: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str = "utf-8"
    drop_missing: bool = False
    is_private: bool = False  # no valid row may change the columns, other rows, or an error


class ReadContext(NamedTuple):
    options: ReadOptions
    scratch_directory: Path
    threads: Threads

    @property
    def use_threads(self) -> bool:
        """Whether a decoder may use its own thread pool, which has every core."""
        return self.threads.count >= Threads().count


@dataclass
class Fragment(ABC):
    """Consecutive rows of one file. It contains no data, so it is cheap to send to a worker."""

    location: Location
    first_row: int
    row_count: int
    _: KW_ONLY
    stored_names: dict[str, str] = field(default_factory=dict)  # where the file's spelling differs
    partition_values: dict[str, pa.Scalar] = field(default_factory=dict)  # from "year=2024/"
    geometry_axes: dict[str, tuple[str, int]] = field(default_factory=dict)  # see Table
    use_threads: bool = False  # see ReadContext

    @abstractmethod
    def load_columns(self, names: list[str]) -> pa.Table:
        """Load the columns that the file stores under `names`."""

    def read_columns(self, names: Sequence[str], rows: RowIndex = ALL_ROWS) -> pa.Table:
        """Read stored, partition and geometry axis columns by their names in the table."""
        axes = {name: self.geometry_axes[name] for name in names if name in self.geometry_axes}
        geometries = {geometry for geometry, _ in axes.values()}
        derived = axes.keys() | self.partition_values.keys()
        sources = [name for name in (*names, *geometries) if name not in derived]
        stored_names = {name: self.get_stored_name(name) for name in sources}
        with self.location.translate_errors():
            stored = self.load_columns([*stored_names.values()]) if sources else {}
        columns = {name: stored[stored_name] for name, stored_name in stored_names.items()}
        if isinstance(rows, np.ndarray):
            columns = {name: decode_dictionary(columns[name]).take(rows) for name in columns}
        with self.locate_field_errors(rows):
            points = {name: decode_points(columns[name], name) for name in geometries}
        columns |= {name: points[geometry][axis] for name, (geometry, axis) in axes.items()}
        for name in self.partition_values.keys() & names:
            row_count = len(rows) if isinstance(rows, np.ndarray) else self.row_count
            columns[name] = pa.repeat(self.partition_values[name], row_count)
        return pa.table([columns[name] for name in names], names=list(names))

    def read_values(self, names: Sequence[str], rows: RowIndex = ALL_ROWS) -> np.ndarray:
        """Read the columns as a 2-D float array, with NaN for missing fields."""
        return self.convert_values(self.read_columns(names, rows), rows)

    def convert_values(self, columns: pa.Table, rows: RowIndex = ALL_ROWS) -> np.ndarray:
        names = columns.column_names
        with self.locate_field_errors(rows):
            return np.column_stack(
                [convert_to_floats(columns[key], key, self.get_decimal_mark(key)) for key in names]
            )

    @contextmanager
    def locate_field_errors(self, rows: RowIndex = ALL_ROWS) -> Iterator[None]:
        """Add the file and the row number to a FieldError, whose index counts `rows`."""
        try:
            yield
        except FieldError as error:
            index = int(np.arange(self.row_count)[rows][error.index])
            row, column = self.get_row_number(index), self.get_stored_name(error.column)
            error.position = f"{self.location.name}, row {row}, column {column!r}"
            raise

    def get_stored_name(self, name: str) -> str:
        return self.stored_names.get(name, name)

    def get_decimal_mark(self, name: str) -> str | None:
        """The decimal mark of a text column; None if it is ambiguous."""
        return "."

    def get_time_units(self, name: str) -> TimeUnits | None:
        """The CF attributes of a column whose numbers are times."""
        return None

    def get_row_number(self, index: int) -> int:
        """The 1-based position in the file of the fragment's row `index`."""
        return self.first_row + index + 1

    @property
    def storage_location(self) -> Location:
        """The file that a worker opens."""
        return self.location


class LabeledFragment(NamedTuple):
    fragment: Fragment
    labels: pa.Array  # null for a row that is excluded or incomplete


class Layer(NamedTuple):
    """A GeoPackage layer. Fragments can read its `id_column` even if the schema hides it."""

    name: str
    id_column: str


@dataclass
class Table:
    """The rows of one or more files with the same columns."""

    name: str
    format: str
    schema: pa.Schema
    fragments: list[Fragment]
    numeric_columns: list[str]  # numbers, or lists of numbers
    coordinate_columns: list[str] | None = None  # where the format defines them
    dialect: Dialect | None = None  # of the first file, if it is text
    notes: list[str] = field(default_factory=list)  # the reader's decisions, for the user
    geometry_columns: list[str] = field(default_factory=list)
    crs: dict[str, CRS] = field(default_factory=dict)  # by the name of a stored column
    parquet_metadata: ParquetMetadata = field(default_factory=ParquetMetadata)
    layer: Layer | None = None  # of the first file
    previous_label_column: str | None = None  # the output replaces it
    files: Sequence[InputFile] = ()  # including those without rows
    file_tables: Sequence[Table] = ()  # each file with only its own columns and metadata
    options: ReadOptions = field(default_factory=ReadOptions)

    @property
    def row_count(self) -> int:
        return sum(fragment.row_count for fragment in self.fragments)

    @property
    def label_column(self) -> str:
        """``cluster``, or ``cluster_2`` and so on if the table has such a column."""
        return self.previous_label_column or find_unused_name("cluster", self.schema.names)

    @property
    def output_schema(self) -> pa.Schema:
        """The columns that are written before the labels."""
        return pa.schema(item for item in self.schema if item.name != self.previous_label_column)

    @property
    def geometry_axes(self) -> dict[str, tuple[str, int]]:
        """The geometry column and the axis index of each derived column, such as ``geometry.x``."""
        return {
            f"{name}.{axis}": (name, index)
            for name in self.geometry_columns
            for index, axis in enumerate(AXES)
            if f"{name}.{axis}" not in self.schema.names
        }

    @property
    def column_names(self) -> list[str]:
        return [*self.schema.names, *self.geometry_axes]

    def set_geometry_columns(self, crs_by_column: dict[str, CRS]) -> None:
        """The first column is the primary one, whose x and y are the default coordinates."""
        self.crs, self.geometry_columns = crs_by_column, list(crs_by_column)
        self.coordinate_columns = self.expand_geometry_columns(self.geometry_columns[:1]) or None

    def get_type(self, name: str) -> pa.DataType:
        """The type of a stored or derived column, as `decode_dictionary` returns it."""
        data_type = pa.float64() if name in self.geometry_axes else self.schema.field(name).type
        return decode_dictionary(pa.chunked_array([], data_type)).type

    def get_crs(self, columns: Iterable[str]) -> CRS | None:
        """The first known CRS among `columns`."""
        stored_names = (self.geometry_axes.get(name, (name,))[0] for name in columns)
        candidates = filter(None, map(self.crs.get, stored_names))
        return next((crs for crs in candidates if crs.is_known), None)

    def expand_geometry_columns(self, names: Iterable[str]) -> list[str]:
        """Replace the name of each geometry column by those of its x and y columns."""
        expansions = {name: [f"{name}.x", f"{name}.y"] for name in self.geometry_columns}
        return [column for name in names for column in expansions.get(name, [name])]


def get_fragment_row_count(row_bytes: int, chunk_rows: int = 1) -> int:
    """The rows that fill a fragment: a multiple of `chunk_rows`, unless that is far too many."""
    row_count = max(1, FRAGMENT_BYTES // max(1, row_bytes))
    if chunk_rows > MAX_FRAGMENT_FACTOR * row_count:
        return row_count
    return max(1, row_count // chunk_rows) * chunk_rows


def find_matching_columns(name: str, names: Sequence[str]) -> list[str]:
    """The exact match, or else those that differ only in case, padding or Unicode form."""
    if name in names:
        return [name]
    return [candidate for candidate in names if _fold_name(candidate) == _fold_name(name)]


def make_unique_names(header: Iterable[str]) -> list[str]:
    """Name every column distinctly: ``column3`` for an empty name, ``x_2`` for a second x."""
    requested = [name.strip() or f"column{number}" for number, name in enumerate(header, start=1)]
    names: dict[str, None] = {}
    for name in requested:
        names[find_unused_name(name, [*requested, *names]) if name in names else name] = None
    return list(names)


def _fold_name(name: str) -> str:
    # numpy.savetxt starts its header with "# ".
    return unicodedata.normalize("NFKC", name).strip().removeprefix("#").strip().casefold()


def find_unused_name(name: str, used_names: Iterable[str]) -> str:
    """``name``, or ``name_2`` and so on. Letter case is ignored, as it is in SQL."""
    folded_names = {used_name.casefold() for used_name in used_names}
    candidate, number = name, 1
    while candidate.casefold() in folded_names:
        number += 1
        candidate = f"{name}_{number}"
    return candidate
