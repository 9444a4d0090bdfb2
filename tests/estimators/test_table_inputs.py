"""Polars and Arrow tables follow the column rules of pandas; no rows give no labels."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.utils import get_tags

from dask_dbscan import DBSCAN, KDDBSCAN, AdaptiveDBSCAN, DRLSearch, FederatedDBSCAN, k_distances

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(np.repeat([[0, 60], [5, 65]], 60, 0), 0.2), columns=["lon", "lat"])
TABLES = {
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.Table.from_pandas,
    "arrow_with_index": lambda frame: pa.Table.from_pandas(frame, preserve_index=True),
    "batch": pa.RecordBatch.from_pandas,
    "reader": lambda frame: pa.Table.from_pandas(frame).to_reader(50),
}
ESTIMATORS = [
    DBSCAN(9000, metric="great_circle"),
    KDDBSCAN(),
    AdaptiveDBSCAN(2, random_state=0),
    FederatedDBSCAN(2, bounds=(-5, 70), privacy_budget=50, random_state=0, noise_seed=0),
    DRLSearch(max_rounds=4, random_state=0),
]


@pytest.fixture(scope="module", params=ESTIMATORS, ids=lambda item: type(item).__name__)
def model(request):
    return clone(request.param).fit(FRAME)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("convert", TABLES.values(), ids=TABLES)
def test_table_has_the_labels_names_and_errors_of_pandas(model, convert):
    estimator = clone(model).fit(convert(FRAME))
    assert_array_equal(estimator.labels_, model.labels_)
    assert estimator.feature_names_in_.tolist() == ["lon", "lat"]
    assert_array_equal(estimator.predict(convert(FRAME)), model.predict(FRAME))
    with pytest.raises(ValueError, match="feature names should match"):
        estimator.predict(convert(FRAME[["lat", "lon"]]))
    with pytest.raises(ValueError, match="Column 'lat' holds str"):
        estimator.fit(convert(FRAME.assign(lat="1")))
    with pytest.raises(ValueError, match="Column 'lat' contains NaN"):
        estimator.fit(convert(FRAME.assign(lat=FRAME["lat"].shift())))


@pytest.mark.parametrize("convert", TABLES.values(), ids=TABLES)
def test_k_distances_and_lists_of_clients_take_tables(convert):
    expected = k_distances(FRAME, 3, metric="great_circle")
    assert_array_equal(k_distances(convert(FRAME), 3, metric="great_circle"), expected)
    federation, clients = clone(ESTIMATORS[3]), [FRAME[:50], FRAME[50:]]
    expected = federation.fit(clients).labels_
    assert_array_equal(federation.fit(list(map(convert, clients))).labels_, expected)


EMPTY_INPUTS = {
    "list": [],
    "array": np.empty((0, 2)),
    "frame": FRAME[:0],
    "header_only": pd.DataFrame(columns=FRAME.columns),
    "no_columns": pd.DataFrame(),
    "polars": pl.from_pandas(FRAME[:0]),
    "arrow": pa.table(FRAME[:0]),
    "sparse": scipy.sparse.csr_array((0, 2)),
    "dask_array": da.empty((0, 2)),
    "dask_frame": dd.from_pandas(FRAME, 3).query("lat < 0"),
}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("X", EMPTY_INPUTS.values(), ids=EMPTY_INPUTS)
def test_predict_on_no_rows_gives_no_labels(model, X):
    if scipy.sparse.issparse(X) and not get_tags(model).input_tags.sparse:
        X = X.toarray()
    assert_array_equal(np.asarray(model.predict(X)), np.empty(0, np.int64), strict=True)


@pytest.mark.parametrize("tile_rows", [None, 50])
def test_predict_with_keys_on_no_rows_gives_no_labels(tile_rows):
    frame = FRAME.assign(user="a", t=pd.Timestamp("2026-01-01"))
    lazy_frame = dd.from_pandas(frame, 2)

    def split_arguments(table):
        return {"X": table[["lon", "lat"]], "groups": table["user"], "times": table["t"]}

    model = DBSCAN(time_eps="1s", tile_rows=tile_rows).fit(**split_arguments(lazy_frame))
    for empty in (frame[:0], lazy_frame.query("lat < 0")):
        assert len(model.predict(**split_arguments(empty))) == 0
    assert len(model.predict([], groups=[], times=[])) == 0
    with pytest.raises(ValueError, match="groups has shape"):
        model.predict([], groups=["a"], times=[])
