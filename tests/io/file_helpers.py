"""The read and write steps, in the order in which the command runs them."""

import tempfile
from pathlib import Path

import numpy as np

from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._io.columns import choose_columns
from dask_dbscan._io.inputs import find_input_files
from dask_dbscan._io.points import read_points
from dask_dbscan._io.reading import read_table
from dask_dbscan._io.table import ReadOptions
from dask_dbscan._io.writing import validate_output, write_labels

EXECUTION = ExecutionOptions.from_parameters(None, None, None, False)


def open_table(directory, *inputs, execution=EXECUTION, previous_labels=None, **options):
    read_options = ReadOptions(**options)
    files = find_input_files([str(path) for path in inputs], read_options.format)
    scratch_directory = Path(tempfile.mkdtemp(dir=directory, prefix=".scratch"))
    return read_table(files, read_options, scratch_directory, execution, previous_labels)


def read_files(directory, *inputs, columns=None, lazy=None, spherical=False, **options):
    table = open_table(directory, *inputs, **options)
    if table.row_count:
        columns = choose_columns(table, columns, is_spherical=spherical)
    drop_missing = table.options.drop_missing
    return read_points(
        table, columns, EXECUTION, spherical=spherical, drop_missing=drop_missing, lazy=lazy
    )


def read_content(directory, content, name="points.csv", **options):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_files(directory, path, **options)


def write_output(points, path, labels=None, overwrite=False):
    """By default each row's label is its index in X, which exposes any change of order."""
    labels = np.arange(sum(points.row_counts)) if labels is None else labels
    write_labels(validate_output(str(path), points.table.files, overwrite), points, labels)
    return path
