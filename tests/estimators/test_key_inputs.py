"""The forms that groups, times and their parameters may take, and the errors for the others."""

import datetime

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from dask_dbscan import DBSCAN

X = np.zeros((6, 2))  # Only the keys separate these rows.
CODES, LABELS = [2, 0, 2, 1, 0, 3], [0, 1, 0, -1, 1, -1]
MINUTES = np.array([0, 60, 5, 30, 65, 71])
TIMES = pd.Timestamp("2024-03-31 01:30") + pd.to_timedelta(MINUTES, "min")
ZONED = TIMES.tz_localize("UTC").tz_convert("Europe/Paris")


def select_keys(*keys):
    return [keys[code] for code in CODES]


GROUPS = {
    "list": CODES,
    "text": select_keys("a", "b", "", "NA"),
    "mixed": select_keys(1, "1", (1, 2), 1.5),
    "tuples": select_keys(("a", 1), ("a", 2), ("b", 1), ("b", 2)),
    "multi-index": pd.MultiIndex.from_tuples(select_keys(("a", 1), ("a", 2), ("b", 1), ("b", 2))),
    "large": np.array(CODES) + 2**62,
    "unsigned": np.array(CODES, np.uint64) + np.uint64(2**63),
    "huge": select_keys(10**30, 10**30 + 1, 0.5, 2),
    "floats": np.array(CODES) / 3,
    "nullable": pd.array(CODES, "Int8"),
    "categories": pd.Categorical(select_keys(*"abcd"), list("edcba")),
    "dates": np.datetime64("2020-01-01") + np.array(CODES),
    "polars": pl.Series(select_keys(*"abcd")),
    "arrow": pa.array(select_keys(*"abcd")),
    "dask": da.from_array(np.array(select_keys(*"abcd")), 4),
}


@pytest.mark.parametrize("on_dask", [False, True])
@pytest.mark.parametrize("name", GROUPS)
def test_groups_of_any_hashable_type_separate_rows(name, on_dask):
    rows, groups = da.from_array(X, 2) if on_dask else X, GROUPS[name]
    model = DBSCAN(min_samples=2).fit(rows, groups=groups)
    assert_array_equal(model.labels_, LABELS)
    assert_array_equal(model.predict(X[:3], groups=groups[3:]), LABELS[3:])


TIME_FORMS = {
    "seconds": (TIMES.as_unit("s"), "5min"),
    "nanoseconds": (TIMES.as_unit("ns").to_numpy(), np.timedelta64(5, "m")),
    "zoned": (ZONED, pd.Timedelta(minutes=5.5)),
    "objects": (list(ZONED.to_pydatetime()), datetime.timedelta(minutes=5)),
    "dates": ([datetime.date.fromordinal(1 + m) for m in MINUTES.tolist()], "5 days"),
    "far future": (np.datetime64("9999-01-01", "us") + MINUTES, "5us"),
    "durations": (TIMES - TIMES[0], "300s"),
    "arrow": (pd.array(ZONED, "timestamp[ms, tz=UTC][pyarrow]"), "5min"),
    "polars": (pl.Series(ZONED), "5min"),
    "floats": (MINUTES / 4, 1.25),
    "integers and floats": ([0, 15, 1.25, 7.5, 16.25, 17.75], 1.25),
    "large integers": (MINUTES + 2**62 + 1, 5),
    "large window": (MINUTES * (2**56 + 1) - 2**62, 5 * (2**56 + 1)),
    "dask": (dd.from_pandas(pd.Series(ZONED), 3), "5min"),
}


@pytest.mark.parametrize("on_dask", [False, True])
@pytest.mark.parametrize("name", TIME_FORMS)
def test_times_within_time_eps_are_neighbors(name, on_dask):
    times, time_eps = TIME_FORMS[name]
    model = DBSCAN(min_samples=2, time_eps=time_eps)
    assert_array_equal(
        model.fit_predict(da.from_array(X, 4) if on_dask else X, times=times), LABELS
    )


@pytest.mark.parametrize("tile_rows", [None, 2])
def test_predict_compares_finer_times_exactly(tile_rows):
    model = DBSCAN(min_samples=2, time_eps="5min", tile_rows=tile_rows)
    model.fit(da.from_array(X, 4), times=ZONED.as_unit("s"))
    times = ZONED[0].tz_convert("Asia/Tokyo") + pd.to_timedelta(
        [600 * 10**9, 600 * 10**9 + 1], "ns"
    )
    assert_array_equal(model.predict(X[:2], times=times), [0, -1])


@pytest.mark.parametrize(
    "fitted, unknown", [(CODES, [7, 2.5, 2**60]), (GROUPS["text"], ["z", 2, 0])]
)
def test_predict_gives_unknown_groups_no_label(fitted, unknown):
    model = DBSCAN(min_samples=1).fit(X, groups=fitted)
    assert_array_equal(model.predict(X[:4], groups=[*unknown, fitted[0]]), [-1, -1, -1, 0])


def test_predict_rejects_numeric_groups_after_fit_with_strings():
    model = DBSCAN(min_samples=1).fit(X, groups=list(map(str, CODES)))
    with pytest.raises(ValueError, match="the fit has string keys and groups has int64 keys"):
        model.predict(X, groups=CODES)


