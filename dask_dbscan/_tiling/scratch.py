"""The fast table store: files in a scratch directory that every worker can access."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from operator import call
from pathlib import Path
from typing import TYPE_CHECKING

import dask
from dask.delayed import Delayed

from dask_dbscan._execution.allocator import reuse_freed_memory
from dask_dbscan._execution.configuration import SCRATCH, get_setting
from dask_dbscan._execution.graphs import map_delayed
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._tiling.phases import PhaseGraph, run_tasks
from dask_dbscan._tiling.recovery import persist_recoverably
from dask_dbscan._tiling.scratch_directory import ScratchDirectory
from dask_dbscan._tiling.stores import get_table_ids
from dask_dbscan._tiling.table_files import TableFiles, translate_disk_full
from dask_dbscan._tiling.tables import TABLE_WRITER, Table, TableRef, get_columns
from dask_dbscan._utils.types import Rows

if TYPE_CHECKING:
    from distributed import Client


class ScratchStore:
    """A `TableStore`. `recompute_results` repeats the job without it; see `recovery`."""

    fan_out = 1024

    def __init__(
        self,
        client: Client | None,
        options: ExecutionOptions,
        recompute_results: Callable[[], list[Delayed]],
    ) -> None:
        self._client, self._options, self._recompute_results = client, options, recompute_results
        parent = get_setting(SCRATCH) or dask.config.get("temporary-directory", None)
        with translate_disk_full(str(parent or tempfile.gettempdir())):
            self._directory = ScratchDirectory(parent and str(parent))
        self._location, self._files = self._directory.location, TableFiles(self._directory.location)
        self.local_parent = Path(self._location.path).parent if self._location.is_local else None
        self._remover = ThreadPoolExecutor(1)  # removing gigabytes need not delay the next phase
        self._result_paths: set[str] = set()
        self._allocator_lease = ExitStack()
        self._allocator_lease.enter_context(reuse_freed_memory(client))

    def is_shared(self) -> bool:
        is_accessible = self._location.is_accessible
        return not self._client or all(self._client.run(is_accessible, on_error="ignore").values())

    def run_phase[Output](self, phase: str, tasks: Iterable[partial[Output]]) -> list[Output]:
        writing_tasks = (
            partial(_call_writing, self._files, partial(task.func, **task.keywords), *task.args)
            for task in tasks
        )
        return run_tasks(phase, writing_tasks, self._bind, self._options)

    def release_tables(self, refs: Iterable[TableRef[Table]]) -> None:
        if paths := list(map(self._files.get_path, get_table_ids(refs))):
            self._remover.submit(self._location.remove_files, paths)

    def persist_tables(self, refs: Sequence[TableRef[Table]]) -> list[Delayed]:
        loaders = [partial(_read_columns, self._bind(ref)) for ref in refs]
        if self._client is None:
            spill_file = _SpillFile(self.local_parent)
            return map_delayed("results", call, [spill_file.append(load()) for load in loaders])
        self._allocator_lease.close()  # Dask may spill the results, and must see memory return
        tables = persist_recoverably(
            self._client, loaders, self._directory, self._recompute_results
        )
        self._result_paths = set(map(self._files.get_path, get_table_ids(refs)))
        return tables

    def close(self) -> None:
        """Remove all files, except those of results that are persisted on a cluster."""
        self._remover.shutdown()
        if self._result_paths:
            self._location.keep_only(self._result_paths)
        else:
            self._directory.remove()
        self._allocator_lease.close()

    def _bind(self, ref: TableRef[Table], graph: PhaseGraph | None = None) -> TableRef[Table]:
        return replace(ref, reader=self._files)


def _call_writing[T](files: TableFiles, function: Callable[..., T], *arguments: object) -> T:
    with TABLE_WRITER.set(files.write_columns):
        return function(*arguments)


def _read_columns(ref: TableRef[Table]) -> list[Rows]:
    return get_columns(ref.read())


class _SpillFile:
    """A nameless file for the results of a local scheduler, which is closed with its last user."""

    def __init__(self, directory: Path | None) -> None:
        self._file, self._lock = tempfile.TemporaryFile(dir=directory), threading.Lock()
        weakref.finalize(self, self._file.close)

    def append(self, columns: list[Rows]) -> _SpilledTable:
        table = _SpilledTable(self, self._file.tell())
        pickle.dump(columns, self._file)
        return table

    def read(self, offset: int) -> list[Rows]:
        with self._lock:
            self._file.seek(offset)
            return pickle.load(self._file)


class _SpilledTable:
    def __init__(self, file: _SpillFile, offset: int) -> None:
        self._file, self._offset = file, offset

    def __call__(self) -> list[Rows]:
        return self._file.read(self._offset)

    def __reduce__(self) -> tuple[object, ...]:  # another process needs the values themselves
        return partial, (list, self())
