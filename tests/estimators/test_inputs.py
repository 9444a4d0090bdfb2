"""Input and result types of the estimators, and the errors for invalid input."""

import os
import pickle
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import oracles
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_array_equal
from samples import make_blobs
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from dask_dbscan import DBSCAN, KDDBSCAN, QuadraticWorkWarning, k_distances

X = make_blobs(np.random.default_rng(0), 400, 2)
LABELS, CORE_INDICES = oracles.run_dbscan(X, 0.3, 5)
TABLE = pd.DataFrame({"x": X[:, 0], "y": X[:, 1]}, index=np.arange(400) * 7 % 13)


@parametrize_with_checks([DBSCAN(), KDDBSCAN(5)])
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "rows", [X.tolist(), TABLE, TABLE.astype("Float64"), np.asfortranarray(X), X.astype(">f8")]
)
def test_in_memory_input_types_give_equal_labels(rows):
    assert_array_equal(DBSCAN(0.3).fit_predict(rows), LABELS)


def test_read_only_input_is_not_modified():
    rows, weights = X.copy(), np.full(400, 1.1)
    rows.flags.writeable = weights.flags.writeable = False
    for metric in ("euclidean", "cosine", "great_circle"):
        DBSCAN(0.3, metric=metric).fit(rows, sample_weight=weights).predict(rows)
    assert_array_equal(rows, X)


def test_labels_keep_the_known_or_unknown_chunks_of_the_input():
    rows = da.from_array(np.vstack([X, np.full((90, 2), -5)]), chunks=(70, 1))
    assert DBSCAN(0.3).fit_predict(rows).chunks == rows.chunks[:1]
    filtered = rows[rows[:, 0] > -5]
    weights = da.ones(490, chunks=33)[:400]
    labels = DBSCAN(0.3, tile_rows=90).fit_predict(filtered, sample_weight=weights)
    assert labels.numblocks == (7,)
    assert_array_equal(labels.compute(), LABELS)


@pytest.mark.parametrize("scheduler", ["threads", "sync", "client"])
def test_labels_stay_aligned_when_dask_fuses_partitions(scheduler, tmp_path, request):
    wide_rows = TABLE.assign(expected=LABELS, weight=1, **dict.fromkeys("abcdefgh", 0.0))
    dd.from_pandas(wide_rows, npartitions=8, sort=False).to_parquet(tmp_path)
    scheduler_option = request.getfixturevalue("client") if scheduler == "client" else scheduler
    with dask.config.set(scheduler=scheduler_option):
        frame = dd.read_parquet(tmp_path)
        labels = DBSCAN(0.3, tile_rows=150).fit_predict(frame[["x", "y"]], None, frame.weight)
        assert labels.npartitions == 8
        assert_array_equal(labels.compute().index, TABLE.index)
        labeled_frame = frame.assign(cluster=labels)
        del labels
        for subset in (
            labeled_frame,
            labeled_frame[["expected", "cluster"]],
            labeled_frame.partitions[5],
            labeled_frame.persist(),
        ):
            result = subset.compute()
            assert len(result) >= 50
            assert_array_equal(result.cluster, result.expected)


def test_per_row_results_of_a_dask_frame_are_series():
    frame = dd.from_pandas(TABLE, npartitions=3, sort=False)
    estimator = KDDBSCAN().fit(frame)
    assert_array_equal(estimator.feature_names_in_, ["x", "y"])
    for lazy, eager in [
        (estimator.deviation_, KDDBSCAN().fit(X).deviation_),
        (estimator.predict(frame), KDDBSCAN().fit(X).predict(X)),
        (k_distances(frame, 3), k_distances(X, 3)),
    ]:
        pd.testing.assert_series_equal(
            lazy.compute(), pd.Series(eager, TABLE.index), check_names=False
        )


@pytest.mark.parametrize(
    "estimator", [DBSCAN(0.3, tile_rows=150), KDDBSCAN(np.uint8(9), tile_rows=150)]
)
def test_pickle_loads_without_client_or_input(estimator, cluster, tmp_path):
    TABLE.to_parquet(tmp_path / "rows")
    with Client(cluster):
        estimator = clone(estimator).fit(dd.read_parquet(tmp_path / "rows"))
        serialized = pickle.dumps(estimator)
    (tmp_path / "rows").unlink()
    expected, loaded = clone(estimator).fit(TABLE), pickle.loads(serialized)
    assert_array_equal(loaded.labels_, expected.labels_)
    assert_array_equal(loaded.predict(TABLE + 0.1), expected.predict(TABLE + 0.1))
    with pytest.raises(ValueError, match="only-while-their-Client-is-open"):
        estimator.core_sample_indices_.compute()


@pytest.mark.parametrize("shuffle", [lambda f: f.set_index("k"), lambda f: f.shuffle("k")])
def test_shuffled_weights_raise_unless_the_frame_is_persisted(shuffle):
    table = TABLE.assign(k=np.arange(400) % 9, weight=np.arange(400) % 4)
    table["expected"] = oracles.run_dbscan(X, 0.3, 5, table.weight.to_numpy())[0]
    frame = shuffle(dd.from_pandas(table, npartitions=4, sort=False))
    with pytest.raises(ValueError, match=r"comes from a shuffle.*persist\(\)"):
        DBSCAN(0.3).fit(frame[["x", "y"]].persist(), sample_weight=frame.weight)
    frame = frame.persist()
    labels = DBSCAN(0.3).fit_predict(frame[["x", "y"]], sample_weight=frame.weight)
    result = frame.assign(cluster=labels).compute()
    assert_array_equal(result.cluster < 0, result.expected < 0)


