"""Mean adjusted Rand index of FederatedDBSCAN, beside k-FED and central k-means.

python -m benchmarks.federated_accuracy --data DIRECTORY [--runs 20] [--tables centers shapes]

DIRECTORY holds NAME.csv.gz files with a `label` column. The noise comes from the system's entropy,
so results vary slightly between runs. A rejected run scores 0.
"""

import argparse
import re
import warnings
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from benchmarks.federated_data import SHAPES, add_background, split_by_client
from benchmarks.harness import print_table
from dask_dbscan import FederatedDBSCAN

N_CLIENTS = 10
DATASETS = ("iris", "seeds", "abalone", "pendigits", "s1", "birch1")


def fit_federated(clients, k, seed, **settings):
    X = np.concatenate(clients)
    model = FederatedDBSCAN(k, bounds=(X.min(0), X.max(0)), random_state=seed, **settings)
    with warnings.catch_warnings(action="ignore"):  # the scores say how much the noise hides
        return model.fit(clients)


def fit_central_kmeans(clients, k, seed):
    return KMeans(k, n_init=3, random_state=seed).fit(np.concatenate(clients))


def fit_k_fed(clients, k, seed):
    """k-FED, simplified: k-means on each client, then k-means on all the clients' centers."""
    local = [KMeans(min(k, len(X)), random_state=seed).fit(X) for X in clients if len(X)]
    centers = np.concatenate([kmeans.cluster_centers_ for kmeans in local])
    return KMeans(k, n_init=10, random_state=seed).fit(centers)


PAPER_NOISE = {"mechanism": "rows", "sensitivity": 1}
METHODS = {
    "central k-means, no privacy": fit_central_kmeans,
    "k-FED, no privacy": fit_k_fed,
    "`privacy_budget=None`": partial(fit_federated, privacy_budget=None),
    "**default, budget 1**": fit_federated,
    "`density_peaks`, budget 1": partial(fit_federated, aggregator="density_peaks"),
    "`rows`, budget 16": partial(fit_federated, mechanism="rows", privacy_budget=16),
    "paper's noise, `kmeans`": partial(fit_federated, **PAPER_NOISE),
    "paper's noise, `density_peaks`": partial(
        fit_federated, aggregator="density_peaks", **PAPER_NOISE
    ),
}


def load_dataset(directory, name):
    table = pd.read_csv(directory / f"{name}.csv.gz")
    return np.ascontiguousarray(table.drop(columns="label"), float), table["label"].to_numpy()


def format_scores(method, generate_data, runs):
    """The mean on even splits / on uneven splits, and the number of rejected runs."""
    scores, rejected_count = np.zeros((2, runs)), 0
    for is_skewed, seed in np.ndindex(scores.shape):
        rng = np.random.default_rng(seed)
        X, y = generate_data(rng)
        try:
            model = method(
                split_by_client(X, y, N_CLIENTS, is_skewed, rng), len(np.unique(y)), seed
            )
        except ValueError:  # too few rows, or too much row noise
            rejected_count += 1
            continue
        scores[is_skewed, seed] = adjusted_rand_score(y, model.predict(X))
    means = " / ".join(f"{mean:z.2f}" for mean in scores.mean(axis=1))
    return means + (f" ({rejected_count} rejected)" if rejected_count else "")


def print_centers_table(options):
    sets = {name: load_dataset(options.data, name) for name in options.sets}
    rows = (
        [
            name,
            *(
                format_scores(method, lambda _, data=data: data, options.runs)
                for data in sets.values()
            ),
        ]
        for name, method in METHODS.items()
        if re.search(options.methods, name)
    )
    losses = ["its true loss", *(f"{np.ptp(X, axis=0).sum():,.0f}" for X, _ in sets.values())]
    print_table(["", *sets], chain(rows, [losses]))


def print_shapes_table(options):
    X, y = load_dataset(options.data, "chameleon_t7_10k")

    def resample_rows(rng):
        rows = rng.integers(len(X), size=200_000)
        return X[rows], y[rows]

    def generate_shape(shape, n, rng):
        return add_background(*shape(n, rng), 0.03, rng)

    cases = [("chameleon_t7_10k", 10_000, lambda _: (X, y)), ("resampled", 200_000, resample_rows)]
    for name, shape in SHAPES.items():
        cases += [(name, n, partial(generate_shape, shape, n)) for n in (10_000, 100_000)]
    methods = [partial(fit_federated, aggregator="connect", privacy_budget=e) for e in (1, 4)]
    rows = (
        [
            name,
            f"{n:,}",
            *(
                format_scores(method, generate_data, options.runs)
                for method in [*methods, fit_central_kmeans]
            ),
        ]
        for name, n, generate_data in cases
    )
    print_table(["", "rows", "budget 1", "budget 4", "central k-means"], rows)


if __name__ == "__main__":
    tables = {"centers": print_centers_table, "shapes": print_shapes_table}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--sets", nargs="+", choices=DATASETS, default=DATASETS)
    parser.add_argument("--methods", default="", help="a regular expression on their names")
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    options = parser.parse_args()
    for table in options.tables:
        tables[table](options)
