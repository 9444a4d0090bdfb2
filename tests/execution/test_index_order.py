"""A Series is matched with a DataFrame by position, unless their indexes contradict that."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dask_dbscan import DBSCAN

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.integers(1, [15, 15, 4], (120, 3)), columns=["x", "y", "value"])
ROWS, VALUES = TABLE[["x", "y"]], TABLE["value"]
NAMES = ["sample_weight", "groups", "times"]


def convert_to_dask(table, n_partitions):
    return dd.from_pandas(table, n_partitions, sort=False)


def fit_labels(X, name, values, tile_rows=None):
    model = DBSCAN(1.5, min_samples=3, time_eps=1 if name == "times" else None, tile_rows=tile_rows)
    return model.fit_predict(X, **{name: values})


@pytest.mark.parametrize("tile_rows", [None, 50])
@pytest.mark.parametrize("is_dask_column", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_reordered_series_beside_dask_frame_is_rejected(name, is_dask_column, tile_rows):
    values = convert_to_dask(VALUES[::-1], 2) if is_dask_column else VALUES[::-1]
    with pytest.raises(ValueError, match=f"{name} has the index labels of X in another order"):
        fit_labels(convert_to_dask(ROWS, 3), name, values, tile_rows)


@pytest.mark.parametrize("name", ["groups", "times"])
def test_reordered_dask_series_beside_pandas_frame_is_rejected(name):
    with pytest.raises(ValueError, match=f"{name} has the index labels of X in another order"):
        fit_labels(ROWS[::-1], name, dd.from_pandas(VALUES[::-1], 2))


def test_predict_rejects_reordered_series_beside_dask_frame():
    model = DBSCAN(1.5, min_samples=3).fit(ROWS, groups=VALUES)
    with pytest.raises(ValueError, match="groups has the index labels of X in another order"):
        model.predict(convert_to_dask(ROWS, 3), groups=VALUES[::-1])


@pytest.mark.parametrize("index", [TABLE.index, TABLE.index[::-1] + 1], ids=["equal", "unrelated"])
@pytest.mark.parametrize("is_dask_column", [False, True])
@pytest.mark.parametrize("name", ["sample_weight", "groups"])
def test_other_series_is_matched_by_position(name, is_dask_column, index):
    frame = convert_to_dask(ROWS, 3)
    frame = frame.map_partitions(lambda rows: rows[rows.index >= 40])  # one is empty
    values = VALUES.set_axis(index).iloc[40:]
    labels = fit_labels(frame, name, convert_to_dask(values, 5) if is_dask_column else values)
    assert_array_equal(labels.compute(), fit_labels(ROWS[40:], name, values.to_numpy()))


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_dask_index_serves_as_column(name, is_shuffled):
    table = TABLE.assign(row=TABLE.index)
    frame = dd.from_pandas(table.set_index("value"), 3, sort=False)
    frame = dd.from_pandas(table, 3).set_index("value") if is_shuffled else frame
    result = frame.assign(cluster=fit_labels(frame[["x", "y"]], name, frame.index)).compute()
    labels, expected = result.sort_values("row")["cluster"], fit_labels(ROWS, name, VALUES)
    assert_array_equal(labels < 0, expected < 0)
    assert_array_equal(pd.factorize(labels)[0], pd.factorize(expected)[0])


@pytest.mark.parametrize("name", NAMES)
def test_filtered_or_sampled_column_of_same_frame_is_rejected(name):
    frame = convert_to_dask(TABLE, 3)
    with pytest.raises(ValueError, match=f"{name} has shape"):
        fit_labels(frame[["x", "y"]], name, frame[frame["x"] > 3]["value"])
    with pytest.raises(ValueError, match=f"{name} has the index labels of X in another order"):
        fit_labels(frame[["x", "y"]], name, frame["value"].sample(frac=1.0, random_state=0))
