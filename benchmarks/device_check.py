"""Check that a torch device gives the CPU's results, and time device, thread and worker scaling.

    python -m benchmarks.device_check [--device cuda] [--only device threads workers] [--scale 1]

The exit code is 1 if any result differs. The defaults are sized for 16 cores and one GPU.
"""

import argparse
import os
import sys
from functools import partial

import dask
import dask.array as da
import numpy as np
from sklearn.base import clone

from benchmarks.harness import compute_if_lazy, measure_time, print_table, split_rows, start_workers
from benchmarks.workloads import WORKLOADS, Job, get_gps_eps, make_gps_chunk
from dask_dbscan import DBSCAN, KDDBSCAN

CPU_COUNT = os.process_cpu_count()
PARALLELISM = sorted({count for count in (1, 2, 4, 8, 16, CPU_COUNT) if count <= CPU_COUNT})


def make_dbscan(job):
    return DBSCAN(job.eps, min_samples=job.min_samples, metric=job.metric)


def make_lattice(n_rows, offset, dtype):
    """Return 64-D integer rows, many of them exactly eps apart, so that any rounding matters."""
    rng = np.random.default_rng(0)
    centers = rng.integers(0, 9, (n_rows // 50, 64))
    X = centers[rng.integers(len(centers), size=n_rows)] + (rng.random((n_rows, 64)) < 0.05)
    return Job((X + offset).astype(dtype), 2.0, 8)


def generate_device_cases(scale):
    """Yield (name, estimator, X, queries). With queries, the case also calls `predict`."""
    for workload, n_rows in [("embeddings", 150_000), ("features64", 100_000)]:
        job = WORKLOADS[workload].make_job(int(n_rows * scale))
        yield f"DBSCAN {workload}", make_dbscan(job), job.X, None
    job = WORKLOADS["embeddings"].make_job(int(40_000 * scale))
    yield "KDDBSCAN embeddings", KDDBSCAN(metric=job.metric), job.X, None
    yield "DBSCAN predict", make_dbscan(job), job.X[::2], job.X[1::2]
    tiled_estimator = make_dbscan(job).set_params(tile_rows=len(job.X) // 3)
    yield "DBSCAN tiles", tiled_estimator, split_rows(job.X), None
    for offset, dtype in [(0, np.float32), (6e6, np.float32), (1.7e9, np.float64)]:
        job = make_lattice(int(30_000 * scale), offset, dtype)
        yield f"DBSCAN ties, {dtype.__name__} + {offset:g}", make_dbscan(job), job.X, None


def compute_labels(estimator, X, queries=None, **parameters):
    estimator = clone(estimator).set_params(**parameters).fit(X)
    return compute_if_lazy(estimator.labels_ if queries is None else estimator.predict(queries))


def compare_device(args):
    import torch

    for name, estimator, X, queries in generate_device_cases(args.scale):
        run_case = partial(compute_labels, estimator, X, queries)
        cpu_seconds, expected = measure_time(run_case, repeats=2)
        device_seconds, labels = measure_time(partial(run_case, device=args.device), repeats=2)
        torch.set_float32_matmul_precision("medium")  # allows TF32 and bfloat16 products
        low_precision_labels = run_case(device=args.device)
        torch.set_float32_matmul_precision("highest")
        is_equal = np.array_equal([labels, low_precision_labels], [expected, expected])
        shape = f"{X.shape[0]:,} x {X.shape[1]}"
        yield name, shape, cpu_seconds, device_seconds, cpu_seconds / device_seconds, is_equal


def format_scaling_row(name, results):
    """Return a table row for the (seconds, labels) at each count in PARALLELISM."""
    serial_seconds, expected = results[0]
    times = [f"{seconds:.3g} s ({serial_seconds / seconds:.1f}x)" for seconds, _ in results]
    return name, *times, all(np.array_equal(labels, expected) for _, labels in results)


def scale_threads(args):
    for algorithm, workload, n_rows in [
        ("DBSCAN", "gps", 5_000_000),
        ("DBSCAN", "uniform", 5_000_000),
        ("DBSCAN", "features16", 100_000),
        ("KDDBSCAN", "lidar", 1_000_000),
    ]:
        job = WORKLOADS[workload].make_job(int(n_rows * args.scale))
        estimator = make_dbscan(job) if algorithm == "DBSCAN" else KDDBSCAN()
        run_case = partial(compute_labels, estimator, job.X)
        results = [measure_time(partial(run_case, n_jobs=count), 2) for count in PARALLELISM]
        yield format_scaling_row(f"{algorithm} {workload}, {len(job.X):,} rows", results)


def scale_workers(args):
    n_chunks, chunk_rows = 32, int(1_000_000 * args.scale)
    chunks = [dask.delayed(make_gps_chunk)(index, chunk_rows) for index in range(n_chunks)]
    X = da.concatenate([da.from_delayed(chunk, (chunk_rows, 2), float) for chunk in chunks])
    estimator = DBSCAN(get_gps_eps(len(X)), min_samples=10, tile_rows=chunk_rows)
    results = []
    for n_workers in PARALLELISM:
        with start_workers(n_workers):
            # The first of the two runs also generates the rows and loads the kernels.
            results.append(measure_time(partial(compute_labels, estimator, X.persist()), 2))
    yield format_scaling_row(f"DBSCAN gps, {len(X):,} rows", results)


TABLES = {
    "device": (["shape", "CPU, s", "device, s", "ratio"], compare_device),
    "threads": (PARALLELISM, scale_threads),
    "workers": (PARALLELISM, scale_workers),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--scale", type=float, default=1, help="a factor for the row counts")
    args = parser.parse_args()
    all_rows = []
    for table in args.only:
        header, generate_rows = TABLES[table]
        all_rows += print_table([table, *header, "equal labels"], generate_rows(args))
    sys.exit(0 if all(row[-1] for row in all_rows) else "Labels differ.")
