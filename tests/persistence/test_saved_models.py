"""A loaded model has the parameters, attributes and predictions of the saved one."""

import datetime
import json
import subprocess
import sys
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import Path
from uuid import UUID

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal, assert_equal
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

from dask_dbscan import DBSCAN, KDDBSCAN, AdaptiveDBSCAN, DRLSearch, FederatedDBSCAN, load_model
from dask_dbscan._algorithms.dbscan.algorithm import DBSCANAlgorithm
from dask_dbscan._algorithms.dispatch import run_algorithm
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._persistence import array_files
from dask_dbscan._persistence.saved_models import describe_result, read_model, save_model
from dask_dbscan._persistence.state import describe_estimator

RNG = np.random.default_rng(0)
CLASSES = np.arange(240) % 3
X = RNG.normal(4 * CLASSES[:, None] + 1, 0.4, (240, 2))
FRAME = pd.DataFrame(X, columns=["lon", "lat"])
OPTIONS = ExecutionOptions.from_parameters()


@pytest.fixture
def reload(tmp_path):
    def save_and_load(model):
        model.save(tmp_path / "model")
        return load_model(tmp_path / "model")

    return save_and_load


def assert_values_equal(actual, expected, name=""):
    actual, expected = (dask.compute(value, traverse=False)[0] for value in (actual, expected))
    if isinstance(expected, BaseEstimator):
        assert type(actual) is type(expected)
        assert vars(actual).keys() == vars(expected).keys()
        for key, value in vars(expected).items():
            if not key.startswith("_"):
                assert_values_equal(getattr(actual, key), value, key)
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key, value in expected.items():
            assert_values_equal(actual[key], value, key)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected)
    elif isinstance(expected, np.random.RandomState):
        assert_equal(actual.get_state(), expected.get_state())
    elif scipy.sparse.issparse(expected):
        assert_array_equal(actual.toarray(), expected.toarray(), name, strict=True)
    elif isinstance(expected, np.ndarray | pd.Series):
        assert_array_equal(np.asarray(actual), np.asarray(expected), name, strict=True)
    else:
        assert_equal(actual, expected, name)


WIDE = scipy.sparse.hstack([X, scipy.sparse.csr_array((240, 60))], "csr")
CASES = {
    "array": (DBSCAN(np.float32(0.3), min_samples=np.int64(4)), X.astype(np.float32)),
    "no_cores": (DBSCAN(1e-9), X),
    "no_cores_tiled": (DBSCAN(1e-9, tile_rows=100), da.from_array(X, (100, 2))),
    "longitude_first": (DBSCAN(30_000, metric="great_circle"), FRAME),
    "weighted": (DBSCAN(0.1, metric="seuclidean", metric_params={"V": FRAME.var()}), X),
    "periodic": (DBSCAN(0.3, boxsize=(8, 0), min_cluster_size=10), X),
    "large_integers": (DBSCAN(300), (1000 * X).astype(np.int64) + 2**60),
    "sparse": (DBSCAN(0.3), WIDE),
    "sparse_tiled": (DBSCAN(0.3, tile_rows=100), da.from_array(WIDE, (100, -1), asarray=False)),
    "precomputed": (DBSCAN(0.3, metric="precomputed"), cdist(X, X)),
    "dask_frame": (DBSCAN(0.3), dd.from_pandas(FRAME, 3)),
    "dask_frame_tiled": (DBSCAN(0.3, tile_rows=100), dd.from_pandas(FRAME, 3)),
    "kddbscan": (KDDBSCAN(), X),
    "kddbscan_tiled": (KDDBSCAN(tile_rows=100), da.from_array(X, (100, 2))),
    "adaptive": (AdaptiveDBSCAN(3, random_state=np.random.RandomState(0)), X),
    "federated": (FederatedDBSCAN(3, privacy_budget=None, local=DBSCAN()), X),
    "connect": (FederatedDBSCAN(privacy_budget=None, aggregator="connect"), X),
    "search": (DRLSearch(DBSCAN(), max_rounds=4, random_state=0), FRAME),
}


@pytest.mark.parametrize("is_large", [False, True], ids=["small", "large"])
@pytest.mark.parametrize("estimator, rows", CASES.values(), ids=CASES)
def test_loaded_model_equals_the_saved_one(estimator, rows, is_large, reload, monkeypatch):
    if is_large and not isinstance(estimator, DRLSearch):
        monkeypatch.setattr(array_files, "MAX_EAGER_BYTES", 0)
        monkeypatch.setattr(array_files, "CHUNK_BYTES", 1500)
    model = clone(estimator).fit(rows)
    loaded = reload(model)
    assert_values_equal(loaded, model)
    assert_values_equal(loaded.predict(rows), model.predict(rows))
    assert_values_equal(reload(loaded), model)


