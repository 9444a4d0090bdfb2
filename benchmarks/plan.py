"""Plan a gps job of any size for workers with 1.5 GB each, without running it.

    python -m benchmarks.plan --rows 10e9 100e9

The package's planner partitions a real sample. The number of halo components is a rough bound
from the tile shapes; `benchmarks.scale --phases` reports the size of the merge in a real run.
"""

import argparse
import math

import numpy as np

from benchmarks.harness import measure_time, print_table
from benchmarks.workloads import get_gps_eps, make_gps_chunk
from dask_dbscan._execution.workers import Capacity
from dask_dbscan._spatial.geometry import resolve_geometry
from dask_dbscan._tiling.pairs import find_unordered_pairs
from dask_dbscan._tiling.planning import FILL_FRACTION, SAMPLES_PER_TILE
from dask_dbscan._tiling.resources import Footprint, get_max_tile_rows
from dask_dbscan._tiling.scratch import ScratchStore
from dask_dbscan._tiling.shuffle import Partitioner

CHUNK_ROWS = 2_000_000
CAPACITY = Capacity(n_threads=2, bytes_per_thread=1_500_000_000, bytes_per_worker=1_500_000_000)
HEADER = [
    *("rows", "tiles", "tile pairs", "tasks", "ranges per round"),
    *("halo components, rough bound", "planning, s", "scratch, TB"),
]


def estimate_shuffle(n_tables, n_destinations):
    """Return the number of repartitioning tasks, and the maximum row ranges in one round."""
    n_tasks = max_ranges = 0
    while True:
        stride = Partitioner(n_destinations, ScratchStore.fan_out).stride
        max_ranges = max(max_ranges, n_tables * math.ceil(n_destinations / stride))
        if stride == 1:
            return n_tasks, max_ranges
        n_tasks, n_destinations = n_tasks + n_tables, stride


def estimate_halo_components(regions, rows_per_tile, eps):
    """A square of side eps / sqrt(2) has at most one component, and so does each halo row."""
    extents = regions[:, 1] - regions[:, 0]
    perimeters, areas = 2 * extents.sum(axis=1), np.maximum(extents.prod(axis=1), 1)
    halo_rows = rows_per_tile * np.minimum(1, eps * perimeters / areas)
    return int(np.minimum(perimeters / (eps / 2**0.5), halo_rows).sum())


def plan_job(n_rows):
    geometry, footprint = resolve_geometry("euclidean"), Footprint.estimate(2)
    eps, tile_rows = get_gps_eps(n_rows), get_max_tile_rows(footprint, CAPACITY, None)
    n_tiles, n_chunks = math.ceil(n_rows / tile_rows / FILL_FRACTION), n_rows // CHUNK_ROWS
    sample = make_gps_chunk(0, n_tiles * SAMPLES_PER_TILE)

    def plan_tiles():
        partition = geometry.plan_partition(sample, np.arange(len(sample)), n_tiles, eps)
        regions = geometry.get_regions(partition, n_tiles, sample)
        regions = regions.clip(sample.min(axis=0), sample.max(axis=0))
        boxes = dict(enumerate(regions))
        return regions, len(find_unordered_pairs(geometry, geometry.reduce(eps), boxes, boxes))

    seconds, (regions, n_pairs) = measure_time(plan_tiles)
    n_sections = n_chunks * math.ceil(CHUNK_ROWS / tile_rows)
    shuffles = [estimate_shuffle(n_sections, n_tiles), estimate_shuffle(n_tiles, n_sections)]
    shuffle_tasks, shuffle_ranges = zip(*shuffles, strict=True)
    n_tasks = 4 * n_chunks + 4 * n_tiles + 2 * n_pairs + 2 * n_sections + sum(shuffle_tasks)
    n_components = estimate_halo_components(regions, n_rows / n_tiles, eps)
    counts = (n_rows, n_tiles, n_pairs, n_tasks, max(shuffle_ranges), n_components)
    return *(f"{count:,}" for count in counts), seconds, n_rows * footprint.stored_bytes / 1e12


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=float, nargs="+", default=[1e9, 10e9, 100e9])
    print_table(HEADER, (plan_job(int(n_rows)) for n_rows in parser.parse_args().rows))
