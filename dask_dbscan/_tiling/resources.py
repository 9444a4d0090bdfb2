"""Sizes tiles for the available memory, and rejects a job that cannot fit."""

from typing import NamedTuple, Self

from dask.utils import format_bytes

from dask_dbscan._execution.configuration import SCRATCH, get_setting
from dask_dbscan._execution.workers import Capacity

DEFAULT_MAX_TILE_ROWS = 1 << 21  # larger tiles are no faster
_MAX_TILE_ROWS = 1 << 30  # indices within a tile are 32-bit
_MAX_TASK_BYTES = 512 << 20
_PROCESS_BYTES = 250 << 20  # Python, Dask and numba


class Footprint(NamedTuple):
    """Peak bytes per row in a task, and in the table store."""

    task_bytes: int
    stored_bytes: int

    @classmethod
    def estimate(cls, axis_count: int, n_neighbors: int = 0) -> Self:
        """For DBSCAN, or for a search that keeps `n_neighbors` per row."""
        point_bytes = 8 * axis_count
        # Beyond three axes most rows are in a halo, and so are stored twice.
        is_stored_twice = axis_count > 3 or n_neighbors
        stored_bytes = 2 * point_bytes + 40 if is_stored_twice else int(1.25 * point_bytes) + 24
        return cls(5 * point_bytes + 70 + 64 * n_neighbors, stored_bytes + 40 * n_neighbors)


def is_scratch_configured() -> bool:
    return bool(get_setting(SCRATCH))


def get_max_tile_rows(footprint: Footprint, capacity: Capacity, tile_rows: int | None) -> int:
    if tile_rows is not None:
        return min(tile_rows, _MAX_TILE_ROWS)
    usable_bytes = capacity.bytes_per_thread * (1 - _PROCESS_BYTES / capacity.bytes_per_worker)
    task_bytes = int(min(usable_bytes / 3, _MAX_TASK_BYTES))
    return min(DEFAULT_MAX_TILE_ROWS, max(256, task_bytes // footprint.task_bytes))


def validate_memory(
    chunk_bytes: int, tile_rows: int, footprint: Footprint, capacity: Capacity
) -> None:
    usable_bytes = 0.9 * capacity.bytes_per_worker - _PROCESS_BYTES
    limit = (
        f"a worker has {format_bytes(capacity.bytes_per_worker)}, of which the libraries take "
        f"{format_bytes(_PROCESS_BYTES)}"
    )
    if (tile_bytes := tile_rows * footprint.task_bytes) > usable_bytes:
        raise MemoryError(
            f"A tile of {tile_rows:,} rows needs {format_bytes(tile_bytes)}, and {limit}. "
            "Lower tile_rows, or give the workers more memory."
        )
    if chunk_bytes > usable_bytes:
        raise MemoryError(
            f"A chunk of X takes {format_bytes(chunk_bytes)}, and {limit}. Read X in smaller "
            "chunks (about 100 MB), or give the workers more memory."
        )
