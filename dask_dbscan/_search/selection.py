"""Selects the result: the best trial, unless its clusters merge when it is fitted on all rows."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from sklearn.base import clone

from dask_dbscan._algorithms.keys.encoding import RowKeys
from dask_dbscan._execution.sampling import take_rows
from dask_dbscan._search.labels import LabeledData, encode_labels
from dask_dbscan._search.neighbor_graph import Clusterer
from dask_dbscan._search.scores import Summary, compute_agreement, summarize_groups
from dask_dbscan._search.spaces import Params
from dask_dbscan._utils.types import ColumnLike, TableLike

MAX_FITS = 4
N_SCORING_ROWS = 100_000
MERGE_THRESHOLD = 0.85  # on the ratio of a trial's `pair_fraction` to that of the full fit
MAX_EPS_RATIO = 0.8  # of each full fit's eps to the previous one's


@dataclass(eq=False)
class Candidate:
    layer: int  # from 1
    params: Params  # for all rows
    summary: Summary
    score: float

    def fit_estimator(self, estimator: Clusterer, X: TableLike, keys: RowKeys) -> Clusterer:
        return clone(estimator).set_params(**self.params).fit(X, **get_key_arguments(keys))


def get_key_arguments(keys: RowKeys) -> dict[str, ColumnLike]:
    """Only those that are given, because `KDDBSCAN` has no parameter `times`."""
    return {name: values for name, values in keys._asdict().items() if values is not None}


def score_labels(labels: np.ndarray, classes: np.ndarray) -> float:
    return compute_agreement(labels[classes >= 0] + 1, classes[classes >= 0]).score


def count_groups(n_clusters: int, labels: np.ndarray) -> np.ndarray:
    return np.bincount(labels.ravel().astype(np.int64, copy=False) + 1, minlength=n_clusters + 1)


def select_candidate(
    candidates: list[Candidate], estimator: Clusterer, X: TableLike, data: LabeledData
) -> tuple[Candidate, Clusterer]:
    """The best of a uniform sample's trials on all of `X`, and the estimator fitted with it.

    Rows outside the sample can connect two clusters. That candidate is then rescored by the labels
    or, without any, by the fraction of merged pairs, and candidates with a smaller eps are fitted.
    """
    draw_indices = cache(partial(data.draw_indices, N_SCORING_ROWS, np.random.default_rng(0)))
    fits: list[tuple[Candidate, Clusterer]] = []
    while candidates and len(fits) < MAX_FITS:
        candidate = max(candidates, key=lambda candidate: candidate.score)
        model = candidate.fit_estimator(estimator, X, data.keys)
        fits.append((candidate, model))
        labels, count = data.align_labels(model.labels_), partial(count_groups, model.n_clusters_)
        sizes = labels.reduce_blocks(count, lambda *parts: np.sum(parts, axis=0), labels.blocks)
        pair_fraction = summarize_groups(sizes).pair_fraction
        if candidate.summary.pair_fraction < MERGE_THRESHOLD * pair_fraction:
            if data.y is not None:
                rows, columns = take_rows(labels, draw_indices())
                classes = encode_labels(columns["y"], columns.get("groups"))
                candidate.score = score_labels(rows[:, 0], classes)
            else:
                candidate.score *= candidate.summary.pair_fraction / pair_fraction
        min_score, max_eps = max(x.score for x, _ in fits), MAX_EPS_RATIO * candidate.params["eps"]
        candidates = [x for x in candidates if x.score > min_score and x.params["eps"] < max_eps]
    return max(fits, key=lambda fit: fit[0].score)