def test_lazy_scalar_weight_and_empty_query_are_accepted():
    frame = dd.from_pandas(TABLE.assign(weight=2), npartitions=3, sort=False)
    estimator = DBSCAN(0.3, min_samples=10).fit(frame[["x", "y"]], sample_weight=frame.weight.max())
    assert_array_equal(estimator.labels_.compute(), LABELS)
    assert estimator.predict(frame[frame.x > 99][["x", "y"]]).compute().empty


def test_identical_partitions_raise_only_if_their_labels_differ():
    frame = dd.from_pandas(pd.DataFrame([[0.0, 0], [1, 1]] * 2), npartitions=2)
    assert_array_equal(DBSCAN(min_samples=1).fit_predict(frame).compute(), [0, 1, 0, 1])
    with pytest.raises(ValueError, match="identical but for their labels"):
        DBSCAN(min_samples=1, metric="cosine").fit(frame)


def make_table_with_value(value):
    table = TABLE.astype({"y": object}) if isinstance(value, str) else TABLE.copy()
    table.iloc[250, 1] = value
    return table


@pytest.mark.parametrize("on_dask", [False, True])
@pytest.mark.parametrize(
    "table, parameters, message",
    [
        (make_table_with_value(np.nan), {}, "Column 'y' contains NaN.*Drop those rows"),
        (make_table_with_value(np.inf), {}, "Column 'y' contains infinity"),
        (make_table_with_value("north"), {}, "Column 'y' holds .* Leave it out"),
        (TABLE.assign(when=pd.Timestamp(0)), {}, "Column 'when' holds datetime"),
        (TABLE[:0], {}, "no rows"),
        (TABLE, {"metric": "haversine"}, "latitude.*radians.*great_circle"),
        (TABLE * 20, {"metric": "great_circle"}, "latitude.*order of the columns"),
        (TABLE.assign(z=1), {"metric": "great_circle"}, "needs two columns"),
        (TABLE, {"metric": "precomputed"}, "square matrix"),
        (TABLE, {"metric": "mahalanobis"}, "metric_params"),
        (TABLE, {"metric": "taxi"}, "'taxi' is unknown"),
        (TABLE, {"eps": 0}, "eps must be"),
        (TABLE, {"eps": np.nan}, "eps must be"),
        (TABLE, {"min_samples": 2.5}, "min_samples must be"),
        (TABLE, {"tile_rows": 0}, "tile_rows must be"),
        (TABLE, {"n_jobs": 0}, "n_jobs must be"),
        (TABLE, {"metric": "minkowski", "p": -1}, "p must be"),
        (TABLE * 1e4, {"metric": "minkowski", "p": 100, "eps": 4000}, "range of floats"),
        (TABLE, {"algorithm": "grid"}, "algorithm must be"),
    ],
)
def test_invalid_input_raises_and_names_the_cause(table, parameters, message, on_dask):
    rows = dd.from_pandas(table, npartitions=3, sort=False) if on_dask else table
    with pytest.raises(ValueError, match=message):
        DBSCAN(**parameters).fit(rows)


@pytest.mark.parametrize("rows", [X, da.from_array(X, 90)])
@pytest.mark.parametrize("weights", [np.ones(399), np.full(400, np.nan), np.zeros(400)])
def test_invalid_sample_weight_raises(rows, weights):
    with pytest.raises(ValueError, match="sample_weight"):
        DBSCAN().fit(rows, sample_weight=weights)


@pytest.mark.parametrize("on_dask", [False, True])
def test_quadratic_fit_warns(on_dask, monkeypatch, recwarn):
    monkeypatch.setattr("dask_dbscan._spatial.selection.WARNING_SECONDS", 0.0)
    wide_rows = np.random.default_rng(1).normal(size=(5000, 64))
    convert = da.from_array if on_dask else np.asarray
    DBSCAN(0.1).fit(convert(wide_rows[:, :3]))
    assert not recwarn
    with pytest.warns(QuadraticWorkWarning, match=r"1.2e\+07 pairs .* minutes"):
        DBSCAN(7).fit(convert(wide_rows))


def test_verbose_prints_phases(capsys):
    DBSCAN(0.3, tile_rows=100, verbose=True).fit(da.from_array(X, 90))
    stderr = capsys.readouterr().err
    assert "cluster tiles" in stderr
    assert "4/4" in stderr


def test_compile_notice_is_printed_on_first_call_only(tmp_path):
    program = """if True:
        import sys, numpy
        from dask_dbscan import DBSCAN, KDDBSCAN
        from dask_dbscan._kernels.union_find import flatten
        assert not {"torch", "dask", "distributed"} & set(sys.modules)
        print("imported", file=sys.stderr)
        flatten(numpy.arange(3), 0, 3)
    """
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run(
            [sys.executable, "-c", program], env=environment, capture_output=True, text=True
        )
        for _ in range(2)
    )
    assert first.stderr.startswith("imported\ndask_dbscan: compiling")
    assert second.stderr == "imported\n"
