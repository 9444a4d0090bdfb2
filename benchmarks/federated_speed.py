"""Speed and scale of FederatedDBSCAN at its defaults, on 20 clusters in 2-D.

python -m benchmarks.federated_speed [--parts kmeans clients large] [--rows N] [--large-rows N]
"""

import argparse
import os

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from benchmarks.harness import get_peak_memory, measure_time, print_table
from dask_dbscan import FederatedDBSCAN

N_CLUSTERS = 20
CENTERS = np.random.default_rng(0).uniform(5, 95, (N_CLUSTERS, 2))
SCORED_ROWS = 100_000  # rows on which the adjusted Rand index is taken


def generate_chunk(index, rows):
    rng = np.random.default_rng(index + 1)
    y = rng.integers(N_CLUSTERS, size=rows)
    return CENTERS[y] + rng.standard_normal((rows, 2)), y


def make_estimator(**settings):
    return FederatedDBSCAN(N_CLUSTERS, **{"bounds": (0, 100), **settings})


def compare_with_kmeans(options):
    """Fit and label rows in memory, as 20 clients, beside scikit-learn on all cores."""
    X, y = generate_chunk(0, options.rows)
    array = da.from_array(X, chunks=(-(-len(X) // 20), 2), name=False)
    methods = {
        "KMeans(n_init=1)": lambda: KMeans(N_CLUSTERS, n_init=1, random_state=0).fit_predict(X),
        "FederatedDBSCAN": lambda: make_estimator().fit_predict(array).compute(),
        "with privacy_budget=None": lambda: (
            make_estimator(privacy_budget=None, bounds=None).fit_predict(array).compute()
        ),
    }
    make_estimator().fit(X[:300_000])  # loads the kernels
    make_estimator(privacy_budget=None).fit(X[:20_000])
    results = {name: measure_time(method, options.repeats) for name, method in methods.items()}
    kmeans_seconds = results["KMeans(n_init=1)"][0]
    rows = (
        [
            name,
            seconds,
            kmeans_seconds / seconds,
            adjusted_rand_score(y[:SCORED_ROWS], labels[:SCORED_ROWS]),
        ]
        for name, (seconds, labels) in results.items()
    )
    print_table([f"{len(X):,} rows", "seconds", "speed over KMeans", "ARI"], rows)


def measure_many_clients(options):
    X, y = generate_chunk(0, options.clients * 1000)
    array = da.from_array(X, chunks=(1000, 2), name=False)
    seconds, labels = measure_time(lambda: make_estimator().fit_predict(array).compute())
    score = adjusted_rand_score(y[:SCORED_ROWS], labels[:SCORED_ROWS])
    print_table(["clients of 1,000 rows", "seconds", "ARI"], [[options.clients, seconds, score]])


def measure_larger_than_memory(options):
    """Chunks are generated on the workers, once to fit and once to label; that time is included."""
    size = min(2_000_000, options.large_rows)
    generate_lazily = dask.delayed(lambda index: generate_chunk(index, size)[0])
    indices = range(options.large_rows // size)
    X = da.concatenate([da.from_delayed(generate_lazily(i), (size, 2), float) for i in indices])
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1.5GB"}
    with LocalCluster(**workers, **loopback) as cluster, Client(cluster) as client:
        fit_seconds, model = measure_time(lambda: make_estimator().fit(X))
        label_seconds, sizes = measure_time(
            da.bincount(model.labels_, minlength=N_CLUSTERS).compute
        )
        peak = max(map(get_peak_memory, client.run(os.getpid).values()))
        score = adjusted_rand_score(generate_chunk(0, size)[1], model.labels_[:size].compute())
    print_table(
        ["rows labelled", "fit, s", "label, s", "peak of a worker, GB", "ARI"],
        [[f"{sizes.sum():,}", fit_seconds, label_seconds, peak / 1e9, score]],
    )


if __name__ == "__main__":
    parts = {
        "kmeans": compare_with_kmeans,
        "clients": measure_many_clients,
        "large": measure_larger_than_memory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--clients", type=int, default=1000)
    parser.add_argument("--large-rows", type=int, default=400_000_000)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    for part in options.parts:
        parts[part](options)
