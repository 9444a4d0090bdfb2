"""Summaries of a clustering, and its agreement with known classes.

A group is a cluster's label plus one, so that group 0 is the noise.
"""

from typing import NamedTuple

import numpy as np

from dask_dbscan._kernels.contingency import sum_contingency_tables


class Agreement(NamedTuple):
    nmi: float = 0.0
    ari: float = 0.0
    purity: float = 0.0  # low if classes are merged
    completeness: float = 0.0  # low if classes are split

    @property
    def score(self) -> float:
        """The geometric mean of NMI and ARI. NMI alone rewards splitting."""
        return float(min(self.nmi * max(self.ari, 0), 1) ** 0.5)


class Summary(NamedTuple):
    n_clusters: int
    noise_fraction: float
    pair_fraction: float  # of all pairs of rows, those within a cluster


def summarize_groups(sizes: np.ndarray) -> Summary:
    total = sizes.sum(keepdims=True)
    pair_fraction = count_pairs(sizes[1:]) / max(count_pairs(total), 1)
    return Summary(len(sizes) - 1, float(sizes[0] / total[0]), pair_fraction)


def count_pairs(sizes: np.ndarray) -> float:
    """The number of ordered pairs of rows within groups of the given `sizes`."""
    return float(np.dot(sizes, sizes - 1.0))


def compute_entropy(sizes: np.ndarray) -> float:
    fractions = sizes[sizes > 0] / sizes.sum()
    return float(-np.dot(fractions, np.log(fractions)))


def compute_ari(squares: np.ndarray, sizes: np.ndarray, class_pairs: np.ndarray) -> np.ndarray:
    """The adjusted Rand index per partition, from `sum_contingency_tables` and `count_pairs`."""
    n_rows, group_pairs = sizes.sum(), count_pairs(sizes)
    expected = group_pairs * class_pairs / max(n_rows * (n_rows - 1.0), 1)
    max_excess = np.maximum((group_pairs + class_pairs) / 2 - expected, 1e-9)
    return (squares.sum(axis=0) - n_rows - expected) / max_excess


def compute_agreement(groups: np.ndarray, classes: np.ndarray) -> Agreement:
    """Compare `groups` with `classes`, both non-negative. The noise counts as one group."""
    if not (n_rows := len(classes)):
        return Agreement()
    groups, classes = groups.astype(np.int64, copy=False), classes.astype(np.int32, copy=False)
    sizes, class_sizes = np.bincount(groups), np.bincount(classes)
    squares, completeness, logs = sum_contingency_tables(groups, sizes, classes[None])[:, :, 0]
    entropy = compute_entropy(sizes) + compute_entropy(class_sizes)
    mutual_information = entropy - np.log(n_rows) + logs.sum() / n_rows
    return Agreement(
        nmi=float(max(0, 2 * mutual_information / max(entropy, 1e-9))),
        ari=float(compute_ari(squares, sizes, np.array(count_pairs(class_sizes)))),
        purity=float(np.sum(squares / np.maximum(sizes, 1)) / n_rows),
        completeness=float(completeness.sum() / n_rows),
    )
