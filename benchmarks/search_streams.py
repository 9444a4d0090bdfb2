"""The four working modes on streams that are split into eight blocks in time order.

python -m benchmarks.search_streams --data DIRECTORY [--seeds 10] [--rounds 10 30]

The first four blocks train the modes that keep their agents, starting from untrained ones; the
last four are scored. A mode that uses labels gets 20% of them.
"""

import argparse
import warnings
from copy import deepcopy
from pathlib import Path

import numpy as np
from sklearn.preprocessing import minmax_scale

from benchmarks.harness import print_table
from benchmarks.search_accuracy import compute_scores, format_scores, mask_labels, read_dataset
from dask_dbscan import DRLSearch
from training.datasets import generate_drifting_stream

N_BLOCKS = 8
MODES = ["retraining", "continuous", "pre-trained testing", "maintenance", "shipped, no labels"]


def read_streams(directory, n_seeds):
    """Each stream's blocks, once per run. Every run on generated data has its own stream."""
    for path in sorted((directory / "streams").glob("*.csv.gz")):
        X, classes = read_dataset(path)
        blocks = np.array_split(minmax_scale(X), N_BLOCKS), np.array_split(classes, N_BLOCKS)
        yield path.name.split(".")[0], [list(zip(*blocks, strict=True))] * n_seeds
    seeds = range(100, 100 + 4 * n_seeds)
    yield "generated drift", [generate_drifting_stream(seed, N_BLOCKS, 1000) for seed in seeds]


def run_modes(blocks, max_rounds, seed):
    def create_search(policy, index=0):
        return DRLSearch(max_rounds=max_rounds, policy=policy, random_state=N_BLOCKS * seed + index)

    continuous = create_search(None)
    for X, classes in blocks[: N_BLOCKS // 2]:
        continuous.partial_fit(X, mask_labels(classes, seed))
    frozen = deepcopy(continuous)
    for index, (X, classes) in enumerate(blocks[N_BLOCKS // 2 :]):
        y = mask_labels(classes, seed)
        maintenance_labels = continuous.fit_predict(X)  # before training on this block
        labels_by_mode = [
            create_search(None, index).fit_predict(X, y),
            continuous.partial_fit(X, y).labels_,
            frozen.fit_predict(X),
            maintenance_labels,
            create_search("pretrained", index).fit_predict(X),
        ]
        yield [compute_scores(classes, labels) for labels in labels_by_mode]


def measure_accuracy(directory, max_rounds, n_seeds):
    means = []
    for name, runs in read_streams(directory, n_seeds):
        scores = [list(run_modes(blocks, max_rounds, seed)) for seed, blocks in enumerate(runs)]
        means.append(np.mean(scores, axis=(0, 1)))
        yield [name, *map(format_scores, means[-1])]
    yield ["mean", *map(format_scores, np.mean(means, axis=0))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rounds", type=int, nargs="+", default=[10, 30])
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The search found no")
    for max_rounds in options.rounds:
        header = [f"NMI/ARI, {max_rounds} rounds", *MODES]
        print_table(header, measure_accuracy(options.data, max_rounds, options.seeds))
