"""The second pass over the input, which moves each row to its tile, and operations on tiles."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple, Self, cast

import numpy as np

from dask_dbscan._execution.dask_row_blocks import BlockReader, DaskRowBlocks
from dask_dbscan._execution.fingerprints import Fingerprint
from dask_dbscan._kernels.duplicates import find_unique_rows
from dask_dbscan._kernels.partition import Partition
from dask_dbscan._tiling import planning
from dask_dbscan._tiling.jobs import run_job
from dask_dbscan._tiling.pairs import TilePair
from dask_dbscan._tiling.planning import TilePlan, TilingSpec
from dask_dbscan._tiling.results import (
    InverseShuffle,
    PartitionedResults,
    RowResults,
    Section,
    restore_section,
)
from dask_dbscan._tiling.shuffle import (
    PartitionedTable,
    Partitioner,
    shuffle_tables,
    split_into_batches,
)
from dask_dbscan._tiling.stores import TableStore
from dask_dbscan._tiling.tables import Table, TableRef, concatenate_tables, take_rows, write_table
from dask_dbscan._utils.types import Rows, TableLike

_MIN_SECTION_ROWS = 1 << 16


class TileRows[Values: Table](NamedTuple):
    """A tile's rows, in the order of the input."""

    point: Rows
    row: np.ndarray  # the index in the input
    values: Values
    duplicate_count: np.ndarray | None = None  # if deduplicated: equal rows in the row's section


class GhostRequests(NamedTuple):
    """Rows of one tile, in ascending order for each tile that requests them."""

    tile_index: np.ndarray
    requesting_tile: np.ndarray


@dataclass
class TiledDataset[Values: Table]:
    """An input's rows in disjoint tiles, stored until `release_tiles` or the end of `with`.

    Rows are sent, and their results return, in sections: runs of consecutive rows of bounded
    length, however the input is chunked. A task is a `partial` of a function that may run twice.
    """

    store: TableStore
    blocks: DaskRowBlocks
    plan: TilePlan
    tiles: dict[int, TableRef[TileRows[Values]]]  # those that have rows
    sections: list[Section]

    @classmethod
    def from_blocks(
        cls,
        store: TableStore,
        blocks: DaskRowBlocks,
        plan: TilePlan,
        values: Sequence[object] | None = None,
    ) -> Self:
        """Shuffle the rows. `values` has a table for each chunk, whose columns are Delayed."""
        row_counts = plan.row_counts
        chunk_starts = planning.get_chunk_starts(row_counts).tolist()
        sender = _RowSender(
            plan.spec,
            plan.partition,
            Partitioner(plan.tile_count, store.fan_out),
            blocks.read_block,
            max(plan.tile_rows, _MIN_SECTION_ROWS),
            plan.sample_point.dtype,
            # Row indices are a third of what a 2-D job moves, so they are as narrow as possible.
            np.dtype(np.int32 if chunk_starts[-1] < 2**31 else np.int64),
        )
        tasks = [
            partial(
                sender.send_chunks,
                chunk_starts[batch[0]],
                [plan.fingerprints[chunk] for chunk in batch],
                [blocks.partitions[chunk] for chunk in batch],
                [cast(Values, values and values[chunk]) for chunk in batch],
            )
            for batch in split_into_batches(row_counts, sender.section_rows)
        ]
        sent = [item for items in store.run_phase("send-rows-to-tiles", tasks) for item in items]
        received = shuffle_tables(store, (item.rows for item in sent), plan.tile_count)
        tiles = {tile: rows for tile, rows in enumerate(received) if rows.row_count}
        return cls(store, blocks, plan, tiles, [item.section for item in sent])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.release_tiles()
        self.store.release_tables(section.first_duplicates for section in self.sections)

    @cached_property
    def regions(self) -> np.ndarray:
        """The box of space that belongs to each tile."""
        plan = self.plan
        return plan.spec.geometry.get_regions(plan.partition, plan.tile_count, plan.sample_point)

    @property
    def partitioner(self) -> Partitioner:
        """For tasks that send rows to tiles."""
        return Partitioner(self.plan.tile_count, self.store.fan_out)

    @cached_property
    def inverse_shuffle(self) -> InverseShuffle:
        """For tasks that send results to `restore_row_order`."""
        section_starts = np.array([section.start for section in self.sections])
        return InverseShuffle(section_starts, Partitioner(len(self.sections), self.store.fan_out))

    def release_tiles(self) -> None:
        """Free the tiles' rows. Tables that tasks derived from them remain usable."""
        self.store.release_tables(self.tiles.values())

    def map_tiles[Output](
        self, phase: str, make_task: Callable[[int], partial[Output]]
    ) -> dict[int, Output]:
        """Run a task for each tile."""
        outputs = self.store.run_phase(phase, map(make_task, self.tiles))
        return dict(zip(self.tiles, outputs, strict=True))

    def map_tile_pairs[Output](
        self,
        phase: str,
        pairs: Iterable[TilePair],
        make_task: Callable[[int, int], partial[Output]],
    ) -> dict[TilePair, Output]:
        """Run a task for each pair of tiles. See `pairs.group_by_tile` for the outputs."""
        pairs = sorted(pairs)
        outputs = self.store.run_phase(phase, (make_task(*pair) for pair in pairs))
        return dict(zip(pairs, outputs, strict=True))

    def shuffle_to_tiles[T: Table](
        self, partitioned: Iterable[PartitionedTable[T]]
    ) -> list[TableRef[T]]:
        """Each tile's rows of tables from `partitioner`."""
        return shuffle_tables(self.store, partitioned, self.plan.tile_count)

    def exchange_ghosts[T: Table](
        self, phase: str, requests: list[TableRef[GhostRequests]], tables: Mapping[int, TableRef[T]]
    ) -> list[TableRef[T]]:
        """The rows of other tiles' `tables` that each tile requested, by tile and then index."""
        replies = self.map_tiles(
            phase,
            lambda tile: partial(_send_ghosts, requests[tile], tables[tile], self.partitioner),
        )
        return self.shuffle_to_tiles(replies.values())

    def restore_row_order[T: Table](
        self, results: Iterable[PartitionedResults[T]]
    ) -> RowResults[T]:
        """Return the tables from `inverse_shuffle` to the order and the chunks of the input."""
        received = shuffle_tables(self.store, results, len(self.sections))
        chunk_starts = planning.get_chunk_starts(self.plan.row_counts)
        tasks = (
            partial(restore_section, rows, section, section.split_by_chunk(chunk_starts))
            for rows, section in zip(received, self.sections, strict=True)
        )
        restored = self.store.run_phase("restore-row-order", tasks)
        self.store.release_tables(received)
        tables = self.store.persist_tables([section.table for section in restored])
        return RowResults(self.blocks, chunk_starts, restored, tables)


