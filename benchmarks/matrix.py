"""Every feature through every interface, and DBSCAN on inputs unlike the main workloads.

    python -m benchmarks.matrix features [--rows 1e3 1e5 1e7] [--only fit predict ...]
    python -m benchmarks.matrix inputs [--only NAME ...]
    python -m benchmarks.matrix command [--rows 1e3 1e5 1e7]

Dask input is in 8 chunks on local threads, and its labels are computed. Peers always get a NumPy
array in memory. Memory is the increase in resident set size during the NumPy call.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import scipy.sparse
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfTransformer

import dask_dbscan
from benchmarks import peers
from benchmarks.harness import (
    compute_if_lazy,
    measure_peak_memory,
    measure_time,
    print_table,
    split_rows,
)
from benchmarks.workloads import WORKLOADS, make_spherical_clusters
from dask_dbscan import DBSCAN, KDDBSCAN

SEED = 11  # not the seed of the main table
SCIKIT_LEARN_MAX_ROWS = 100_000  # above this, its neighborhoods exceed the memory


class Feature(NamedTuple):
    X: object
    function: Callable  # takes X in any of its forms
    peer: str = "none"
    peer_function: Callable | None = None


@cache
def get_job(name, n_rows):
    return WORKLOADS[name].make_job(n_rows, SEED)


def prepare_fit_predict(estimator, **fit_parameters):
    return lambda X: compute_if_lazy(estimator.fit_predict(X, **fit_parameters))


def compare_with_scikit_learn(X, function, eps, **parameters):
    if X.shape[0] > SCIKIT_LEARN_MAX_ROWS:
        return Feature(X, function)
    peer_function = peers.prepare_scikit_learn(X, eps, 10, **parameters)
    return Feature(X, function, "scikit-learn", peer_function)


def prepare_metric(metric, n_rows, name="gps", p=None):
    job = get_job(name, n_rows)
    X, eps = job.X, job.eps
    if metric == "great_circle":
        X, eps = np.degrees(X), eps * peers.EARTH_RADIUS
    elif metric == "cosine":
        X, chord = peers.convert_to_euclidean(X, eps, "haversine")
        eps = chord**2 / 2
    function = prepare_fit_predict(DBSCAN(eps, min_samples=10, metric=metric, p=p))
    if metric in ("euclidean", "haversine", "great_circle", "cosine"):
        return Feature(X, function, "dbscan", peers.prepare_dbscan_package(X, eps, 10, metric))
    return compare_with_scikit_learn(X, function, eps, metric=metric, p=p)


def prepare_weights(n_rows):
    job, weights = get_job("gps", n_rows), np.random.default_rng(SEED).integers(1, 8, n_rows) / 4
    function = prepare_fit_predict(DBSCAN(job.eps, min_samples=10), sample_weight=weights)
    return compare_with_scikit_learn(job.X, function, job.eps, sample_weight=weights)


def prepare_precomputed(n_rows):
    if n_rows > SCIKIT_LEARN_MAX_ROWS:
        return None
    job = get_job("gps", n_rows)
    if n_rows < 10_000:
        X = cdist(job.X, job.X)
    else:
        tree = cKDTree(job.X)
        X = tree.sparse_distance_matrix(tree, job.eps / 4, output_type="coo_matrix").tocsr()
    function = prepare_fit_predict(DBSCAN(job.eps, min_samples=10, metric="precomputed"))
    return compare_with_scikit_learn(X, function, job.eps, metric="precomputed")


def prepare_predict(n_rows):
    job = get_job("gps", n_rows)
    estimator, queries = DBSCAN(job.eps, min_samples=10).fit(job.X), job.X + job.eps / 3

    def predict_labels(X):
        return compute_if_lazy(estimator.predict(getattr(X, "values", X)))

    def query_nearest_core():
        cKDTree(estimator.components_).query(queries, distance_upper_bound=job.eps, workers=-1)

    return Feature(queries, predict_labels, "cKDTree", query_nearest_core)


def prepare_kddbscan(n_rows):
    X, function = get_job("gps", n_rows).X, prepare_fit_predict(KDDBSCAN())
    return Feature(X, function, "cKDTree", lambda: cKDTree(X).query(X, 11, workers=-1))


def prepare_adaptive(n_rows):
    function = prepare_fit_predict(dask_dbscan.AdaptiveDBSCAN(8, random_state=0))
    return Feature(make_spherical_clusters(n_rows, SEED), function)


def prepare_federated(n_rows):
    X, kmeans = make_spherical_clusters(n_rows, SEED), KMeans(8, n_init=1, random_state=0)
    estimator = dask_dbscan.FederatedDBSCAN(8, bounds=(0, 100), expected_rows=n_rows)
    return Feature(X, prepare_fit_predict(estimator), "KMeans", partial(kmeans.fit, X))


def prepare_search(n_rows):
    job = get_job("gps", n_rows)
    function = prepare_fit_predict(dask_dbscan.DRLSearch(random_state=0))
    if n_rows > 100_000:
        return Feature(job.X, function)
    run_peer = peers.prepare_dbscan_package(job.X, job.eps, 10)
    return Feature(job.X, function, "30 x dbscan", lambda: [run_peer() for _ in range(30)])


def prepare_report(n_rows):
    job = get_job("gps", n_rows)
    estimator = DBSCAN(job.eps, min_samples=10).fit(job.X)

    def write_report(X):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "report.html")
            dask_dbscan.write_report(path, X, estimator.labels_, estimator=estimator)

    return Feature(job.X, write_report)


def prepare_dask_overhead(n_rows):
    """Compute the rows and then one value per row, without clustering."""

    def read_twice(X):
        compute_if_lazy(X)
        compute_if_lazy(X.iloc[:, 0] if hasattr(X, "iloc") else X[:, 0])

    return Feature(get_job("gps", n_rows).X, read_twice)


FEATURES = {
    "Dask alone": prepare_dask_overhead,
    "fit": partial(prepare_metric, "euclidean"),
    "predict": prepare_predict,
    "weights": prepare_weights,
    "manhattan": partial(prepare_metric, "manhattan"),
    "chebyshev": partial(prepare_metric, "chebyshev"),
    "minkowski": partial(prepare_metric, "minkowski", p=3),
    "cosine": partial(prepare_metric, "cosine", name="lonlat"),
    "haversine": partial(prepare_metric, "haversine", name="lonlat"),
    "great_circle": partial(prepare_metric, "great_circle", name="lonlat"),
    "precomputed": prepare_precomputed,
    "kddbscan": prepare_kddbscan,
    "adaptive": prepare_adaptive,
    "federated": prepare_federated,
    "search": prepare_search,
    "report": prepare_report,
}


def measure_min_time(function, *arguments):
    """Return the minimum time in seconds, with more repeats for a faster function."""
    function = partial(function, *arguments)
    seconds, _ = measure_time(function)
    repeats = int(np.clip(0.3 / seconds, 1, 200))
    return min(seconds, measure_time(function, repeats)[0]) if seconds < 5 else seconds


def format_time(seconds, peer_seconds):
    return f"{seconds:.3g}" + (f" ({peer_seconds / seconds:.2g}x)" if peer_seconds else "")


def measure_features(names, row_counts):
    for name, n_rows in product(names, row_counts):
        if (feature := FEATURES[name](n_rows)) is None:
            continue
        X, function, peer, peer_function = feature
        dask_inputs = []
        if not scipy.sparse.issparse(X):
            dask_inputs = [split_rows(X), dd.from_pandas(pd.DataFrame(X), npartitions=8)]
        if n_rows == row_counts[0]:
            for rows in (X, *dask_inputs):  # loads kernels and libraries
                function(rows)
        seconds, peak_bytes = measure_peak_memory(partial(measure_min_time, function, X))
        times = [seconds, *(measure_min_time(function, rows) for rows in dask_inputs)]
        peer_seconds = measure_min_time(peer_function) if peer_function else ""
        fields = [*(format_time(seconds, peer_seconds) for seconds in times), "", ""][:3]
        yield name, f"{n_rows:,}", *fields, round(peak_bytes / 1e6), peer, peer_seconds


def make_tracks(rng, n_rows):
    """Return 200 correlated random walks, each in time order."""
    headings = rng.normal(0, 0.2, (200, n_rows // 200)).cumsum(axis=1)
    directions = np.stack([np.cos(headings), np.sin(headings)], axis=2)
    steps = directions * rng.exponential(1, (*headings.shape, 1))
    return (steps.cumsum(axis=1) + rng.uniform(0, 3000, (200, 1, 2))).reshape(-1, 2)


def make_tfidf_rows(rng):
    """Return five copies of 4,000 documents of 60 words, with 10% of the words replaced."""
    words = np.tile(rng.zipf(1.3, (4000, 60)) % 50_000, (5, 1))
    words = np.where(rng.random(words.shape) < 0.1, rng.integers(50_000, size=words.shape), words)
    indices = (np.arange(words.size) // 60, words.ravel())
    return TfidfTransformer().fit_transform(scipy.sparse.csr_matrix((np.ones(words.size), indices)))


def make_difficult_inputs(n_rows=1_000_000):
    """Return name -> (X, eps, min_samples), followed in some cases by X as a Dask array."""
    rng = np.random.default_rng(SEED)
    gps, uniform = get_job("gps", n_rows), get_job("uniform", n_rows)
    tracks, tfidf_rows = make_tracks(rng, n_rows), make_tfidf_rows(rng)
    return {
        "tracks in time order": (tracks, 3.0, 8),
        "sorted rows": (gps.X[np.lexsort(gps.X.T)], gps.eps, 10),
        "min_samples 2": (uniform.X, uniform.eps / 2, 2),
        "min_samples 500": (gps.X, gps.eps * 3, 500),
        "one far outlier": (np.vstack([uniform.X, [[1e5, -1e5]]]), uniform.eps, 9),
        "heavy tails": (rng.standard_t(1.5, (n_rows, 2)), 0.02, 10),
        "eps far too small": (uniform.X, uniform.eps / 100, 9),
        "eps far too large": (gps.X, gps.eps * 1e4, 10),
        "1-D": (rng.normal(size=(n_rows, 1)), 2e-5, 10),
        "4-D": (rng.normal(size=(n_rows, 4)), 0.12, 10),
        "integers": (rng.integers(0, 1500, (n_rows, 2)), 2.0, 7),
        "float32": (uniform.X.astype(np.float32), uniform.eps, 9),
        "sparse text, 20,000 rows": (tfidf_rows, 0.4, 4),
        "one Dask chunk": (gps.X, gps.eps, 10, split_rows(gps.X, 1)),
        "1,000 Dask chunks in memory": (gps.X, gps.eps, 10, split_rows(gps.X, 1000)),
        "8 lazy Dask chunks": (gps.X, gps.eps, 10, split_rows(gps.X).map_blocks(np.copy)),
        "1,000 lazy Dask chunks": (gps.X, gps.eps, 10, split_rows(gps.X, 1000).map_blocks(np.copy)),
    }


def measure_inputs(only):
    for name, (X, eps, min_samples, *dask_arrays) in make_difficult_inputs().items():
        if only and name not in only:
            continue
        metric = "cosine" if scipy.sparse.issparse(X) else "euclidean"
        [rows] = dask_arrays or [X]
        estimator = DBSCAN(eps, min_samples=min_samples, metric=metric)
        seconds, _ = measure_time(partial(prepare_fit_predict(estimator), rows), repeats=3)
        if scipy.sparse.issparse(X):
            peer, run_peer = "scikit-learn", peers.prepare_scikit_learn(X, eps, min_samples, metric)
            peer_seconds, labels = measure_time(run_peer)
            assert np.array_equal(labels, estimator.labels_)
        else:
            peers.check_labels(X, eps, min_samples, metric, estimator, n_samples=40)
            peer, run_peer = "dbscan", peers.prepare_dbscan_package(X, eps, min_samples)
            peer_seconds = measure_min_time(run_peer)
        yield name, seconds, peer, peer_seconds, peer_seconds / seconds


PEER_SCRIPT = """
import sys, dbscan, numpy, pandas
table = pandas.read_parquet(sys.argv[1])
rows = numpy.ascontiguousarray(table.to_numpy())
table["cluster"] = dbscan.DBSCAN(rows, eps=float(sys.argv[3]), min_samples=10)[0]
table.to_parquet(sys.argv[2])
"""


def measure_command(row_counts):
    run_process = partial(subprocess.run, check=True, capture_output=True)
    for n_rows in row_counts:
        job = get_job("gps", n_rows)
        with tempfile.TemporaryDirectory() as directory:
            input_path, output_path = f"{directory}/in.parquet", f"{directory}/out.parquet"
            pd.DataFrame(job.X, columns=["x", "y"]).to_parquet(input_path)
            command = [sys.executable, "-m", "dask_dbscan", "cluster", input_path]
            command += ["-o", output_path, "--overwrite", "--columns", "x,y"]
            dbscan_options = ["--eps", str(job.eps), "--min-samples", "10"]
            variants = [
                dbscan_options,
                ["--method", "kddbscan"],
                ["--method", "federated", "--n-clusters", "3", "--bounds", "3e5:8e5,5e6:5.5e6"],
                [],
                [*dbscan_options, "--report", f"{directory}/report.html"],
            ]
            times = [measure_min_time(run_process, command + options) for options in variants]
            script = [sys.executable, "-c", PEER_SCRIPT, input_path, output_path, str(job.eps)]
            peer_seconds = measure_min_time(run_process, script)
        yield f"{n_rows:,}", format_time(times[0], peer_seconds), peer_seconds, *times[1:]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["features", "inputs", "command"])
    parser.add_argument("--rows", type=float, nargs="+", default=[1e3, 1e5, 1e7])
    parser.add_argument("--only", nargs="+")
    args = parser.parse_args()
    row_counts = list(map(int, args.rows))
    if args.table == "features":
        header = ["feature", "rows", "NumPy, s", "Dask array, s", "Dask DataFrame, s", "MB"]
        rows = measure_features(args.only or FEATURES, row_counts)
        print_table([*header, "peer", "peer, s"], rows)
    elif args.table == "inputs":
        print_table(["input", "DBSCAN, s", "peer", "peer, s", "ratio"], measure_inputs(args.only))
    else:
        header = ["rows", "DBSCAN, s", "pandas + dbscan, s", "kDDBSCAN", "federated", "search"]
        print_table([*header, "DBSCAN + report"], measure_command(row_counts))
