"""Scratch copies in Arrow's format, for files that can only be read sequentially."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from dask_dbscan._io import table
from dask_dbscan._io.locations import Location


@dataclass
class SpooledFragment(table.Fragment):
    spool_path: str

    def load_columns(self, names: list[str]) -> pa.Table:
        # Memory-mapped, so that the other columns are not read.
        with pa.memory_map(self.spool_path) as file:
            return pa.ipc.open_stream(file).read_all().select(names)

    @property
    def storage_location(self) -> Location:
        return Location.from_path(self.spool_path)


def spool_batches(
    batches: Iterable[pa.RecordBatch], scratch_directory: Path
) -> Iterator[tuple[int, int, str]]:
    """Write one file per fragment, and yield its first row, row count and path."""
    first_row, remaining = 0, filter(len, batches)
    for batch in remaining:
        path = str(scratch_directory / f"{uuid.uuid4().hex}.arrows")
        with pa.OSFile(path, "wb") as file, pa.ipc.new_stream(file, batch.schema) as writer:
            writer.write_batch(batch)
            row_count = len(batch)
            while file.tell() < table.FRAGMENT_BYTES and (extra := next(remaining, None)):
                writer.write_batch(extra)
                row_count += len(extra)
        yield first_row, row_count, path
        first_row += row_count
