"""Writes the input's rows in order, with their labels, one fragment at a time."""

import pkgutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from dask_dbscan._io.destination import Destination
from dask_dbscan._io.formats import FORMATS, FileFormat, find_format
from dask_dbscan._io.inputs import InputFile
from dask_dbscan._io.locations import Location
from dask_dbscan._io.output_directory import OutputDirectory, is_directory_path
from dask_dbscan._io.points import Points
from dask_dbscan._io.table import MISSING_LABEL, LabeledFragment
from dask_dbscan._utils.optional_imports import import_optional
from dask_dbscan._utils.progress import Progress
from dask_dbscan._utils.types import RowValues

_COMPRESSIONS = ("gzip", "bz2", "xz", "zstd")


def validate_output(path: str, inputs: Sequence[InputFile], overwrite: bool) -> Destination:
    """Return the destination of the labels, after every check that needs no data."""
    if is_directory_path(path, inputs):
        directory = OutputDirectory.validate(path, inputs, overwrite)
        for file, destination in zip(inputs, directory.files.values(), strict=True):
            _validate_format(destination.location, [file])
        return directory
    destination = Destination.validate(path, inputs, overwrite)
    _validate_format(destination.location, inputs)
    return destination


def write_labels(
    destination: Destination,
    points: Points,
    labels: RowValues,
    scratch_directory: Path | None = None,
) -> None:
    """Write every row of the table with its label; to an array format, only the labels."""
    phase = Progress(points.execution.verbose).track_phase("Writing", len(points.table.fragments))
    with phase as bar, destination.write_atomically(scratch_directory) as path:
        fragments = _label_fragments(points, labels, bar.update)
        if not isinstance(destination, OutputDirectory):
            return _write_file(path, points, fragments)
        for name, table in zip(destination.files, points.table.file_tables, strict=True):
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            file_fragments = islice(fragments, len(table.fragments))
            _write_file(path / name, replace(points, table=table), file_fragments)


def write_npy(path: Path, points: Points, labeled_fragments: Iterable[LabeledFragment]) -> None:
    shape = (points.table.row_count,)
    header = {"descr": np.dtype(np.int64).str, "fortran_order": False, "shape": shape}
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for _, labels in labeled_fragments:
            file.write(labels.fill_null(MISSING_LABEL).to_numpy().data)


def write_zarr(path: Path, points: Points, labeled_fragments: Iterable[LabeledFragment]) -> None:
    row_count = points.table.row_count
    array = import_optional("zarr", "formats").create_array(
        path,
        shape=(row_count,),
        chunks=(min(max(row_count, 1), 2**20),),
        dtype=np.int64,
        fill_value=MISSING_LABEL,
        zarr_format=3,
        config={"write_empty_chunks": True},  # so that an upload replaces any orphaned chunk
    )
    start = 0
    for _, labels in labeled_fragments:
        array[start : start + len(labels)] = labels.fill_null(MISSING_LABEL).to_numpy()
        start += len(labels)


def _validate_format(location: Location, inputs: Sequence[InputFile]) -> None:
    file_format = _get_output_format(location)
    if file_format.writer_dependency:
        import_optional(*file_format.writer_dependency)
    if file_format.input_validator:
        pkgutil.resolve_name(f"{__package__}.{file_format.input_validator}")(inputs)


def _write_file(path: Path, points: Points, labeled_fragments: Iterable[LabeledFragment]) -> None:
    writer = _get_output_format(Location.from_path(path)).writer
    pkgutil.resolve_name(f"{__package__}.{writer}")(path, points, labeled_fragments)


def _get_output_format(location: Location) -> FileFormat:
    file_format = find_format(location.suffix)
    if file_format and file_format.writer:
        if location.compression in (None, *_COMPRESSIONS * file_format.is_compressible):
            return file_format
    suffixes = ", ".join(entry.suffixes[0] for entry in FORMATS.values() if entry.writer)
    raise ValueError(
        f"{location.name}: the suffix selects the output format. Use {suffixes} or .tsv; text may "
        "be followed by .gz, .bz2, .xz or .zst. End the name of a directory with /."
    )


def _label_fragments(
    points: Points, labels: RowValues, report_progress: Callable[[], object]
) -> Iterator[LabeledFragment]:
    for selection, values in zip(points.selections, points.split_by_fragment(labels), strict=True):
        fragment = selection.fragment
        padded = np.full(fragment.row_count, MISSING_LABEL, np.int64)
        padded[selection.find_rows()] = values
        is_missing = padded == MISSING_LABEL if len(values) < fragment.row_count else None
        report_progress()
        yield LabeledFragment(fragment, pa.array(padded, mask=is_missing))