def test_loaded_search_continues_training_identically(reload):
    search = DRLSearch(max_rounds=8, random_state=0).partial_fit(X, CLASSES)
    loaded = reload(search)
    assert_values_equal(loaded.partial_fit(2 * X, CLASSES), search.partial_fit(2 * X, CLASSES))


START = pd.Timestamp("2026-10-25 00:30", tz="UTC").tz_convert("Europe/Paris")
KEY_FACTORIES = {
    "integer": lambda n: n,
    "huge_integer": lambda n: 2**70 + n,
    "float": lambda n: [0.1, np.inf, -np.inf][n],
    "text": lambda n: ["1", "é\0", ""][n],
    "bytes": lambda n: bytes([255, n]),
    "mixed": lambda n: [1, "1", (1, None)][n],
    "tuple": lambda n: ("a", np.int32(n), (np.datetime64(n, "D"), True)),
    "frozenset": lambda n: frozenset([n, "a"]),
    "date": lambda n: datetime.date(2026, 1, n + 1),
    "naive": lambda n: datetime.datetime(2026, 1, n + 1),
    "zoned": lambda n: START + pd.Timedelta(hours=n, nanoseconds=1),
    "in_tuple": lambda n: (datetime.datetime(2026, 1, 1), datetime.timedelta(n), pd.Timedelta(n)),
    "time": lambda n: datetime.time(n),
    "period": lambda n: pd.Period("2026-01-05", "W") + n,
    "interval": lambda n: pd.Interval(n, n + 1),
    "numbers": lambda n: [Decimal("0.1"), Fraction(1, 3), 1j][n],
    "uuid": lambda n: UUID(int=n),
    "path": lambda n: Path(f"{n}.csv"),
}


@pytest.mark.parametrize("make_key", KEY_FACTORIES.values(), ids=KEY_FACTORIES)
def test_group_keys_keep_their_identity(make_key, reload):
    rows, keys = np.zeros((3, 2)), list(map(make_key, range(3)))
    loaded = reload(DBSCAN(min_samples=1).fit(rows[:2], groups=keys[:2]))
    assert loaded.predict(rows, groups=keys[::-1]).tolist() == [-1, 1, 0]


@pytest.mark.parametrize(
    "time_eps", ["1h", pd.Timedelta("1h"), datetime.timedelta(hours=1), np.timedelta64(1, "h")]
)
def test_time_window_is_kept(time_eps, reload):
    loaded = reload(DBSCAN(min_samples=1, time_eps=time_eps).fit(X[:1], times=[START]))
    times = START + pd.to_timedelta([3600 * 10**9, 3600 * 10**9 + 1])
    assert loaded.predict(X[[0, 0]], times=times).tolist() == [0, -1]
    assert loaded.time_eps == time_eps


def test_workers_write_a_model_that_loads_lazily_without_its_input(client, tmp_path, monkeypatch):
    FRAME.to_parquet(tmp_path / "input.parquet", row_group_size=60)
    frame = dd.read_parquet(tmp_path / "input.parquet", split_row_groups=True)
    model = DBSCAN(0.3, tile_rows=100).fit(frame)
    written_here, write_file = [], array_files.Directory.write_file
    with monkeypatch.context() as patch:
        patch.setattr(
            array_files.Directory,
            "write_file",
            lambda *args: (written_here.append(len(args[2])), write_file(*args)),
        )
        model.save(tmp_path / "model")
    assert len(written_here) == 2  # the feature names and the manifest
    (tmp_path / "input.parquet").unlink()
    monkeypatch.setattr(array_files, "MAX_EAGER_BYTES", 0)
    loaded = load_model(tmp_path / "model")
    assert loaded.components_.numblocks == (4, 1)
    assert_array_equal(loaded.predict(FRAME), DBSCAN(0.3).fit_predict(X))


def test_private_federation_saves_no_value_per_row(reload, tmp_path):
    model = FederatedDBSCAN(3, bounds=(0, 10), privacy_budget=20, local=DBSCAN().fit(X)).fit(X)
    loaded = reload(model)
    assert not hasattr(loaded, "labels_") and not hasattr(loaded.local, "components_")
    assert_array_equal(loaded.predict(X), model.labels_)
    [path] = tmp_path.rglob("*.npz")
    assert_array_equal(np.load(path)["values"], model.cluster_centers_)
    with pytest.raises(ValueError, match="privacy guarantee does not cover"):
        save_model(tmp_path / "matched", describe_estimator(model), cluster_ids=np.arange(3))


