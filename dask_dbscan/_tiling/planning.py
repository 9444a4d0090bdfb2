"""The first pass over the input: validates and counts its rows, and plans tiles from a sample."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse

from dask_dbscan._execution.allocator import reuse_freed_memory
from dask_dbscan._execution.dask_adapter import has_sparse_meta
from dask_dbscan._execution.dask_row_blocks import BlockReader, DaskRowBlocks
from dask_dbscan._execution.fingerprints import Fingerprint, compute_fingerprint
from dask_dbscan._execution.graphs import map_delayed
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._execution.workers import Capacity, get_active_client, get_capacity
from dask_dbscan._kernels.duplicates import hash_rows
from dask_dbscan._kernels.partition import Partition
from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._spatial.index import NeighborIndex, QuerySpec
from dask_dbscan._spatial.selection import build_index, estimate_pair_seconds, warn_if_quadratic
from dask_dbscan._tiling.jobs import MAX_IN_MEMORY_BYTES, run_job
from dask_dbscan._tiling.resources import Footprint, get_max_tile_rows, validate_memory
from dask_dbscan._tiling.stores import MemoryStore
from dask_dbscan._tiling.tables import concatenate_tables, take_rows
from dask_dbscan._utils.types import Rows, TableLike
from dask_dbscan._utils.validation import validate_weights

# Tiles are planned three quarters full from 200 sampled rows each: 4.7 deviations below the cap.
SAMPLES_PER_TILE, FILL_FRACTION = 200, 0.75
_MIN_TILE_ROWS = 1 << 14  # smaller tiles cost more to schedule than to cluster
_TRIAL_ROWS = 8192


class EmptyInputError(ValueError):
    """The input has no rows."""


class TilingSpec(NamedTuple):
    """How rows become points, and how the points will be searched."""

    geometry: Geometry
    query: QuerySpec
    device: str | None = None
    deduplicate: bool = False  # equal rows must be in one tile
    is_query: bool = False  # the rows are not part of the fitted data set
    as_sparse: bool = False  # dense rows will be compared with sparse ones

    @property
    def reduced_radius(self) -> float:
        return self.geometry.reduce(self.query.radius)

    def embed_rows(self, rows: Rows, first_row: int = 0) -> Rows:
        rows = scipy.sparse.csr_array(rows) if self.as_sparse else rows
        return self.geometry.embed(rows, self.query.radius, None if self.is_query else first_row)

    def get_tie_breakers(self, points: Rows, row_indices: np.ndarray) -> np.ndarray:
        return hash_rows(points) if self.deduplicate else row_indices

    def build_index(self, points: Rows) -> NeighborIndex:
        return build_index(points, self.geometry, self.query, device=self.device)

    def find_near_box(self, points: Rows, box: np.ndarray) -> np.ndarray:
        """The indices of the points that may be within the query's radius of `box`."""
        return np.flatnonzero(self.geometry.find_near_box(points, box, self.reduced_radius))


class WeightSummary(NamedTuple):
    has_negative: bool
    has_nonzero: bool
    fingerprint: Fingerprint


class TilePlan(NamedTuple):
    """The partition of an input's space, and what the first pass found in each chunk."""

    spec: TilingSpec
    partition: Partition
    tile_count: int
    tile_rows: int
    sample_point: Rows  # one row, with the format and dtype of all points
    stored_bytes: int
    pair_seconds: float
    fingerprints: list[Fingerprint]
    weight_summaries: list[WeightSummary]  # empty without the column "sample_weight"

    @property
    def row_counts(self) -> list[int]:
        return [fingerprint.n_rows for fingerprint in self.fingerprints]


def plan_tiles(blocks: DaskRowBlocks, spec: TilingSpec, options: ExecutionOptions) -> TilePlan:
    """Read the input once, unless its shape already shows that the job cannot fit."""
    capacity = get_capacity(options.n_jobs)
    planner = _Planner(spec, blocks.read_block, capacity, options.tile_rows)
    if blocks.has_known_lengths and not has_sparse_meta(blocks.X):
        axis_count = spec.geometry.count_axes(blocks.n_features, spec.query.radius)
        footprint, max_rows = planner.size_tiles(axis_count)
        row_count, chunk_bytes = sum(blocks.lengths), 8 * blocks.n_features * max(blocks.lengths)
        validate_memory(chunk_bytes, min(max_rows, row_count), footprint, capacity)
        if (stored_bytes := row_count * footprint.stored_bytes) > MAX_IN_MEMORY_BYTES:
            run_job(lambda store: None, stored_bytes, options)  # validates the scratch space
    chunks, weights = blocks.partitions, blocks.get_column("sample_weight")
    sample_chunk = partial(planner.sample_chunk, len(chunks))
    samples = map_delayed("sample-chunk", sample_chunk, chunks, weights, range(len(chunks)))
    with reuse_freed_memory(get_active_client()):
        task = partial(planner.create_plan, *samples)  # type: ignore[arg-type]  # computed first
        [plan] = MemoryStore(options).run_phase("plan-tiles", [task])
    if plan is None:
        return plan_tiles(blocks, spec._replace(as_sparse=True), options)
    blocks.fingerprints = plan.fingerprints
    warn_if_quadratic(sum(plan.row_counts), plan.pair_seconds, capacity.n_threads)
    return plan


def get_chunk_starts(row_counts: Sequence[int]) -> np.ndarray:
    """The index of each chunk's first row, and then the index after the last row."""
    return np.concatenate([[0], np.cumsum(row_counts, dtype=np.int64)])


