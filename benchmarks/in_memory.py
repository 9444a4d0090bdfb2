"""DBSCAN and its peers with warm caches: on a NumPy array, and on 8 Dask chunks with threads.

python -m benchmarks.in_memory [WORKLOAD ...] [--seed N] [--no-peers]
"""

import argparse
from importlib.util import find_spec

import numpy as np
from sklearn.base import clone

from benchmarks import peers
from benchmarks.harness import measure_time, print_table, split_rows
from benchmarks.workloads import WORKLOADS
from dask_dbscan import DBSCAN

HEADER = ["workload", "rows", "NumPy, s", "fastest peer", "peer, s", "ratio", "Dask, s", "ratio"]


def measure_workload(name, seed, with_peers):
    job = WORKLOADS[name].make_job(seed=seed)
    arguments = (job.X, job.eps, job.min_samples, job.metric)
    estimator = DBSCAN(job.eps, min_samples=job.min_samples, metric=job.metric)
    seconds, _ = measure_time(lambda: estimator.fit(job.X), repeats=3)
    row = [name, f"{len(job.X):,} x {job.X.shape[1]}", seconds]
    dask_array = split_rows(job.X)
    dask_seconds, labels = measure_time(
        lambda: clone(estimator).fit_predict(dask_array).compute(), repeats=2
    )
    assert np.array_equal(labels, estimator.labels_)
    if not with_peers:
        return [*row, "", "", "", dask_seconds]
    peers.check_labels(*arguments, estimator)
    # scikit-learn stores all neighborhoods, which fit in memory only for the wide workloads.
    if job.X.shape[1] <= peers.DBSCAN_PACKAGE_MAX_FEATURES:
        peer_functions = {"dbscan": peers.prepare_dbscan_package(*arguments)}
    else:
        peer_functions = {"scikit-learn": peers.prepare_scikit_learn(*arguments)}
        if find_spec("sklearnex"):
            peer_functions["oneDAL"] = peers.prepare_onedal(*arguments)
    results = {peer: measure_time(function) for peer, function in peer_functions.items()}
    if "scikit-learn" in results:
        assert np.array_equal(results["scikit-learn"][1], estimator.labels_)
    peer_seconds, peer = min((result[0], peer) for peer, result in results.items())
    speedup, dask_speedup = peer_seconds / seconds, peer_seconds / dask_seconds
    return [*row, peer, peer_seconds, speedup, dask_seconds, dask_speedup]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()
    rows = (measure_workload(name, args.seed, not args.no_peers) for name in args.workloads)
    print_table(HEADER, rows)
