import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dask_dbscan import cluster_summary

SELECTIONS = ["min", "max", "first", "last", "count", "nunique"]
AGGREGATE = {
    **{name: [*SELECTIONS, "sum", "mean", "std"] for name in ("speed", "level", "flag", "wait")},
    **{name: [*SELECTIONS, "mean", "std"] for name in ("t", "arrow_t")},
    **dict.fromkeys(["name", "id", "grade"], SELECTIONS),
}


def make_table(row_count=400):
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2026-05-01", tz="Europe/Paris") + pd.to_timedelta(
        rng.integers(0, 9000, row_count), "s"
    )
    nullable = pd.DataFrame(
        {
            "speed": rng.normal(1e6, 1, row_count),
            "t": times,
            "arrow_t": pd.Series(times).astype(pd.ArrowDtype(pa.timestamp("us", "Europe/Paris"))),
            "wait": times - times[0],
            "name": rng.choice(["b", "a", "é", "Z"], row_count),
            "id": pd.array(2**60 + rng.integers(0, 5, row_count), "Int64"),
            "grade": pd.Categorical(rng.choice(["low", "high"], row_count), ["low", "high"], True),
        }
    )
    labels = rng.choice([-1, 0, 5, 6, 13, 2**40], row_count)
    table = nullable[(labels != 5) & (rng.random(row_count) < 0.8)].reindex(nullable.index)
    level = rng.integers(100, 127, row_count, np.int8)
    return table.assign(x=rng.random(row_count), level=level, flag=level > 110), labels


@pytest.mark.parametrize("partition_count", [None, 11])
def test_aggregates_match_pandas(partition_count):
    table, labels = make_table()
    expected = table.groupby(labels).agg(AGGREGATE).drop(-1)
    if partition_count:
        frame = dd.from_pandas(table.assign(label=labels), partition_count)
        summary = cluster_summary(frame[list(table)], frame["label"], aggregate=AGGREGATE)
    else:
        summary = cluster_summary(table, labels, aggregate=AGGREGATE)

    names = list(map("_".join, expected.columns))
    assert summary.columns.tolist() == ["size", "x_centre", "x_min", "x_max", *names]
    for name, (_, values) in zip(names, expected.items(), strict=True):
        actual = summary[name]
        assert actual.isna().tolist() == values.isna().tolist(), name
        actual, values = actual.dropna().tolist(), values.dropna().tolist()
        if name.endswith(("mean", "std", "sum")):
            tolerance = 1e-6 if isinstance(values[0], int | float) else pd.Timedelta("1s")
            assert all(abs(a - b) <= tolerance for a, b in zip(actual, values, strict=True)), name
        else:
            assert actual == values, name
    for column in ("t", "arrow_t", "wait", "id", "level", "flag", "grade"):
        assert summary[f"{column}_max"].dtype == table[column].dtype


@pytest.mark.parametrize("convert", [np.asarray, da.from_array, np.ndarray.tolist])
def test_aggregated_array_column_is_not_a_coordinate(convert):
    X = convert(np.array([[1, 10, 5], [1, np.nan, 6], [1, 30, 7]]))
    names, aggregate = ["lat", "speed", "lon"], {"speed": "mean"}
    summary = cluster_summary(X, [0, 0, 0], columns=names, metric="angular", aggregate=aggregate)
    assert summary.loc[0, ["lon_centre", "speed_mean"]].tolist() == pytest.approx([6, 20])


def test_aggregates_of_noise_are_empty():
    table, labels = make_table(9)
    assert cluster_summary(table, labels * 0 - 1, aggregate=AGGREGATE).empty


@pytest.mark.parametrize(
    ("aggregate", "message"),
    [
        (["value"], "aggregate must be like"),
        ({"speed": "max"}, "'speed', which is not among"),
        ({"value": "median"}, "function 'median'"),
        ({"value": []}, "Use one or more of"),
        ({"value": "max", "x": "max"}, "no coordinates"),
    ],
)
def test_summary_rejects_invalid_aggregate(aggregate, message):
    with pytest.raises(ValueError, match=message):
        cluster_summary(pd.DataFrame({"x": [0], "value": [1]}), [0], aggregate=aggregate)


@pytest.mark.parametrize(
    ("values", "function", "message"),
    [
        (["1", "2"], "mean", "mean of 'value'"),
        (pd.Series(["1", "2"], dtype=object), "sum", "sum of 'value'"),
        (pd.to_datetime([1, 2]), "sum", "sum of 'value'"),
        ([1, "a"], "min", "unordered"),
        ([2**62, 2**62], "sum", "overflows"),
    ],
)
def test_summary_rejects_function_without_exact_result(values, function, message):
    with pytest.raises(ValueError, match=message):
        cluster_summary(
            pd.DataFrame({"x": 0, "value": values}), [0, 0], aggregate={"value": function}
        )
