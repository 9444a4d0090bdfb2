"""Tables as files in a scratch directory, of which any slice of any column can be read.

A file holds the columns one after another. A CSR column is stored as each row's (byte offset,
entry count), and its (index, value) entries follow the last column.
"""

import errno
import math
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse

from dask_dbscan._execution.configuration import SCRATCH
from dask_dbscan._tiling.scratch_directory import ScratchLocation
from dask_dbscan._utils.types import Rows, SparseRows

DISK_SPACE_HINT = (
    f"Free some space, or name a larger directory or fsspec URL in Dask's {SCRATCH!r} "
    "setting (environment: DASK_DBSCAN__SCRATCH)."
)
_NO_POINTERS = np.empty((0, 2), np.int64)


class ScratchUnreachableError(OSError):
    """A worker cannot access the job's scratch directory."""


class _ReadRequest(NamedTuple):
    """Fills `target` with `row_counts[i]` rows from byte `offsets[i]` of the i-th file."""

    target: np.ndarray
    offsets: np.ndarray
    row_counts: np.ndarray

    def split_target(self) -> list[memoryview]:
        buffer, row_bytes = _view_bytes(self.target), _get_row_bytes(self.target)
        bounds = [0, *(self.row_counts.cumsum() * row_bytes).tolist()]
        return [buffer[start:stop] for start, stop in pairwise(bounds)]


class TableFiles(NamedTuple):
    """The writer and `TableReader` of a scratch directory."""

    location: ScratchLocation

    def get_path(self, table_id: int) -> str:
        return f"{self.location.path}/{table_id:x}"

    def write_columns(self, columns: list[Rows]) -> int:
        """Every call writes a new file, so a task that runs twice disturbs no reader."""
        table_id, filesystem = secrets.randbits(63), self.location.filesystem
        arrays, entries = [], []
        offset = columns[0].shape[0] * sum(map(_get_row_bytes, columns))
        for column in columns:
            if not isinstance(column, np.ndarray):
                entries.append(np.empty(column.nnz, _get_entry_dtype(column)))
                entries[-1]["index"], entries[-1]["value"] = column.indices, column.data
                pointers = column.indptr.astype(np.int64)
                starts = offset + pointers[:-1] * entries[-1].itemsize
                column = np.column_stack([starts, np.diff(pointers)])
                offset += entries[-1].nbytes
            arrays.append(column)
        with self._translate_errors():
            with filesystem.open(self.get_path(table_id), "wb") as file:
                for array in arrays + entries:
                    file.write(_view_bytes(np.ascontiguousarray(array)))
            if not self.location.is_accessible():  # the job has been cancelled and has cleaned up
                filesystem.rm_file(self.get_path(table_id))
                raise FileNotFoundError(self.location.path)
        return table_id

    def read_columns(
        self, slices: np.ndarray, layout: list[Rows], column_indices: list[int]
    ) -> list[Rows]:
        table_ids, table_rows, starts, stops = slices.T
        paths, row_counts = list(map(self.get_path, table_ids.tolist())), stops - starts
        row_bytes, requests = list(map(_get_row_bytes, layout)), []
        for index in column_indices:
            stored = layout[index] if isinstance(layout[index], np.ndarray) else _NO_POINTERS
            target = np.empty((row_counts.sum(), *stored.shape[1:]), stored.dtype)
            offsets = table_rows * sum(row_bytes[:index]) + starts * row_bytes[index]
            requests.append(_ReadRequest(target, offsets, row_counts))
        with self._translate_errors():
            self._read_into(paths, requests)
            return [
                request.target
                if isinstance(column := layout[index], np.ndarray)
                else self._read_entries(paths, request, column)
                for index, request in zip(column_indices, requests, strict=True)
            ]

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with translate_disk_full(self.location.path):
                yield
        except OSError as error:
            if self.location.is_accessible() and not isinstance(error, FileNotFoundError):
                raise
            raise ScratchUnreachableError(
                f"A worker cannot access the scratch files in {self.location.path}. Set Dask's "
                f"{SCRATCH!r} to storage that all workers share and that is not purged."
            ) from error

    def _read_entries(self, paths: list[str], pointers: _ReadRequest, schema: SparseRows) -> Rows:
        offsets, entry_counts = pointers.target.T
        indptr = np.concatenate([[0], entry_counts.cumsum()])
        bounds = np.concatenate([[0], pointers.row_counts.cumsum()])
        entries = np.empty(indptr[-1], _get_entry_dtype(schema))
        request = _ReadRequest(entries, offsets[bounds[:-1]], np.diff(indptr[bounds]))
        self._read_into(paths, [request])
        indptr = indptr.astype(scipy.sparse.get_index_dtype(maxval=len(entries)))
        arrays = (entries["value"].copy(), entries["index"].copy(), indptr)
        return scipy.sparse.csr_array(arrays, shape=(len(offsets), schema.shape[1]))

    def _read_into(self, paths: list[str], requests: list[_ReadRequest]) -> None:
        ranges = [(request.offsets.tolist(), request.split_target()) for request in requests]
        if not self.location.is_local:  # concurrent requests hide the latency
            for starts, buffers in ranges:
                # S3 has no empty byte range, which the rows of a CSR column can be.
                indices = [index for index, buffer in enumerate(buffers) if len(buffer)]
                parts = self.location.filesystem.cat_ranges(
                    [paths[index] for index in indices],
                    [starts[index] for index in indices],
                    [starts[index] + len(buffers[index]) for index in indices],
                    on_error="raise",
                )
                for index, part in zip(indices, parts, strict=True):
                    buffers[index][:] = part
            return
        for index, path in enumerate(paths):  # no copy: page faults cost more than the read
            with open(path, "rb") as file:
                for starts, buffers in ranges:
                    file.seek(starts[index])
                    if file.readinto(buffers[index]) != len(buffers[index]):
                        raise OSError(f"The scratch file {path} is truncated.")


@contextmanager
def translate_disk_full(directory: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(
                error.errno, f"No space left in {directory}. {DISK_SPACE_HINT}"
            ) from error
        raise


def _get_row_bytes(column: Rows) -> int:
    stored = column if isinstance(column, np.ndarray) else _NO_POINTERS
    return stored.itemsize * math.prod(stored.shape[1:])


def _get_entry_dtype(column: SparseRows) -> np.dtype:
    index_dtype = np.int32 if column.shape[1] < 2**31 else np.int64
    return np.dtype([("index", index_dtype), ("value", column.dtype)])


def _view_bytes(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