class Color(Enum):
    RED = 1


class CustomDBSCAN(DBSCAN):
    pass


@pytest.mark.parametrize(
    "fit_model, error_type, message",
    [
        (lambda: DBSCAN(), NotFittedError, "not fitted"),
        (lambda: DBSCAN(metric=lambda a, b: 0).fit(X[:3]), ValueError, "metric holds a callable"),
        (lambda: DBSCAN().fit(X[:1], groups=[Color.RED]), ValueError, "groups holds .* Color"),
        (lambda: CustomDBSCAN().fit(X), ValueError, "CustomDBSCAN is a subclass"),
    ],
)
def test_unsavable_model_raises_and_writes_nothing(fit_model, error_type, message, tmp_path):
    with pytest.raises(error_type, match=message):
        fit_model().save(tmp_path / "model")
    assert not any(tmp_path.iterdir())


def test_result_is_saved_with_metadata_and_matched_ids(tmp_path):
    rows = np.array(
        [[0.0, 0], [0.1, 0], [0.2, 0], [0.4, 0], [1.4, 0], [2.4, 0], [2.6, 0], [2.7, 0]]
    )
    algorithm = DBSCANAlgorithm(eps=1, min_samples=4)  # Row 4 borders both clusters.
    state = describe_result(algorithm, run_algorithm(algorithm, rows, OPTIONS), 2, ["x", "y"])
    save_model(tmp_path, state, {"columns": ["x", "y"]}, "EPSG:3857", np.array([9, 4]))
    expected, saved, loaded = [9] * 5 + [4] * 3, read_model(tmp_path), load_model(tmp_path)
    assert saved.predict(da.from_array(rows, (3, 2)), OPTIONS).compute().tolist() == expected
    assert (saved.metadata, saved.crs) == ({"columns": ["x", "y"]}, "EPSG:3857")
    assert (saved.feature_names, saved.parameters["eps"], saved.has_groups) == (
        ["x", "y"],
        1,
        False,
    )
    assert repr(loaded) == "DBSCAN(eps=1, min_samples=4)"
    assert loaded.predict(pd.DataFrame(rows, columns=["x", "y"])).tolist() == expected
    assert loaded.labels_.tolist() == expected
    assert loaded.fit(rows).predict(rows).tolist() == [0] * 5 + [1] * 3


@pytest.mark.parametrize("case", ["search", "federated"])
def test_estimator_is_saved_with_matched_ids(case, tmp_path):
    model = clone(CASES[case][0]).fit(FRAME)
    cluster_ids = 50 - np.arange(model.n_clusters_)
    save_model(tmp_path, describe_estimator(model), cluster_ids=cluster_ids)
    expected = np.append(cluster_ids, -1)[model.labels_]
    assert_array_equal(load_model(tmp_path).predict(FRAME), expected)
    assert_array_equal(read_model(tmp_path).predict(FRAME, OPTIONS), expected)


def test_version_1_fixture_predicts_in_a_new_process_without_scikit_learn():
    """The fixture is `DBSCAN(100, min_samples=2, metric="great_circle", time_eps="5min")`."""
    path = Path(__file__).with_name("version_1.model")
    queries = pd.DataFrame({"lon": [2.3505, 2.3505, 13.4, 13.4], "lat": [48.85] * 2 + [52.52] * 2})
    groups = [("a", 1), ("b", 2), ("b", 2), ("b", 2)]
    times = pd.Timestamp("2026-05-01", tz="UTC") + pd.to_timedelta([0, 0, 0, 7], "min")
    model = load_model(path)
    assert model.predict(queries, groups=groups, times=times).tolist() == [0, -1, 1, -1]
    assert model.labels_.compute().tolist() == [0, 0, 1, 1, -1]
    assert json.loads((path / "model.json").read_bytes())["format_version"] == 1
    program = """
import sys, pandas
from dask_dbscan._persistence.saved_models import ExecutionOptions, RowKeys, read_model
keys = RowKeys([("b", 2)], [pandas.Timestamp("2026-05-01", tz="UTC")])
rows = pandas.DataFrame([[13.4, 52.52]])
print(read_model(sys.argv[1]).predict(rows, ExecutionOptions.from_parameters(), keys))
print("sklearn" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", program, path], text=True)
    assert output.split() == ["[1]", "False"]
