import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

from dask_dbscan import cluster_summary
from dask_dbscan._report.dataset import Dataset
from dask_dbscan._report.sampling import MAX_SAMPLE_ROWS, summarize_dataset


def make_random_chunks(rng, n_rows):
    """Enough chunks for two levels of merging, some of them empty."""
    return tuple(np.diff([0, 0, *np.sort(rng.integers(0, n_rows, 20)), n_rows]).tolist())


@pytest.mark.parametrize("form", ["numpy", "pandas", "array", "frame", "array and numpy"])
@pytest.mark.parametrize("seed", range(2))
def test_summary_matches_numpy(form, seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(1e6, 1, (300, 3)).astype([np.float32, np.float64][seed])
    labels = rng.choice([-1, 0, 2, 7, 2**40], len(rows))
    table = pd.DataFrame(rows, columns=["x0", "x1", "x2"], index=rng.integers(0, 9, len(rows)))
    array = da.from_array(rows, (make_random_chunks(rng, len(rows)), 2))
    frame = dd.from_pandas(table.assign(label=labels), npartitions=4, sort=False)
    inputs = {
        "numpy": (rows, labels),
        "pandas": (table, pd.Series(labels)),
        "array": (array, da.from_array(labels, 70)),
        "frame": (frame[["x0", "x1", "x2"]], frame["label"]),
        "array and numpy": (array, labels),
    }

    summary = cluster_summary(*inputs[form])

    assert summary.index.tolist() == [0, 2, 7, 2**40]
    for label, actual in summary.iterrows():
        members = rows[labels == label].astype(np.float64)
        extent = np.column_stack([members.mean(0), members.min(0), members.max(0)])
        np.testing.assert_allclose(actual, [len(members), *extent.ravel()], rtol=1e-13)
    assert summary.columns[:4].tolist() == ["size", "x0_centre", "x0_min", "x0_max"]
    assert summary["size"].dtype == np.int64


def test_summary_of_sparse_blocks_matches_pandas(monkeypatch):
    monkeypatch.setattr("dask_dbscan._report.dataset.BLOCK_SIZE", 100)
    rows, labels = scipy.sparse.random(90, 12, 0.2, random_state=0), np.arange(90) % 4 - 1
    expected = pd.DataFrame(rows.toarray()).groupby(labels).agg(["mean", "min", "max"]).drop(-1)
    np.testing.assert_allclose(cluster_summary(rows, labels).drop(columns="size"), expected)
    chunks = da.from_array(rows.tocsr(), (50, 12), asarray=False)
    np.testing.assert_allclose(cluster_summary(chunks, labels).drop(columns="size"), expected)
    with pytest.raises(ValueError, match="no positions"):
        cluster_summary(rows, labels, metric="precomputed")


def test_summary_on_workers_keeps_column_named_size(client):
    rows = da.arange(12, chunks=5)[:, None]
    summary = cluster_summary(rows, rows[:, 0] % 2, columns=["size"])
    assert summary.to_dict("list") == {
        "size": [6, 6],
        "size_centre": [5, 6],
        "size_min": [0, 1],
        "size_max": [10, 11],
    }


def test_summary_of_noise_is_empty():
    assert cluster_summary(np.zeros((3, 2)), [-1, -1, -1]).shape == (0, 7)


def test_center_crosses_antimeridian():
    summary = cluster_summary([[-17, 179.9], [-17, -179.7]], [0, 0], metric="great_circle")
    assert summary.loc[0, ["x0_centre", "x1_centre"]].tolist() == pytest.approx([-17, -179.9], 1e-5)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 1], {}, "X has 3 rows"),
        ([0, 1, np.nan], {}, "whole numbers"),
        ([0, 1, -2], {}, "whole numbers"),
        (["a", "b", "c"], {}, "whole numbers"),
        (np.ma.masked_equal([0, 1, 9], 9), {}, "masked"),
        (np.array([0, 1, 2**64 - 1], np.uint64), {}, "whole numbers"),
        (0, {}, "labels is 0"),
        (None, {}, "labels is None"),
        ([0, 1, 2], {"columns": ["a"]}, "1 names, but X has 3 columns"),
        ([0, 1, 2], {"metric": "great_circle"}, "latitude and longitude"),
    ],
)
def test_summary_rejects_invalid_input(labels, options, message):
    with pytest.raises(ValueError, match=message):
        cluster_summary(np.eye(3), labels, **options)


