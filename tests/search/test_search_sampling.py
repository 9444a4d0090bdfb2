"""Searches on samples and tiles of the rows."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from dask_dbscan import DBSCAN, KDDBSCAN, DRLSearch
from dask_dbscan._search import sampling
from dask_dbscan._search.labels import LabeledData
from dask_dbscan._search.scores import Summary
from dask_dbscan._search.selection import Candidate, select_candidate
from dask_dbscan._search.tiles import draw_tiles

X, CLASSES = make_blobs(20_000, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
Y = np.where(np.arange(len(X)) % 7 == 0, CLASSES, -1)


def create_candidates(*eps_and_scores):
    summary = Summary(3, 0.0, 1 / 3)
    return [Candidate(1, {"eps": e, "min_samples": 20}, summary, s) for e, s in eps_and_scores]


def test_parameters_from_a_sample_hold_for_all_rows():
    search = DRLSearch(max_rounds=10, sample_rows=1000, random_state=0).fit(X, Y)
    assert search.n_rows_searched_ == 1000
    assert adjusted_rand_score(CLASSES, search.labels_) > 0.97
    sample_noise = search.history_.query("best")["noise_share"].item()
    assert np.mean(search.labels_ < 0) == pytest.approx(sample_noise, abs=0.01)


def test_few_large_clusters_are_searched_on_a_smaller_sample():
    search = DRLSearch(random_state=0).fit(X)
    assert search.n_rows_searched_ == 5000
    assert adjusted_rand_score(CLASSES, search.labels_) > 0.97


def test_clusters_too_small_for_a_sample_are_found_in_tiles(monkeypatch):
    monkeypatch.setattr(sampling, "get_max_sample_rows", lambda n_features: 20_000)
    classes = np.arange(400_000) // 20
    noise = np.random.default_rng(0).normal(size=(len(classes), 2))
    rows = 20.0 * np.column_stack(np.divmod(classes, 142)) + noise
    assert adjusted_rand_score(classes, DRLSearch(random_state=0).fit_predict(rows)) > 0.95


@pytest.mark.parametrize("min_samples", [10, 400], ids=["tiles", "uniform sample"])
def test_fixed_min_samples_applies_to_all_rows(min_samples):
    search = DRLSearch(min_samples=min_samples, sample_rows=4000, random_state=0).fit(X, Y)
    assert search.best_params_["min_samples"] == min_samples
    assert adjusted_rand_score(CLASSES, search.labels_) > 0.95


def test_kddbscan_is_searched_in_tiles():
    search = DRLSearch(KDDBSCAN(), max_rounds=10, sample_rows=1000, random_state=0).fit(X)
    assert search.n_rows_searched_ <= 1000
    assert adjusted_rand_score(CLASSES, search.labels_) > 0.9


@pytest.mark.parametrize("rows", [X, da.from_array(X, ((5, 0, 10, 19_985), 2))])
def test_sample_includes_every_rare_label(rows):
    y = np.where(np.arange(len(X)) < 20, CLASSES, -1)
    _, labels = LabeledData(rows, y, DBSCAN()).draw_rows(1000, np.random.default_rng(0))
    assert_array_equal(labels[labels >= 0], CLASSES[:20])


def test_tiles_of_chunked_rows_hold_the_nearest_rows_to_their_centers():
    data = LabeledData(da.from_array(X, (1000, 2)), None, DBSCAN())
    rows, _ = draw_tiles(data, X[:2], 50)
    nearest = [np.argsort(np.linalg.norm(X - center, axis=1))[:50] for center in X[:2]]
    assert_array_equal(rows, X[np.unique(nearest)])


def test_refinement_finds_a_gap_narrower_than_the_sample_spacing():
    rng = np.random.default_rng(1)
    rows = rng.random((600_000, 2))
    classes = rng.integers(4, size=len(rows))
    rows += np.column_stack(np.divmod(classes, 2)) * [1.02, 3]  # two pairs of squares
    y = np.where(rng.random(len(rows)) < 0.2, classes, -1)
    search = DRLSearch(random_state=1).fit(rows, y)
    assert adjusted_rand_score(classes, search.labels_) > 0.97
    assert search.n_rounds_ <= 30
    assert search.history_.layer[search.history_.best].tolist() == [4]
    assert search.best_score_ == search.history_.score.max() <= 1


@pytest.mark.parametrize("has_labels", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_search_finds_clusters_in_coarsely_rounded_rows(has_labels, seed):
    rows, classes = make_blobs(300_000, centers=[[0, 0], [10, 0], [0, 10]], random_state=seed)
    search = DRLSearch(random_state=seed).fit(rows.round(), classes if has_labels else None)
    assert adjusted_rand_score(classes, search.labels_) > 0.95


@pytest.mark.parametrize("convert", [np.asarray, da.from_array, lambda X: dd.from_array(X, 5000)])
@pytest.mark.parametrize(("y", "expected"), [(None, 1 / 3), (Y, 0)], ids=["unlabeled", "labeled"])
def test_candidate_whose_clusters_merge_on_all_rows_is_rescored(convert, y, expected):
    candidates, rows = create_candidates((3, 1.0), (2.9, 1.0), (0.4, 0.9), (0.3, 0.8)), convert(X)
    best, model = select_candidate(candidates, DBSCAN(), rows, LabeledData(rows, y, DBSCAN()))
    assert best is candidates[2]
    assert (model.eps, best.score) == (0.4, 0.9)
    assert candidates[0].score == pytest.approx(expected, abs=1e-3)


def test_scoring_rows_are_drawn_once_for_all_merged_fits(monkeypatch):
    data, sizes = LabeledData(X, Y, DBSCAN()), []
    draw_indices = data.draw_indices
    monkeypatch.setattr(
        data, "draw_indices", lambda n, rng: sizes.append(n) or draw_indices(n, rng)
    )
    candidates = create_candidates((5, 1.0), (3, 0.95), (0.4, 0.9))
    select_candidate(candidates, DBSCAN(), X, data)
    assert [candidate.score for candidate in candidates] == pytest.approx([0, 0, 0.9], abs=1e-3)
    assert len(sizes) == 1
