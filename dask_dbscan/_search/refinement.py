"""Final trials on a much larger sample, for gaps that are narrower than a sample's spacing.

They keep the density at which rows are core, which the search has found, and reduce the radius
at which it is measured. The labels determine whether that is an improvement.
"""

import numpy as np
from numpy.random import Generator

from dask_dbscan._algorithms.dbscan.algorithm import DBSCANAlgorithm
from dask_dbscan._search.labels import LabeledData, encode_labels, get_group_codes
from dask_dbscan._search.neighbor_graph import Clusterer
from dask_dbscan._search.sampling import Sample, rescale_min_cluster_size, rescale_min_samples
from dask_dbscan._search.scores import summarize_groups
from dask_dbscan._search.selection import Candidate, count_groups, score_labels
from dask_dbscan._search.spaces import N_LAYERS

N_TRIALS = 3
MAX_ROWS = 2_000_000
MIN_NEIGHBOR_COUNT = 12  # of a core row; fewer would measure sampling noise


def count_refinement_trials(sample: Sample, max_trials: int) -> int:
    """Above three columns, more rows hardly reduce the spacing."""
    is_coarse = sample.rate < 0.25 and sample.graph.n_features <= 3
    return N_TRIALS * (is_coarse and sample.classes is not None and max_trials >= 5 * N_TRIALS)


def refine_eps(
    data: LabeledData, estimator: Clusterer, best: Candidate, sample: Sample, rng: Generator
) -> list[Candidate]:
    """Candidates with a smaller eps than `best`, scored on the scale of `best.score`."""
    rate, min_samples = min(1.0, MAX_ROWS / data.n_rows), best.params["min_samples"]
    if (n_neighbors := (min_samples - 1) * rate) < 2 * MIN_NEIGHBOR_COUNT:
        return []
    rows, y = data.draw_rows(MAX_ROWS, rng)
    classes, candidates = encode_labels(np.asarray(y), get_group_codes(rows, data.geometry)), []
    min_size = estimator.min_cluster_size and rescale_min_cluster_size(estimator, rate)
    for volume in np.geomspace(1, MIN_NEIGHBOR_COUNT / n_neighbors, N_TRIALS + 1):
        eps = float(best.params["eps"] * volume ** (1 / sample.graph.intrinsic_dimension))
        count = rescale_min_samples(min_samples, volume * rate)
        algorithm = DBSCANAlgorithm(eps=eps, min_samples=count, min_cluster_size=min_size)
        result = algorithm.fit_in_memory(rows, None, data.geometry, data.row_blocks.options)
        labels = np.asarray(result.labels)
        params = {"eps": eps, "min_samples": rescale_min_samples(min_samples, volume)}
        summary = summarize_groups(count_groups(result.n_clusters, labels))
        score = score_labels(labels, classes)
        candidates.append(Candidate(N_LAYERS + 1, params, summary, score))
    baseline = candidates.pop(0).score
    scale = (1 - best.score) / max(1 - baseline, 1e-9)
    for candidate in candidates:
        candidate.score = min(max(0, best.score + (candidate.score - baseline) * scale), 1)
    return candidates
