"""The accuracy of searching a sample, compared with searching every row.

python -m benchmarks.search_sampling [--rows 5000000]

Searching all of 5M rows takes about 7 GB, and minutes for each of the three data sets.
"""

import argparse

import numpy as np

from benchmarks.harness import print_table
from benchmarks.search_accuracy import compute_scores, format_scores, mask_labels
from dask_dbscan import DRLSearch
from training.datasets import make_blobs, make_power_law


def generate_datasets(n_rows):
    rng = np.random.default_rng(0)
    centers = 5.0 * np.array([divmod(i, 5) for i in range(20)]) + rng.normal(0, 0.3, (20, 2))
    clusters_by_name = {
        "normal blobs that touch": [x + rng.normal(size=(n_rows // 20, 2)) for x in centers],
        "blobs with sharp edges": make_blobs(np.random.default_rng(0), n_rows, 2),
        "blobs of power-law sizes": make_power_law(rng, n_rows, 2),
    }
    for name, clusters in clusters_by_name.items():
        classes = np.repeat(np.arange(len(clusters)), [len(cluster) for cluster in clusters])
        order = rng.permutation(len(classes))
        yield f"{len(clusters):,} {name}", np.vstack(clusters)[order], classes[order]


def measure_accuracy(n_rows, samples_only):
    for name, X, classes in generate_datasets(n_rows):
        y, results = mask_labels(classes, 0), []
        for sample_rows, labels in [(None, None), (None, y), (len(X), y)][: 3 - samples_only]:
            search = DRLSearch(sample_rows=sample_rows, random_state=0).fit(X, labels)
            scores = format_scores(compute_scores(classes, search.labels_))
            results.append(f"{scores} ({search.n_rows_searched_:,})")
        yield [name, *results]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--samples-only", action="store_true")
    options = parser.parse_args()
    header = ["NMI/ARI (rows searched)", "sample, no labels", "sample, labels", "all rows, labels"]
    print_table(header, measure_accuracy(options.rows, options.samples_only))