class _ChunkSample(NamedTuple):
    fingerprint: Fingerprint
    byte_count: int
    axis_count: int  # for CSR points, that of dense points of the same size
    coordinates: np.ndarray
    tie_breakers: np.ndarray
    trial_points: Rows  # to estimate the time per pair of rows
    weight_summary: WeightSummary | None


class _Planner(NamedTuple):
    spec: TilingSpec
    read_block: BlockReader
    capacity: Capacity
    requested_tile_rows: int | None

    def size_tiles(self, axis_count: int) -> tuple[Footprint, int]:
        footprint = Footprint.estimate(axis_count, self.spec.query.n_neighbors or 0)
        return footprint, get_max_tile_rows(footprint, self.capacity, self.requested_tile_rows)

    def sample_chunk(
        self, chunk_count: int, chunk: TableLike, weights: np.ndarray | None, seed: int
    ) -> _ChunkSample:
        spec, block, rng = self.spec, self.read_block(chunk), np.random.default_rng(seed)
        spec.geometry.validate(block)
        row_count = block.shape[0]

        def sample_indices(size: float) -> np.ndarray:
            return np.sort(rng.choice(row_count, min(row_count, math.ceil(size)), replace=False))

        byte_count = block.size * (8 if isinstance(block, np.ndarray) else 12)
        axis_count = (schema := spec.embed_rows(block[:0])).shape[1]
        if not isinstance(schema, np.ndarray):  # at least 4, since every row is in a halo
            axis_count = 4 + byte_count // (8 * max(1, row_count))
        tile_count = row_count / FILL_FRACTION / self.size_tiles(axis_count)[1]
        min_tile_count = 4 * max(4, self.capacity.n_threads) / chunk_count
        indices = sample_indices(SAMPLES_PER_TILE * max(tile_count, min_tile_count))
        points, summary = spec.embed_rows(take_rows(block, indices)), None
        if weights is not None:
            weights = read_weights(weights)
            has_negative, has_nonzero = bool((weights < 0).any()), bool(weights.any())
            summary = WeightSummary(has_negative, has_nonzero, compute_fingerprint(weights))
        return _ChunkSample(
            compute_fingerprint(block),
            byte_count,
            axis_count,
            spec.geometry.get_partition_coordinates(points),
            spec.get_tie_breakers(points, indices),
            spec.embed_rows(take_rows(block, sample_indices(_TRIAL_ROWS / chunk_count))),
            summary,
        )

    def create_plan(self, *samples: _ChunkSample) -> TilePlan | None:
        """None if dense chunks must be sampled again as CSR, because others are."""
        fingerprints = [chunk.fingerprint for chunk in samples]
        summaries = [chunk.weight_summary for chunk in samples if chunk.weight_summary]
        chunks = [chunk for chunk in samples if chunk.fingerprint.n_rows]
        if not chunks:
            raise EmptyInputError("X has no rows (0 samples). Pass at least one row.")
        if len({isinstance(chunk.trial_points, np.ndarray) for chunk in chunks}) > 1:
            return None
        row_counts = [chunk.fingerprint.n_rows for chunk in chunks]
        row_count, spec = sum(row_counts), self.spec
        axis_count = np.average([chunk.axis_count for chunk in chunks], weights=row_counts)
        footprint, max_rows = self.size_tiles(round(axis_count))
        chunk_bytes = max(chunk.byte_count for chunk in chunks)
        validate_memory(chunk_bytes, min(max_rows, row_count), footprint, self.capacity)
        sample_sizes = np.array([len(chunk.coordinates) for chunk in chunks])
        tile_count, tile_rows = self._count_tiles(row_count, max_rows, sample_sizes.sum())
        coordinates = np.concatenate([chunk.coordinates for chunk in chunks])
        tie_breakers = np.concatenate([chunk.tie_breakers for chunk in chunks])
        if not spec.deduplicate:
            tie_breakers += np.repeat(get_chunk_starts(row_counts)[:-1], sample_sizes)
        # Chunks were sampled at different rates, so resample by the rows that each represents.
        positions = np.repeat(row_counts / sample_sizes, sample_sizes).cumsum()
        size = min(row_count, tile_count * SAMPLES_PER_TILE)
        indices = np.searchsorted(positions, (np.arange(size) + 0.5) * (positions[-1] / size))
        partition = spec.geometry.plan_partition(
            coordinates[indices], tie_breakers[indices], tile_count, spec.query.radius
        )
        trial = concatenate_tables([chunk.trial_points for chunk in chunks])
        return TilePlan(
            spec,
            partition,
            tile_count,
            tile_rows,
            trial[:1].copy(),
            row_count * (footprint.stored_bytes + 16 * bool(summaries)),
            estimate_pair_seconds(trial, row_count, spec.geometry, spec.query, spec.device),
            fingerprints,
            summaries,
        )

    def _count_tiles(self, row_count: int, max_rows: int, sample_size: int) -> tuple[int, int]:
        """The number of tiles and their size, which is small enough to keep all threads busy."""
        tile_rows = min(max_rows, max(_MIN_TILE_ROWS, row_count // (2 * self.capacity.n_threads)))
        if row_count <= tile_rows:
            return 1, tile_rows
        min_count = math.ceil(row_count / (max_rows * FILL_FRACTION))
        if tile_rows < max_rows:
            return max(min_count, round(row_count / tile_rows)), tile_rows
        is_exact = sample_size == row_count  # no sampling error, so tiles can be full
        return (math.ceil(row_count / tile_rows) if is_exact else min_count), tile_rows


def read_weights(values: np.ndarray) -> np.ndarray:
    """One chunk of the column "sample_weight", validated."""
    return np.asarray(validate_weights(values, len(values))) if len(values) else np.empty(0)
