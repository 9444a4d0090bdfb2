"""A full KDDBSCAN fit against the neighbor search alone of other libraries, with warm caches.

python -m benchmarks.neighbors [WORKLOAD ...] [--no-peers]
"""

import argparse
from functools import partial

from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors

from benchmarks.harness import measure_time, print_table
from benchmarks.workloads import WORKLOADS
from dask_dbscan import KDDBSCAN

ROW_COUNTS = {"uniform": 1_000_000, "lidar": 1_000_000, "features16": 100_000, "embeddings": 50_000}
N_NEIGHBORS = 10


def prepare_peers(X):
    if X.shape[1] > 3:
        index = NearestNeighbors(n_neighbors=N_NEIGHBORS, n_jobs=-1)  # unit vectors need no cosine
        return {"NearestNeighbors": lambda: index.fit(X).kneighbors()}
    import fast_hdbscan

    hdbscan = fast_hdbscan.HDBSCAN(min_cluster_size=N_NEIGHBORS)
    hdbscan.fit(X[:5000])  # compiles
    return {
        "cKDTree": lambda: cKDTree(X).query(X, N_NEIGHBORS + 1, workers=-1),
        "fast_hdbscan": lambda: hdbscan.fit(X),
    }


def measure_workloads(names, seed, with_peers):
    for name in names:
        job = WORKLOADS[name].make_job(ROW_COUNTS[name], seed)
        estimator = KDDBSCAN(N_NEIGHBORS, metric=job.metric).fit(job.X[:5000])
        repeats = 3 if job.X.shape[1] <= 16 else 1
        fit_seconds, _ = measure_time(partial(estimator.fit, job.X), repeats)
        row = [name, f"{len(job.X):,} x {job.X.shape[1]}", fit_seconds]
        if not with_peers:
            yield row
            continue
        for peer, function in prepare_peers(job.X).items():
            seconds, _ = measure_time(function)
            yield [*row, peer, seconds, seconds / fit_seconds]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(ROW_COUNTS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()
    header = ["workload", "rows", "KDDBSCAN, s", "peer", "peer, s", "ratio"]
    print_table(header, measure_workloads(args.workloads, args.seed, not args.no_peers))
