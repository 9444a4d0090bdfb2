"""DRLSearch on the paper's four data sets with 20% of labels, and on many data sets with none.

python -m benchmarks.search_accuracy --data DIRECTORY [--seeds 50] [--parts labeled unlabeled]

DIRECTORY holds shapes/ and federated/, with NAME.csv.gz files that have a `label` column. Scores
are computed on all rows, and noise counts as one more class on both sides.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.preprocessing import minmax_scale

from benchmarks.harness import print_table
from dask_dbscan import KDDBSCAN, DRLSearch

PAPER_DATASETS = ("pathbased", "compound", "aggregation", "d31")
LABELED_SETTINGS = {
    "default, 30 rounds": {},
    "default, 10 rounds": {"max_rounds": 10},
    'space="paper", policy=None': {"space": "paper", "policy": None},
}


def read_dataset(path):
    table = pd.read_csv(path)
    classes = table.pop("label").to_numpy()
    return np.ascontiguousarray(table.to_numpy(float)), classes


def read_paper_datasets(directory):
    """Min-max scaled, as in the paper."""
    datasets = (read_dataset(directory / "shapes" / f"{name}.csv.gz") for name in PAPER_DATASETS)
    return [(minmax_scale(X), classes) for X, classes in datasets]


def mask_labels(classes, seed, labeled_fraction=0.2):
    """Set most labels to -1. Methods with the same `seed` get the same labels."""
    ranks = np.random.default_rng(seed).permutation(len(classes))
    return np.where(ranks < labeled_fraction * len(classes), classes, -1)


def compute_scores(classes, labels):
    return normalized_mutual_info_score(classes, labels), adjusted_rand_score(classes, labels)


def format_scores(values):
    return "/".join(f"{value:.3f}" for value in values)


def measure_labeled(directory, n_seeds):
    def score_search(X, classes, seed, options):
        search = DRLSearch(random_state=seed, **options)
        return compute_scores(classes, search.fit_predict(X, mask_labels(classes, seed)))

    for name, options in LABELED_SETTINGS.items():
        scores = np.array(
            [
                [score_search(*dataset, seed, options) for seed in range(n_seeds)]
                for dataset in read_paper_datasets(directory)
            ]
        )
        means = scores.mean(axis=1)
        yield [name, *map(format_scores, [*means, means.mean(0)]), f"{scores[..., 0].min():.3f}"]


def measure_unlabeled(directory):
    models = DRLSearch(random_state=0), DRLSearch(KDDBSCAN(), random_state=0), HDBSCAN(copy=True)
    table = []
    for path in sorted(directory.glob("*.csv.gz")):
        X, classes = read_dataset(path)
        table.append([adjusted_rand_score(classes, model.fit(X).labels_) for model in models])
        yield [path.name.split(".")[0], *(f"{ari:.3f}" for ari in table[-1])]
    yield ["mean", *(f"{ari:.3f}" for ari in np.mean(table, axis=0))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=50)
    parts = ["labeled", "unlabeled"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The search found no")
    if "labeled" in options.parts:
        header = ["NMI/ARI", *PAPER_DATASETS, "mean", "worst NMI"]
        print_table(header, measure_labeled(options.data, options.seeds))
    for name in ("shapes", "federated") if "unlabeled" in options.parts else ():
        header = [f"ARI on {name}", "DRLSearch()", "DRLSearch(KDDBSCAN())", "HDBSCAN()"]
        print_table(header, measure_unlabeled(options.data / name))
