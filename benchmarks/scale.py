"""Larger than memory: gps rows from Zarr, labels back to Zarr, on small worker processes.

    python -m benchmarks.scale --directory DIR --rows 40e6 400e6 [--workers 2 1] [--method kddbscan]

Chunks are written once into DIR and shared by all sizes. `--workers 0` uses local threads.
Only `--phases` and `--no-shared-disk` depend on the package's private modules.
"""

import argparse
import os
import shutil
import tempfile
import threading
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import zarr
from sklearn.base import clone

from benchmarks import peers
from benchmarks.harness import (
    get_peak_memory,
    measure_peak_memory,
    measure_time,
    print_table,
    start_workers,
)
from benchmarks.workloads import WORKLOADS, get_gps_eps, make_gps_chunk
from dask_dbscan import DBSCAN, KDDBSCAN

CHUNK_ROWS = 2_000_000


def open_stored_rows(directory, n_rows):
    path, shape = directory / "gps.zarr", {"chunks": (CHUNK_ROWS, 2), "dtype": "f8"}
    codec = zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle")
    if not path.exists():
        zarr.create_array(path, shape=(0, 2), compressors=codec, **shape)
    array = zarr.open_array(path)
    missing_chunks = range(array.shape[0] // CHUNK_ROWS, -(-n_rows // CHUNK_ROWS))
    if missing_chunks:
        array.resize((missing_chunks.stop * CHUNK_ROWS, 2))
        for index in missing_chunks:
            array.blocks[index] = make_gps_chunk(index, CHUNK_ROWS)
    return da.from_zarr(path)[:n_rows]


def duplicate_half_of_rows(block):
    block = block.copy()
    block[::2] = (550_000, 5_250_000)
    return block


def monitor_disk_usage(directory, stop, sizes):
    baseline_bytes = shutil.disk_usage(directory).used  # listing the files would cost CPU time
    while not stop.wait(0.5):
        sizes.append(shutil.disk_usage(directory).used - baseline_bytes)


def record_phases(stack, counts):
    """Store the tile count and the number of merged links in `counts` until `stack` closes."""
    from dask_dbscan._tiling.scratch import ScratchStore
    from dask_dbscan._tiling.stores import MemoryStore, WorkerStore

    for store_type in (MemoryStore, ScratchStore, WorkerStore):

        def run_phase(store, phase, tasks, original=store_type.run_phase):
            tasks = list(tasks)
            if phase == "label-tiles":
                counts["tiles"] = len(tasks)
            elif phase == "merge-links":
                counts["links"] = getattr(tasks[0].args[0], "row_count", 0)
            return original(store, phase, tasks)

        stack.enter_context(mock.patch.object(store_type, "run_phase", run_phase))


def prepare_job(args, n_rows):
    """Return the stored rows and the estimator."""
    if args.method == "embeddings":
        job, path = WORKLOADS["embeddings"].make_job(n_rows), args.directory / "embeddings.zarr"
        da.from_array(job.X, (10_000, -1), name=False).to_zarr(path, overwrite=True)
        return da.from_zarr(path), DBSCAN(job.eps, metric=job.metric)
    X = open_stored_rows(args.directory, n_rows)
    if args.duplicates:
        X = X.map_blocks(duplicate_half_of_rows, dtype=X.dtype)
    if args.method == "kddbscan":
        return X, KDDBSCAN()
    return X, DBSCAN(get_gps_eps(n_rows) * args.eps_factor, min_samples=10)


def measure_job(args, n_rows, n_workers):
    X, estimator = prepare_job(args, n_rows)
    counts, disk_usage, stop = {"tiles": "", "links": ""}, [0], threading.Event()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=args.directory)))
        stack.enter_context(dask.config.set({"temporary-directory": str(directory)}))
        client = stack.enter_context(start_workers(n_workers, "1.5GB")) if n_workers else None
        if args.no_shared_disk:
            target = "dask_dbscan._tiling.scratch.ScratchStore.is_shared"
            stack.enter_context(mock.patch(target, return_value=False))
        for _ in range(2):  # workers import the package and load its kernels
            sample = X[: 20_000 if X.shape[1] > 2 else 200_000].rechunk((X.chunksize[0] // 8, -1))
            clone(estimator).set_params(tile_rows=len(sample) // 3).fit(sample)
        if args.phases:
            record_phases(stack, counts)

        def get_worker_pids():
            return set(client.run(os.getpid).values()) if client else set()

        def write_labels():
            labels = estimator.set_params(verbose=args.verbose).fit_predict(X)
            labels.to_zarr(directory / "labels.zarr")

        pids = get_worker_pids()
        threading.Thread(target=monitor_disk_usage, args=(directory, stop, disk_usage)).start()
        stack.callback(stop.set)
        (seconds, _), _ = measure_peak_memory(lambda: measure_time(write_labels))
        n_restarts = len(get_worker_pids() - pids)
        worker_peak = 0 if n_restarts else max(map(get_peak_memory, pids), default=0)
    gigabytes = (value / 1e9 for value in (worker_peak, get_peak_memory(), max(disk_usage)))
    statistics = (n_restarts, *counts.values(), estimator.n_clusters_)
    return f"{n_rows:,}", n_workers, seconds, n_rows / seconds / 1e6, *gigabytes, *statistics


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directory", type=Path, required=True)
    parser.add_argument("--rows", type=float, nargs="+", default=[40e6, 400e6])
    parser.add_argument("--workers", type=int, nargs="+", default=[2])
    parser.add_argument("--method", choices=["dbscan", "kddbscan", "embeddings"], default="dbscan")
    parser.add_argument("--eps-factor", type=float, default=1)
    parser.add_argument("--duplicates", action="store_true", help="make half of the rows identical")
    parser.add_argument("--no-shared-disk", action="store_true", help="shuffle through workers")
    parser.add_argument("--phases", action="store_true", help="count tiles and merged links")
    parser.add_argument("--peer", action="store_true", help="also time the dbscan package")
    parser.add_argument("--verbose", action="store_true")
    args = parser.parse_args()
    header = ["rows", "workers", "seconds", "M rows/s", "worker, GB", "client, GB", "disk, GB"]
    jobs = product(map(int, args.rows), args.workers)
    print_table(
        [*header, "restarts", "tiles", "links merged", "clusters"],
        (measure_job(args, *job) for job in jobs),
    )
    if args.peer:
        job = WORKLOADS["gps"].make_job()
        seconds, _ = measure_time(peers.prepare_dbscan_package(job.X, job.eps, job.min_samples))
        print(f"dbscan package, {len(job.X):,} rows in memory: {5 / seconds:.3g} M rows/s")
