"""Reads the input files, and joins them into one table."""

import pkgutil
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._io.crs import CRS
from dask_dbscan._io.errors import ReadError, format_names
from dask_dbscan._io.inputs import InputFile
from dask_dbscan._io.parquet_metadata import ParquetMetadata
from dask_dbscan._io.table import ReadContext, ReadOptions, Table, find_matching_columns

_INTEGER = re.compile("0|-?[1-9][0-9]{0,17}")


def read_table(
    files: Sequence[InputFile],
    options: ReadOptions,
    scratch_directory: Path,
    execution: ExecutionOptions,
    previous_label_column: str | None = None,
) -> Table:
    """Concatenate the files, which may have no rows. `scratch_directory` must outlive the table.

    `previous_label_column` is null in the files that lack it.
    """
    context = ReadContext(options, scratch_directory, execution.threads)
    tables = [_read_file(file, context) for file in files]
    file_tables = [replace(table, files=[file]) for table, file in zip(tables, files, strict=True)]
    _add_partition_columns(tables, files)
    if previous_label_column is not None:
        _add_previous_label_column(tables, previous_label_column)
    table = _join_tables(tables, options.is_private) if len(tables) > 1 else tables[0]
    for part in file_tables:
        names = find_matching_columns(table.label_column, part.schema.names)
        part.previous_label_column = (names or [table.label_column])[0]
    table.files, table.file_tables, table.options = files, file_tables, options
    geometry_axes, use_threads = table.geometry_axes, context.use_threads
    for fragment in table.fragments:
        fragment.geometry_axes, fragment.use_threads = geometry_axes, use_threads
    return table


def _read_file(file: InputFile, context: ReadContext) -> Table:
    reader = pkgutil.resolve_name(f"{__package__}.{file.format.reader}")
    with file.location.translate_errors():
        table: Table = reader(file.location, context)
    for name, count in Counter(table.schema.names).items():
        if count > 1:
            raise ReadError(f"{table.name} has {count} columns named {name!r}. Rename them.")
    return table


def _add_partition_columns(tables: list[Table], files: Sequence[InputFile]) -> None:
    """Hive partitioning stores some columns only in directory names: ``country=NA/``."""
    paths = [
        file.location.path.removeprefix(file.directory.path) if file.directory else "/"
        for file in files
    ]
    encoded_keys = re.findall(r"/([^/=\n]+)=[^/\n]*(?=/)", "\n".join(paths))
    keys = dict.fromkeys(map(unquote, encoded_keys))
    if not keys:
        return
    from pyarrow import dataset

    # Arrow's own type inference would turn "007" into 7.
    schema = pa.schema((key, pa.string()) for key in keys)
    partitioning = dataset.HivePartitioning(schema, segment_encoding="uri")
    rows = [dataset.get_partition_keys(partitioning.parse(path)) for path in paths]
    for key in keys:
        column = pa.array([row.get(key) for row in rows], pa.string())
        if all(map(_INTEGER.fullmatch, column.drop_null().to_pylist())):
            column = column.cast(pa.int64())
        for table, value in zip(tables, column, strict=True):
            if table.schema.names and key not in table.schema.names:
                table.schema = table.schema.append(pa.field(key, column.type))
                for fragment in table.fragments:
                    fragment.partition_values[key] = value


def _add_previous_label_column(tables: list[Table], name: str) -> None:
    """Give the files that lack the column its spelling and type in the first file that has it."""
    matches = [find_matching_columns(name, table.schema.names) for table in tables]
    fields = [
        table.schema.field(names[0]) for table, names in zip(tables, matches, strict=True) if names
    ]
    if not fields:
        raise ReadError(
            f"No input file has the column {name!r} of previous labels. {tables[0].name} has "
            f"{format_names(tables[0].schema.names)}. Include the output of the previous run."
        )
    for table, names in zip(tables, matches, strict=True):
        table.previous_label_column = names[0] if names else fields[0].name
        table.numeric_columns = [other for other in table.numeric_columns if other not in names]
        if table.schema and not names:
            table.schema = table.schema.append(fields[0].with_nullable(True))
            for fragment in table.fragments:
                fragment.partition_values[fields[0].name] = pa.scalar(None, fields[0].type)


def _join_tables(tables: list[Table], is_private: bool) -> Table:
    """Join by the first file's column names, whatever their order and case in the others."""
    # Writers give a file without rows arbitrary columns and types, so it is ignored, unless that
    # would reveal which files have rows.
    populated = [table for table in tables if (table.schema if is_private else table.row_count)]
    populated = populated or [max(tables, key=lambda table: len(table.schema))]
    if not is_private and (empty := [table.name for table in tables if not table.schema]):
        warnings.warn(f"Skipped the empty file(s) {format_names(empty, 5)}.", stacklevel=2)
    first = populated[0]
    names, schemas, numeric = first.schema.names, [], set()
    crs_sources: dict[str, tuple[str, CRS]] = {}
    for table in populated:
        if mismatch := _describe_mismatch(first, table):
            raise ReadError(f"{table.name} {mismatch}. Select files with the same columns.")
        stored_names = _match_names(first, table)
        fields = [table.schema.field(stored_names[name]).with_name(name) for name in names]
        schemas.append(pa.schema(fields))
        numeric |= {name for name in names if stored_names[name] in table.numeric_columns}
        renamed = {name: stored for name, stored in stored_names.items() if name != stored}
        for fragment in table.fragments:
            fragment.stored_names, values = renamed, fragment.partition_values
            values |= {name: values[stored] for name, stored in renamed.items() if stored in values}
        for name in names:
            if crs := table.crs.get(stored_names[name]):
                other_name, other_crs = crs_sources.setdefault(name, (table.name, crs))
                if not crs.is_equivalent(other_crs):
                    raise ReadError(
                        f"Column {name!r} has the CRS {other_crs.identifier} in {other_name} and "
                        f"{crs.identifier} in {table.name}. Transform the files to one CRS."
                    )
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise ReadError(
            f"The input files disagree on a column's type ({error}). Save them with one schema."
        ) from None
    return replace(
        first,
        name=f"{first.name} and {len(tables) - 1:,} more file(s)",
        schema=schema,
        fragments=[fragment for table in tables for fragment in table.fragments],
        numeric_columns=[name for name in names if name in numeric],
        notes=[note for table in tables for note in table.notes],
        parquet_metadata=ParquetMetadata.merge([table.parquet_metadata for table in populated]),
    )


def _match_names(first: Table, table: Table) -> dict[str, str]:
    """Map the names of `first` to those of `table`, where the match is one to one."""
    stored_names = table.schema.names
    if stored_names == first.schema.names:
        return dict(zip(stored_names, stored_names, strict=True))
    matches = {name: find_matching_columns(name, stored_names) for name in first.schema.names}
    inverse = {found[0]: name for name, found in matches.items() if len(found) == 1}
    return {name: stored_name for stored_name, name in inverse.items()}


def _describe_mismatch(first: Table, table: Table) -> str | None:
    matches = _match_names(first, table)
    extra = format_names(sorted(set(table.schema.names) - set(matches.values())))
    if missing := format_names([name for name in first.schema.names if name not in matches]):
        return f"lacks the column(s) {missing} of {first.name}" + (extra and f", and has {extra}")
    if extra:
        return f"has the column(s) {extra}, which {first.name} lacks"
    if differing := {matches[name] for name in first.geometry_columns} ^ {*table.geometry_columns}:
        return f"and {first.name} disagree on whether {min(differing)!r} is a geometry column"
    return None
