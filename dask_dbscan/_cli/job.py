"""The life cycle of a command that reads rows: validate, read, connect and clean up."""

import os
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from itertools import chain
from pathlib import Path

from dask_dbscan._cli.methods import format_flag
from dask_dbscan._cli.options import Options
from dask_dbscan._cli.outputs import Outputs
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._io.columns import choose_columns, find_column
from dask_dbscan._io.destination import Destination
from dask_dbscan._io.errors import NoRowsError, format_names
from dask_dbscan._io.inputs import find_input_files
from dask_dbscan._io.points import Points, read_points
from dask_dbscan._io.reading import read_table
from dask_dbscan._io.selection import RowFilter
from dask_dbscan._io.table import ReadOptions, Table
from dask_dbscan._io.where import create_row_filter
from dask_dbscan._tiling.scratch_directory import ScratchDirectory
from dask_dbscan._utils.progress import Progress

_MAX_NOTES = 8
_BYTES_PER_VALUE = 32  # of a key or an aggregated column, with its copies


@dataclass
class Job:
    """An open table, the columns that options name, and the validated outputs."""

    options: Options
    table: Table
    scratch_directory: Path
    outputs: Outputs
    columns: dict[str, list[str]]  # of weights, labels and keys, by the name of their option
    row_filter: RowFilter | None
    aggregates: dict[str, list[str]]  # the functions of each column
    allow_empty: bool

    def read_points(
        self,
        requested: Sequence[str] | None,
        is_spherical: bool = False,
        working_bytes_per_row: int = 100,
    ) -> Points:
        """Read the `requested` columns, or the default ones."""
        table, note_count = self.table, len(self.table.notes)
        if not table.schema:
            raise NoRowsError(f"{table.name} is empty. Check the export that wrote it.")
        reserved = [*chain(*self.columns.values()), *filter(None, [table.previous_label_column])]
        auxiliary = [*self.aggregates, *(self.row_filter.columns if self.row_filter else ())]
        columns = choose_columns(
            table, requested, is_spherical=is_spherical, reserved=reserved, auxiliary=auxiliary
        )
        for note in [f"Using the columns {format_names(columns)}.", *table.notes[note_count:]]:
            self.options.console.print_note(note)
        other_bytes_per_row = _BYTES_PER_VALUE * (len(reserved) + len(self.aggregates))
        return read_points(
            table,
            columns,
            create_execution_options(self.options),
            spherical=is_spherical,
            drop_missing=table.options.drop_missing,
            allow_empty=self.allow_empty,
            lazy=self.options.uses_workers or None,
            working_bytes_per_row=working_bytes_per_row + other_bytes_per_row,
            row_filter=self.row_filter,
            group_columns=self.columns.get("group_by", ()),
            time_column=next(iter(self.columns.get("time_column", ())), None),
        )


def create_execution_options(options: Options, X: object = None) -> ExecutionOptions:
    verbose = not options.console.is_quiet
    return ExecutionOptions.from_parameters(X, options.threads, options.tile_rows, verbose)


@contextmanager
def open_job(
    options: Options, columns: Mapping[str, list[str]] | None = None, allow_empty: bool = False
) -> Iterator[Job]:
    """Validate the paths, read the table and start the workers, in order of increasing cost.

    `columns` has the column names of options such as "weights" and "group_by".
    """
    files = find_input_files(options.paths, options.format)
    execution, outputs = create_execution_options(options), Outputs.validate(options, files)
    reading = ReadOptions(**{key.name: getattr(options, key.name) for key in fields(ReadOptions)})
    allow_empty |= options.is_private

    with ExitStack() as stack:
        parent = _choose_scratch_parent(options, outputs.labels)
        scratch_directory = Path(stack.enter_context(ScratchDirectory(parent, hidden=True)).path)
        if options.scratch:
            import dask

            stack.enter_context(dask.config.set({"dbscan.scratch": str(scratch_directory)}))
        with Progress(execution.verbose).track_phase("Reading"):
            table = read_table(
                files,
                reading,
                scratch_directory,
                execution,
                previous_label_column=options.previous_labels,
            )
        for note in table.notes[:_MAX_NOTES]:
            options.console.print_note(note)
        if len(table.notes) > _MAX_NOTES:
            options.console.print_note(f"... and {len(table.notes) - _MAX_NOTES:,} more notes.")
        if not table.row_count and not allow_empty:
            raise NoRowsError(f"{table.name} has no rows of data. Check the export that wrote it.")
        resolved = {key: _find_columns(table, key, names) for key, names in (columns or {}).items()}
        row_filter = create_row_filter(table, options.where) if options.where else None
        aggregates = _resolve_aggregates(options, table)
        if options.uses_workers:
            for name in options.columns or []:  # report a typo before waiting in a job queue
                find_column(table, name)
            stack.enter_context(_connect_workers(options, table))
        yield Job(
            options,
            table,
            scratch_directory,
            outputs,
            resolved,
            row_filter,
            aggregates,
            allow_empty,
        )


def _find_columns(table: Table, option_name: str, names: Sequence[str]) -> list[str]:
    try:
        return list(dict.fromkeys(find_column(table, name) for name in names))
    except ValueError as error:
        raise ValueError(f"{format_flag(option_name)}: {error}") from None


def _resolve_aggregates(options: Options, table: Table) -> dict[str, list[str]]:
    functions: dict[str, dict[str, None]] = {}
    for name, function in chain(*options.aggregate):
        (column,) = _find_columns(table, "aggregate", [name])
        functions.setdefault(column, {})[function] = None
    return {name: list(column_functions) for name, column_functions in functions.items()}


def _choose_scratch_parent(options: Options, output: Destination | None) -> Path | None:
    """The output's directory has capacity for the data, and on a cluster it is usually shared."""
    if options.scratch:
        return Path(options.scratch)
    if output and output.location.is_local:
        return Path(output.location.real_path).parent
    is_remote = options.scheduler or options.cluster
    return Path.cwd() if is_remote and os.access(".", os.W_OK) else None


@contextmanager
def _connect_workers(options: Options, table: Table) -> Iterator[None]:
    from dask_dbscan.clusters import connect

    with connect(
        options.scheduler, options.cluster, options.workers, options.memory_limit
    ) as client:
        assert client is not None
        if not options.scheduler:
            client.run(_ignore_interrupts, os.getpid())
        for location in (fragment.storage_location for fragment in table.fragments[:1]):
            if location.is_local and not all(client.run(os.path.exists, location.path).values()):
                raise FileNotFoundError(
                    f"The workers cannot access {location.path}. Put the input, and --scratch for "
                    "text input, on a shared file system, or use Parquet at a URL such as s3://."
                )
        yield


def _ignore_interrupts(parent_pid: int) -> None:
    """Ctrl-C signals the whole process group, but local workers must wait to be shut down."""
    if os.getppid() == parent_pid and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
