"""Default and best ARI of KDDBSCAN, DBSCAN and HDBSCAN on labeled shapes.

python -m benchmarks.shapes_accuracy --data DIRECTORY [--sets jain flame]

DIRECTORY contains NAME.csv.gz files with a `label` column. Columns are not rescaled, and noise
counts as one more class on both sides.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score

from benchmarks.harness import print_table
from dask_dbscan import DBSCAN, KDDBSCAN, k_distances

HEADER = [
    *("set", "rows"),
    *("KDDBSCAN default", "DBSCAN default", "HDBSCAN default"),
    *("KDDBSCAN best", "DBSCAN best", "HDBSCAN best", "KDDBSCAN's best at"),
]


def generate_kddbscan_grid():
    neighbor_counts = (4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 16, 20, 30)
    alphas = (np.inf, 3, 2.5, 2.2, 2, 1.8, 1.6, 1.4)
    for k, min_shared, alpha in product(neighbor_counts, (0, 1, 2, 3, 4, 5, 7, 10), alphas):
        if min_shared < k:
            yield KDDBSCAN(k, min_shared=min_shared, alpha=alpha, n_jobs=1)


def generate_dbscan_grid(X):
    for min_samples in (2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 30, 50):
        distances = k_distances(X, min_samples - 1)
        distances = distances[distances > 0]
        for eps in np.geomspace(np.quantile(distances, 0.05), 2 * distances.max(), 60):
            yield DBSCAN(eps, min_samples=min_samples, n_jobs=1)


def generate_hdbscan_grid():
    sizes = (5, 10, 15, 25, 50, 100)
    for size, min_samples, selection in product(sizes, (2, 3, 5, 10, 20), ("eom", "leaf")):
        yield HDBSCAN(size, min_samples, cluster_selection_method=selection, copy=True)


def evaluate_dataset(path):
    table = pd.read_csv(path)
    true_labels, X = table.pop("label").to_numpy(), table.to_numpy(float)

    def compute_ari(estimator):
        return adjusted_rand_score(true_labels, estimator.fit(X).labels_)

    defaults = [KDDBSCAN(), DBSCAN(), HDBSCAN(copy=True)]
    grids = (generate_kddbscan_grid(), generate_dbscan_grid(X), generate_hdbscan_grid())
    best_estimators = [max(grid, key=compute_ari) for grid in grids]
    scores = list(map(compute_ari, defaults + best_estimators))
    parameters = "{n_neighbors}, {min_shared}, {alpha:g}".format(**best_estimators[0].get_params())
    return len(X), scores, parameters


def generate_table_rows(paths):
    all_scores = []
    for path in paths:
        n_rows, scores, parameters = evaluate_dataset(path)
        all_scores.append(scores)
        yield [path.name.split(".")[0], n_rows, *(f"{ari:.3f}" for ari in scores), parameters]
    yield ["mean", "", *(f"{ari:.3f}" for ari in np.mean(all_scores, axis=0)), ""]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="*", default=["*"])
    options = parser.parse_args()
    paths = [path for name in options.sets for path in sorted(options.data.glob(f"{name}.csv.gz"))]
    if not paths:
        parser.error(f"{options.data} has no such .csv.gz files")
    print_table(HEADER, generate_table_rows(paths))
