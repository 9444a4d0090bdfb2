"""`match_labels` against a direct implementation of its definition."""

from collections import Counter

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dask_dbscan import DBSCAN, match_labels
from dask_dbscan._algorithms.matching import match_clusters


def match_directly(previous_labels, labels):
    """The renumbered labels, and the counts (continued, appeared, merged, vanished)."""
    pairs = zip(previous_labels.tolist(), labels.tolist(), strict=True)
    overlaps = Counter(pair for pair in pairs if min(pair) >= 0)
    ids = {}
    for old, new in sorted(overlaps, key=lambda pair: (-overlaps[pair], pair)):
        if new not in ids and old not in ids.values():
            ids[new] = old
    overlapping, matched = {old for old, _ in overlaps}, set(ids.values())
    unmatched = sorted(set(labels.tolist()) - {-1, *ids})
    vanished = set(previous_labels.tolist()) - {-1, *overlapping}
    ids |= {new: max([-1, *previous_labels]) + 1 + rank for rank, new in enumerate(unmatched)}
    counts = (len(matched), len(unmatched), len(overlapping - matched), len(vanished))
    return [ids.get(label, -1) for label in labels.tolist()], counts


def make_labels(seed, row_count=120):
    rng = np.random.default_rng(seed)
    id_sets = [np.r_[-1, rng.choice(rng.choice([40, 2**60]), rng.integers(1, 30))] for _ in "ab"]
    return [rng.choice(ids, row_count) for ids in id_sets]


def test_labels_and_counts_equal_the_direct_implementation():
    for seed in range(100):
        previous, labels = make_labels(seed, row_count=2 * seed)
        match = match_clusters(previous, labels)
        assert (match.labels.tolist(), match.counts) == match_directly(previous, labels), seed


def test_long_chain_of_equal_overlaps_is_matched_in_order():
    rows = np.arange(200_000)
    assert_array_equal(match_labels((rows + 1) // 2, rows // 2), rows // 2)


def test_counts_distinguish_splits_merges_and_noise():
    previous, labels = [0, 0, 0, 1, 1, 2, 9, -1], [1, 1, 0, 2, 2, 2, -1, 4]
    match = match_clusters(previous, labels, n_clusters=5, min_new_id=20)
    assert match.cluster_ids.tolist() == [20, 0, 1, 21, 22]
    assert match.counts._asdict() == {"continued": 2, "appeared": 3, "merged": 1, "vanished": 1}


FORMS = {
    "numpy": lambda values, _: values,
    "series": lambda values, _: pd.Series(values, np.arange(len(values)) + 7, name="id"),
    "dask_array": lambda values, count: da.from_array(values, len(values) // count),
    "dask_series": lambda values, count: dd.from_pandas(pd.Series(values, name="id"), count),
}


@pytest.mark.parametrize("previous_form", FORMS)
@pytest.mark.parametrize("form", FORMS)
def test_result_has_the_form_of_labels(previous_form, form):
    previous, labels = make_labels(3)
    labels = np.unique(labels, return_inverse=True)[1] * 2 - 1
    collection = FORMS[form](labels, 3)
    result = match_labels(FORMS[previous_form](previous, 11), collection)
    assert type(result) is type(collection)
    assert getattr(result, "index", None) is None or list(result.index) == list(collection.index)
    assert np.asarray(result).tolist() == match_directly(previous, labels)[0]


def test_labels_of_a_shuffled_frame_are_matched_with_its_own_column(client):
    rng = np.random.default_rng(0)
    ids = rng.integers(0, 5, 300)
    frame = pd.DataFrame(rng.normal(10 * ids[:, None], 0.1, (300, 2)), columns=["x", "y"])
    frame["old"] = pd.Series(100 - ids, dtype="Int64").where(rng.random(300) < 0.7)
    frame = dd.from_pandas(frame.assign(expected=100 - ids), 4).shuffle("x")
    labels = match_labels(frame["old"], DBSCAN(1).fit_predict(frame[["x", "y"]]))
    result = frame.assign(cluster=labels).compute()
    assert_array_equal(result["cluster"], result["expected"])


@pytest.mark.parametrize(
    "previous",
    [
        [4, 4, None],
        np.array([4, 4, np.nan]),
        pd.Series([4, 4, None], dtype="UInt8"),
        pd.Series([4, 4, None], dtype="int32[pyarrow]"),
        pd.Series([4, 4, None], dtype="category"),
    ],
)
def test_missing_previous_labels_are_new_rows(previous):
    assert match_labels(previous, np.array([1, 1, 0], np.uint8)).tolist() == [4, 4, 5]


def test_new_ids_exceed_the_range_of_a_narrow_dtype():
    assert match_labels(np.int8([127, -1]), np.int8([0, 1])).tolist() == [127, 128]


@pytest.mark.parametrize(
    "previous, message",
    [
        ([0, 1], r"previous_labels has shape \(2,\), but labels has 3 rows"),
        ([[0], [1], [2]], "previous_labels must be one-dimensional"),
        ([0, 0.5, 1], "previous_labels must hold integers"),
        ([0, -2, 1], "previous_labels must hold integers"),
        (["a", "b", "c"], "previous_labels must hold integers"),
        (pd.Series([0, 1, 2], [2, 1, 0]), "index labels of labels in another order"),
    ],
)
def test_invalid_previous_labels_raise(previous, message):
    with pytest.raises(ValueError, match=message):
        match_labels(previous, pd.Series([0, 0, 1]))