@pytest.mark.parametrize("tile_rows", [None, 100])
@pytest.mark.parametrize("step", ["parquet", "set_index", "merge", "numpy keys"])
def test_frame_labels_are_assigned_to_their_rows(step, tile_rows, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(4, size=(600, 2)) * 1.0, columns=["x", "y"])
    table["user"], table["row"] = rng.integers(9, size=600).astype(str), np.arange(600)
    table["t"] = ZONED[0] + pd.to_timedelta(rng.integers(9, size=600), "min")
    model = DBSCAN(min_samples=3, time_eps="1min", min_cluster_size=4, tile_rows=tile_rows)
    expected = model.fit_predict(table[["x", "y"]], groups=table["user"], times=table["t"])
    dd.from_pandas(table, 6).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    frame = frame.set_index("row", drop=False) if step == "set_index" else frame
    frame = frame.merge(frame[["row"]], on="row") if step == "merge" else frame
    source = table if step == "numpy keys" else frame
    keys = {"groups": source["user"], "times": source["t"]}
    model.fit(frame[["x", "y"]], **keys)
    output = frame.assign(fit=model.labels_, new=model.predict(frame[["x", "y"]], **keys)).compute()
    output = output.iloc[output["row"].to_numpy().argsort()]
    assert_array_equal(output["fit"], output["new"])
    assert_array_equal(output["fit"] < 0, expected < 0)
    assert_array_equal(pd.factorize(output["fit"])[0], pd.factorize(expected)[0])


@pytest.mark.parametrize("on_dask", [False, True])
@pytest.mark.parametrize(
    "parameters, keys, message",
    [
        ({}, {"groups": [1, 2, None, 1, 2, 3]}, "groups has missing"),
        ({}, {"groups": da.from_array(np.array([1, 2, 3, 4, 5, np.nan]))}, "groups has missing"),
        ({}, {"groups": np.ma.masked_equal(CODES, 3)}, "groups has missing"),
        ({}, {"groups": CODES[:5]}, "groups has shape"),
        ({}, {"groups": "user"}, "groups must be one-dimensional"),
        ({}, {"groups": X}, "groups must be one-dimensional"),
        ({}, {"groups": [[1]] * 6}, "groups must hold hashable"),
        ({}, {"times": TIMES}, "times needs time_eps"),
        ({"time_eps": 1}, {}, "times is missing"),
        ({"time_eps": "1s"}, {"times": TIMES.insert(0, pd.NaT)[:6]}, "times has missing"),
        ({"time_eps": "1s"}, {"times": TIMES[:2]}, "times has shape"),
        ({"time_eps": "1s"}, {"times": TIMES.astype(str)}, "times must hold datetimes"),
        ({"time_eps": "1s"}, {"times": [*TIMES[:3], *ZONED[3:]]}, "times must hold datetimes"),
        ({"time_eps": 1}, {"times": [np.inf] * 6}, "times must hold datetimes"),
        ({"time_eps": 300}, {"times": TIMES}, "time_eps must be a duration"),
        ({"time_eps": "300"}, {"times": TIMES}, "time_eps must be a duration"),
        ({"time_eps": "-1s"}, {"times": TIMES}, "time_eps must be a duration"),
        ({"time_eps": np.timedelta64(1, "M")}, {"times": TIMES}, "time_eps must be a duration"),
        ({"time_eps": np.timedelta64(1, "s")}, {"times": MINUTES}, "time_eps must be a finite"),
        ({"metric": "precomputed"}, {"groups": CODES}, "groups cannot be combined"),
        ({"boxsize": -1}, {}, "boxsize must be"),
        ({"boxsize": [1, 2, 3]}, {"groups": CODES}, "boxsize has 3 values, but X has 2"),
        ({"boxsize": 1, "metric": "great_circle"}, {}, "boxsize cannot be combined"),
        ({"boxsize": 1, "metric": "cosine"}, {}, "boxsize cannot be combined"),
        ({"min_cluster_size": 0}, {}, "min_cluster_size must be"),
        ({"metric": "seuclidean", "metric_params": {"V": [1, 0]}}, {}, r"metric_params\['V'\]"),
        ({"metric": "seuclidean", "metric_params": {"V": [1]}}, {}, "metric_params .* 1 columns"),
    ],
)
def test_invalid_neighborhood_names_its_parameter(parameters, keys, message, on_dask):
    with pytest.raises(ValueError, match=message):
        DBSCAN(**parameters).fit(da.from_array(X, 4) if on_dask else X, **keys)


@pytest.mark.parametrize("name", ["floats", "dates", "tuples"])
def test_predict_rejects_text_groups_after_fit_on_other_keys(name):
    with pytest.raises(ValueError, match="groups has string keys and the fit has"):
        DBSCAN().fit(X, groups=GROUPS[name]).predict(X, groups=GROUPS["text"])


def test_series_with_reordered_index_is_rejected():
    with pytest.raises(ValueError, match="groups has the index labels of X in another order"):
        DBSCAN().fit(pd.DataFrame(X), groups=pd.Series(CODES).sort_values())


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"times": TIMES}, "needs groups"),
        ({"groups": CODES}, "needs times"),
        ({"groups": CODES, "times": ZONED}, "times cannot compare"),
        ({"groups": GROUPS["text"], "times": TIMES}, "groups holds str"),
    ],
)
def test_predict_rejects_keys_unlike_those_of_the_fit(keys, message):
    model = DBSCAN(time_eps="1s").fit(X, groups=CODES, times=TIMES)
    with pytest.raises(ValueError, match=message):
        model.predict(X, **keys)