def test_sample_is_uniform_over_unequal_chunks():
    n_rows = 200_000
    X = da.arange(n_rows, chunks=((150_000, 0, *[2000] * 25),))[:, None]
    summary = summarize_dataset(Dataset(X, {}, None, "euclidean"))

    assert summary.row_count == n_rows
    assert summary.bounds.ravel().tolist() == [0, n_rows - 1]
    assert len(np.unique(summary.sample)) == MAX_SAMPLE_ROWS
    for size in (1000, MAX_SAMPLE_ROWS):
        fractions = np.histogram(summary.sample[:size], 4, (0, n_rows))[0] / size
        np.testing.assert_allclose(fractions, 0.25, atol=2 / np.sqrt(size))


FRAME = pd.DataFrame({"x": [0.0, 10, 0, 10], "label": [0, 1, 0, 1]})


@pytest.mark.parametrize("is_lazy", [False, True])
def test_summary_matches_default_index_by_position(is_lazy):
    X, labels = FRAME[["x"]].set_axis([5, 7, 8, 20]), FRAME["label"]
    if is_lazy:
        X, labels = dd.from_pandas(X, 2), dd.from_pandas(labels, 3)
    assert cluster_summary(X, labels)["x_max"].tolist() == [0, 10]


@pytest.mark.parametrize(
    ("X", "labels"),
    [
        (FRAME[["x"]].sort_values("x"), FRAME["label"]),
        (FRAME[["x"]], FRAME["label"].sort_values()),
        (dd.from_pandas(FRAME[["x"]][::-1], 1, sort=False), FRAME["label"]),
        (dd.from_pandas(FRAME[["x"]], 1), FRAME["label"].sort_values()),
        (dd.from_pandas(FRAME[["x"]], 1), dd.from_pandas(FRAME["label"][::-1], 1, sort=False)),
    ],
)
def test_summary_rejects_series_in_another_order(X, labels):
    with pytest.raises(ValueError, match=r"different indexes|another order"):
        cluster_summary(X, labels)


@pytest.mark.parametrize("library", ["arrow", "polars"])
def test_summary_uses_table_column_names(library):
    table = pa.table(FRAME)
    table = pytest.importorskip("polars").from_arrow(table) if library == "polars" else table
    assert cluster_summary(table.select(["x"]), table["label"])["x_max"].tolist() == [0, 10]


@pytest.mark.parametrize("names", [["lat", "lon"], ["lon", "lat"], ["ra", "dec"], ["X", "Y"]])
@pytest.mark.parametrize("longitude", [344.88, -344.88, 179.999, -100.0])
@pytest.mark.parametrize(("metric", "unit"), [("great_circle", 1), ("haversine", np.pi / 180)])
def test_center_keeps_column_order_and_longitude_range(names, longitude, metric, unit):
    rows = np.array([[5, longitude], [5, longitude + 0.01]])[:, :: 1 if names[0] == "lat" else -1]
    summary = cluster_summary(pd.DataFrame(rows * unit, columns=names), [0, 0], metric=metric)
    assert summary.filter(like="centre").iloc[0].tolist() == pytest.approx(rows.mean(0) * unit)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (np.array([[0], [1]]) + 2**60, {}, "(?i)integer"),
        ([[1e308], [1.5e308]], {}, "overflows"),
        ([[120, 5], [121, 5]], {"metric": "great_circle"}, "latitude"),
    ],
)
def test_summary_rejects_values_that_give_wrong_result(rows, options, message):
    with pytest.raises(ValueError, match=message):
        cluster_summary(rows, [0, 0], **options)