def run_on_tiles[Values: Table, Result](
    function: Callable[[TiledDataset[Values]], Result],
    blocks: DaskRowBlocks,
    plan: TilePlan,
    values: Sequence[object] | None = None,
) -> Result:
    """Run a job that uses one data set. `function` may be called more than once."""

    def job(store: TableStore) -> Result:
        with TiledDataset[Values].from_blocks(store, blocks, plan, values) as dataset:
            return function(dataset)

    return run_job(job, plan.stored_bytes, blocks.options)


class _SentSection[Values: Table](NamedTuple):
    rows: PartitionedTable[TileRows[Values]]
    section: Section


class _RowSender(NamedTuple):
    spec: TilingSpec
    partition: Partition
    partitioner: Partitioner
    read_block: BlockReader
    section_rows: int
    point_dtype: np.dtype
    row_dtype: np.dtype

    def send_chunks[Values: Table](
        self,
        first_row: int,
        fingerprints: list[Fingerprint],
        chunks: Sequence[TableLike],
        values: Sequence[Values],
    ) -> list[_SentSection[Values]]:
        blocks = list(map(self.read_block, chunks))
        for expected, block in zip(fingerprints, blocks, strict=True):
            expected.verify(block)
        table = concatenate_tables(list(zip(blocks, values, strict=True)))
        row_count = table[0].shape[0]
        section_count = -(-row_count // self.section_rows)
        bounds = [row_count * index // section_count for index in range(section_count + 1)]
        return [
            self._send_section(first_row + start, *take_rows(table, slice(start, stop)))
            for start, stop in pairwise(bounds)
        ]

    def _send_section[Values: Table](
        self, start: int, block: Rows, values: Values
    ) -> _SentSection[Values]:
        points = self.spec.embed_rows(block, start).astype(self.point_dtype, copy=False)
        stop, first_duplicates = start + block.shape[0], np.empty(0, np.int32)
        rows = TileRows(points, np.arange(start, stop, dtype=self.row_dtype), values)
        if self.spec.deduplicate:
            first_indices, inverse_indices = find_unique_rows(points)
            duplicate_counts = np.bincount(inverse_indices)
            rows = take_rows(rows, first_indices)._replace(duplicate_count=duplicate_counts)
            if len(first_indices) < len(inverse_indices):
                first_duplicates = first_indices[inverse_indices].astype(np.int32)
        tie_breakers = self.spec.get_tie_breakers(rows.point, rows.row)
        tiles = self.spec.geometry.assign_parts(self.partition, rows.point, tie_breakers)
        section = Section(start, stop, write_table(first_duplicates))
        return _SentSection(self.partitioner.partition_table(rows, tiles), section)


def _send_ghosts[T: Table](
    requests: TableRef[GhostRequests], table: TableRef[T], partitioner: Partitioner
) -> PartitionedTable[T]:
    indices, requesting_tiles = requests.read()
    rows = take_rows(table.read(), indices) if len(indices) else table.schema
    return partitioner.partition_table(rows, requesting_tiles)
