"""Table stores run the phases of a job on Dask, and hold the tables that their tasks write.

Tasks are deterministic and modify no table, so Dask may run one again at any time.
"""

import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from dask.delayed import Delayed
from dask.task_spec import List, Task, TaskRef

from dask_dbscan._execution.graphs import map_delayed
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._tiling.phases import (
    PhaseGraph,
    gather_tasks,
    persist_and_wait,
    run_tasks,
    submit_tasks,
)
from dask_dbscan._tiling.tables import TABLE_WRITER, Table, TableRef, concatenate_tables
from dask_dbscan._utils.types import Rows

if TYPE_CHECKING:
    from distributed import Client

type _Columns = dict[int, Rows]  # some columns of one slice, by their index in the table

# Dask names this key in its error if results are computed after their Client has closed.
RESULTS_NAME = "results-kept-only-while-their-Client-is-open"


class TableStore(Protocol):
    fan_out: int  # the most destinations for which one table is partitioned

    def run_phase[Output](self, phase: str, tasks: Iterable[partial[Output]]) -> list[Output]:
        """Call each of `tasks` in a Dask task, in which `write_table` writes to this store.

        Positional arguments, also within lists and named tuples, are resolved first: a `TableRef`
        becomes readable, and a Delayed becomes its value.
        """

    def release_tables(self, refs: Iterable[TableRef[Table]]) -> None:
        """Free every table of which `refs` have a slice."""

    def persist_tables(self, refs: Sequence[TableRef[Table]]) -> list[Delayed]:
        """Make the job's results outlive the store: the columns of each whole table, as a list."""


class MemoryStore:
    """Holds tables in this process, for small jobs on a local scheduler."""

    fan_out = 1024

    def __init__(self, options: ExecutionOptions) -> None:
        self._options = options
        self._tables: dict[int, list[Rows]] = {}

    def run_phase[Output](self, phase: str, tasks: Iterable[partial[Output]]) -> list[Output]:
        results = run_tasks(phase, map(_buffer_writes, tasks), self._bind, self._options)
        for result in results:
            self._tables.update(result.tables)
        return [result.output for result in results]

    def release_tables(self, refs: Iterable[TableRef[Table]]) -> None:
        for table_id in get_table_ids(refs):
            self._tables.pop(table_id, None)

    def persist_tables(self, refs: Sequence[TableRef[Table]]) -> list[Delayed]:
        return map_delayed("results", list, [self._tables[ref.table_id] for ref in refs])

    def _bind(self, ref: TableRef[Table], graph: PhaseGraph) -> TableRef[Table]:
        indices = ref.column_indices
        slices = [
            _slice_columns(self._tables[table_id], indices, start, stop)
            for table_id, _, start, stop in ref.slices.tolist()
        ]
        return _attach_slices(ref, slices)


class WorkerStore:
    """Holds tables as task results, which needs no shared disk.

    Dask spills them, and after the death of a worker recomputes them from the input.
    """

    fan_out = 16  # every slice of a table is a task here

    def __init__(self, client: Client, options: ExecutionOptions) -> None:
        self._client, self._options = client, options
        self._futures: dict[int, object] = {}  # by table id, of the task that wrote it
        self.results: list[Delayed] = []

    def run_phase[Output](self, phase: str, tasks: Iterable[partial[Output]]) -> list[Output]:
        client = self._client
        futures = submit_tasks(client, phase, map(_buffer_writes, tasks), self._bind)
        metadata = client.map(_drop_columns, futures, key="table-metadata", priority=1)
        results = gather_tasks(client, phase, metadata, self._options)
        for future, result in zip(futures, results, strict=True):
            self._futures.update(dict.fromkeys(result.tables, future))
        return [result.output for result in results]

    def release_tables(self, refs: Iterable[TableRef[Table]]) -> None:
        for table_id in get_table_ids(refs):
            self._futures.pop(table_id, None)

    def persist_tables(self, refs: Sequence[TableRef[Table]]) -> list[Delayed]:
        table_ids = [ref.table_id for ref in refs]
        tables = map_delayed(RESULTS_NAME, _get_table, map(self._futures.get, table_ids), table_ids)
        self.results = persist_and_wait(self._client, tables)
        return self.results

    def close(self) -> None:
        self._futures.clear()  # a traceback may still reference this store

    def _bind(self, ref: TableRef[Table], graph: PhaseGraph) -> Task:
        indices, keys = tuple(ref.column_indices), []
        for table_id, _, start, stop in ref.slices.tolist():
            keys.append(key := (f"slice-for-{graph.name}", table_id, start, stop, *indices))
            source = self._futures[table_id]
            graph.layer[key] = Task(key, _copy_slice, source, table_id, indices, start, stop)
        return Task(None, _attach_slices, ref, List(*map(TaskRef, keys)))


def get_table_ids(refs: Iterable[TableRef[Table]]) -> set[int]:
    return {table_id for ref in refs for table_id in ref.slices[:, 0].tolist()}


class _BufferedResult[Output](NamedTuple):
    tables: dict[int, list[Rows]]  # columns by table id
    output: Output


class _LoadedSlices(dict[tuple[int, int], _Columns]):
    """A `TableReader` of slices that are in memory, by table id and start."""

    def read_columns(
        self, slices: np.ndarray, layout: list[Rows], column_indices: list[int]
    ) -> list[Rows]:
        parts = [self[table_id, start] for table_id, _, start, _ in slices.tolist()]
        return [concatenate_tables([part[index] for part in parts]) for index in column_indices]


def _buffer_writes[Output](task: partial[Output]) -> partial[_BufferedResult[Output]]:
    """The table ids are drawn here, so that a task that runs again uses the same ones."""
    function = partial(task.func, **task.keywords)
    return partial(_call_buffered, secrets.randbits(62), function, *task.args)


def _call_buffered[Output](
    first_id: int, function: Callable[..., Output], *arguments: object
) -> _BufferedResult[Output]:
    tables: dict[int, list[Rows]] = {}

    def write_columns(columns: list[Rows]) -> int:
        tables[table_id := first_id + len(tables)] = columns
        return table_id

    with TABLE_WRITER.set(write_columns):
        return _BufferedResult(tables, function(*arguments))


def _drop_columns[Output](result: _BufferedResult[Output]) -> _BufferedResult[Output]:
    return result._replace(tables={table_id: [] for table_id in result.tables})


def _get_table(result: _BufferedResult[object], table_id: int) -> list[Rows]:
    return result.tables[table_id]


def _slice_columns(columns: list[Rows], indices: Sequence[int], start: int, stop: int) -> _Columns:
    is_whole = stop - start == columns[0].shape[0]  # slicing would copy a CSR column
    return {index: columns[index] if is_whole else columns[index][start:stop] for index in indices}


def _copy_slice(
    result: _BufferedResult[object], table_id: int, indices: Sequence[int], start: int, stop: int
) -> _Columns:
    """A view would keep the whole table in memory, without Dask accounting for it."""
    columns = _slice_columns(result.tables[table_id], indices, start, stop)
    return {index: column.copy() for index, column in columns.items()}


def _attach_slices(ref: TableRef[Table], slices: list[_Columns]) -> TableRef[Table]:
    keys = ((table_id, start) for table_id, _, start, _ in ref.slices.tolist())
    return replace(ref, reader=_LoadedSlices(zip(keys, slices, strict=True)))
