"""The arrays of a saved model, as NumPy archives with checksums on any fsspec file system."""

import hashlib
import io
import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import numpy as np
import scipy.sparse

from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._persistence.json_values import StoredArray
from dask_dbscan._utils.types import DaskCollection, Rows
from dask_dbscan._utils.validation import concatenate_rows, is_dask

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

CHUNK_BYTES = 64 << 20  # of an array in memory; a Dask array keeps its chunks
MAX_EAGER_BYTES = 8 << 20  # A model of this size or less is read and verified completely at once.


class ChunkRecord(TypedDict):
    file: str
    bytes: int
    sha256: str
    rows: int


class ArrayRecord(TypedDict):
    is_lazy: bool
    is_sparse: bool
    dtype: str
    row_shape: list[int]
    chunks: list[ChunkRecord]


class Directory(NamedTuple):
    """It is picklable. Only single-file operations are used, since others expand globs."""

    filesystem: AbstractFileSystem
    path: str
    model_name: str  # as shown in messages

    @property
    def is_local(self) -> bool:
        return self.filesystem.protocol == ("file", "local")

    @property
    def is_object_store(self) -> bool:
        """In fsspec, S3, GCS and Azure are asynchronous; SFTP, SMB and HDFS are not."""
        return bool(self.filesystem.async_impl)

    def get_subdirectory(self, name: str) -> Directory:
        return self._replace(path=f"{self.path}/{name}")

    def get_sizes(self) -> dict[str, int]:
        """The size of each entry by name; empty if the directory does not exist."""
        self.filesystem.invalidate_cache()
        try:
            entries = self.filesystem.ls(self.path, detail=True)
        except FileNotFoundError:
            return {}
        sizes = {entry["name"].rstrip("/"): entry["size"] for entry in entries}
        return {path.rpartition("/")[2]: size for path, size in sizes.items() if path != self.path}

    def read_file(self, name: str) -> bytes:
        with self.filesystem.open(f"{self.path}/{name}", "rb") as file:
            return file.read()

    def write_file(self, name: str, data: bytes) -> None:
        """Write durably, because the previous model is deleted afterwards."""
        if not self.is_local:
            self.filesystem.pipe_file(f"{self.path}/{name}", data)
            return
        with open(f"{self.path}/{name}", "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def remove_tree(self) -> None:
        for name in self.get_sizes():
            self.filesystem.rm_file(f"{self.path}/{name}")
        if self.filesystem.exists(self.path):  # An object store has no directories.
            self.filesystem.rmdir(self.path)

    def make_damage_error(self, cause: str) -> ValueError:
        return ValueError(
            f"The model {self.model_name} is damaged: {cause}. Copy or save it again, and load "
            "it anew if it was replaced after load_model."
        )

    def make_sharing_error(self) -> OSError:
        return OSError(
            f"The workers do not share {self.model_name} with this process. Save to a shared file "
            "system or an object store."
        )


def write_arrays(directory: Directory, arrays: Sequence[StoredArray]) -> list[ArrayRecord]:
    """The workers write each chunk of a Dask collection, which is loaded as a Dask array."""
    records = []
    for index, array in enumerate(arrays):
        if is_dask(array):
            parts = _write_on_workers(directory, index, array)
        else:
            chunks = enumerate(_split_rows(array))
            parts = [_write_chunk(directory, index, number, chunk) for number, chunk in chunks]
        record = parts[0] | {"is_lazy": is_dask(array)}
        records.append(record | {"chunks": [part["chunks"][0] for part in parts]})
    if _find_incomplete_file(directory, records):
        raise directory.make_sharing_error()
    return records


def _split_rows(array: Rows) -> list[Rows]:
    if scipy.sparse.issparse(array):
        array = scipy.sparse.csr_array(array)
    byte_count = array.nbytes if isinstance(array, np.ndarray) else 2 * array.data.nbytes
    if byte_count <= CHUNK_BYTES or not array.ndim:
        return [array]
    step = max(1, array.shape[0] * CHUNK_BYTES // byte_count)
    return [array[start : start + step] for start in range(0, array.shape[0], step)]


def _write_on_workers(directory: Directory, index: int, array: DaskCollection) -> list[ArrayRecord]:
    from dask_dbscan._execution.dask_adapter import to_delayed_blocks
    from dask_dbscan._execution.graphs import compute_layer, map_delayed

    blocks = to_delayed_blocks(array)
    write = partial(_write_chunk, directory, index)
    tasks = map_delayed("write-chunk", write, range(len(blocks)), blocks)
    return compute_layer(tasks, ExecutionOptions.from_parameters(array))


def _write_chunk(directory: Directory, index: int, number: int, chunk: Rows) -> ArrayRecord:
    """Write chunk `number` of array `index`, and describe it as an array of its own."""
    buffer, name = io.BytesIO(), f"{index}.{number}.npz"
    if is_sparse := scipy.sparse.issparse(chunk):
        scipy.sparse.save_npz(buffer, scipy.sparse.csr_array(chunk), compressed=False)
    else:
        chunk = np.asarray(chunk)
        np.savez(buffer, values=chunk, allow_pickle=False)
    data = buffer.getvalue()
    try:
        directory.write_file(name, data)
    except FileNotFoundError:
        raise directory.make_sharing_error() from None
    digest, row_count = hashlib.sha256(data).hexdigest(), chunk.shape[0] if chunk.ndim else 1
    return ArrayRecord(
        is_lazy=False,
        is_sparse=is_sparse,
        dtype=chunk.dtype.str,
        row_shape=list(chunk.shape[1:]),
        chunks=[ChunkRecord(file=name, bytes=len(data), sha256=digest, rows=row_count)],
    )


def _find_incomplete_file(directory: Directory, records: Sequence[ArrayRecord]) -> str | None:
    sizes = directory.get_sizes()
    chunks = (chunk for record in records for chunk in record["chunks"])
    return next((item["file"] for item in chunks if sizes.get(item["file"]) != item["bytes"]), None)


def read_arrays(directory: Directory, records: Sequence[ArrayRecord]) -> list[StoredArray]:
    """Check every file's size now, and its checksum when it is read."""
    if name := _find_incomplete_file(directory, records):
        raise directory.make_damage_error(f"the file {name} is missing or has another size")
    byte_count = sum(chunk["bytes"] for record in records for chunk in record["chunks"])
    return [_read_array(directory, record, byte_count <= MAX_EAGER_BYTES) for record in records]


def _read_array(directory: Directory, record: ArrayRecord, is_small: bool) -> StoredArray:
    read, chunks = partial(_read_chunk, directory), record["chunks"]
    if not record["is_lazy"]:
        return read(chunks[0]) if len(chunks) == 1 else concatenate_rows(list(map(read, chunks)))
    from dask_dbscan._execution.graphs import concatenate_delayed, from_numpy_blocks, map_delayed

    if is_small:
        return from_numpy_blocks(list(map(read, chunks)))
    meta = np.empty((0, *record["row_shape"]), record["dtype"])
    return concatenate_delayed(
        map_delayed("read-model", read, chunks),
        [chunk["rows"] for chunk in chunks],
        scipy.sparse.csr_array(meta) if record["is_sparse"] else meta,
    )


def _read_chunk(directory: Directory, record: ChunkRecord) -> Rows:
    try:
        data = directory.read_file(record["file"])
    except FileNotFoundError:
        cause = f"the file {record['file']} is missing, or a worker cannot reach it"
        raise directory.make_damage_error(cause) from None
    if hashlib.sha256(data).hexdigest() != record["sha256"]:
        raise directory.make_damage_error(f"the file {record['file']} has another checksum")
    with np.load(io.BytesIO(data), allow_pickle=False) as archive:
        return archive["values"] if "values" in archive else scipy.sparse.load_npz(io.BytesIO(data))
