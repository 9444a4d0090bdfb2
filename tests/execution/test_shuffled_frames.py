"""Frames whose partitions or row order differ between reads are labeled without `persist`."""

import gc
import pickle
import time
from itertools import product

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

from dask_dbscan import DBSCAN, KDDBSCAN, cluster_summary, k_distances

EPS, N_ROWS, COLUMNS = 0.03, 1200, ["x", "y"]
ROUTES = pytest.mark.parametrize("tile_rows", [None, 700], ids=["gathered", "tiled"])


def make_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((N_ROWS, 10)), columns=[*"xyabcdefgh"])
    table.loc[:99, COLUMNS] = table.loc[600:699, COLUMNS].to_numpy()  # with different weights
    return table.assign(
        key=rng.permutation(N_ROWS),
        group=rng.integers(9, size=N_ROWS),
        w=rng.integers(3, size=N_ROWS),
    )


TABLE = make_table()
OPERATIONS = {
    "repartition-count": lambda frame: frame.repartition(npartitions=3),
    "repartition-size": lambda frame: frame.repartition(partition_size="6kB"),
    "merge": lambda frame: frame.merge(dd.from_pandas(TABLE[["key"]], 3), on="key"),
    "set-index": lambda frame: frame.set_index("group"),
    "shuffle": lambda frame: frame.shuffle("key"),
    "merge-then-set-index": lambda frame: OPERATIONS["merge"](frame).set_index("group"),
}


@pytest.fixture
def parquet_frame(tmp_path):
    dd.from_pandas(TABLE, 4).to_parquet(tmp_path)
    return dd.read_parquet(tmp_path)


def assert_valid_clustering(output, weights=None):
    """Compare with scikit-learn, but for cluster numbers and ties between clusters."""
    assert_array_equal(np.sort(output["key"]), np.arange(N_ROWS))
    expected = cluster.DBSCAN(EPS).fit(output[COLUMNS], sample_weight=weights and output[weights])
    labels, cores = output["cluster"].to_numpy(), expected.core_sample_indices_
    assert_array_equal(labels < 0, expected.labels_ < 0)
    assert adjusted_rand_score(labels[cores], expected.labels_[cores]) == 1
    return expected


def check_weighted_fit(frame, tile_rows):
    model = DBSCAN(EPS, tile_rows=tile_rows).fit(frame[COLUMNS], sample_weight=frame["w"])
    labeled = frame.assign(cluster=model.labels_)
    output = labeled.compute()
    expected = assert_valid_clustering(output, "w")
    projected = labeled[["key", "cluster"]].compute()  # Dask plans other partitions for this
    assert_array_equal(projected.sort_values("key"), output[["key", "cluster"]].sort_values("key"))
    assert_array_equal(np.sort(model.labels_.compute()), np.sort(output["cluster"]))
    assert sorted(model.components_.compute().tolist()) == sorted(expected.components_.tolist())


@ROUTES
@pytest.mark.parametrize("operation", OPERATIONS)
def test_weighted_labels_are_assigned_on_threads(parquet_frame, operation, tile_rows):
    check_weighted_fit(OPERATIONS[operation](parquet_frame), tile_rows)


def test_shuffled_rows_with_list_column_are_split_and_assigned():
    lists = pd.Series([[key] for key in TABLE["key"]], dtype=pd.ArrowDtype(pa.list_(pa.int64())))
    frame = dd.from_pandas(TABLE.assign(lists=lists), 3).shuffle("key").repartition(npartitions=5)
    check_weighted_fit(frame.map_partitions(pd.DataFrame.copy), None)  # prevents column selection


@pytest.mark.parametrize(
    ("operation", "method", "tile_rows"),
    [
        ("repartition-count", "p2p", 700),
        ("repartition-size", "p2p", None),
        ("merge", "p2p", 700),
        ("set-index", "tasks", None),
    ],
)
def test_weighted_labels_are_assigned_on_cluster(
    client, cluster, parquet_frame, operation, method, tile_rows
):
    with dask.config.set({"dataframe.shuffle.method": method}):
        check_weighted_fit(OPERATIONS[operation](parquet_frame), tile_rows)
    deadline = time.monotonic() + 30
    while cluster.scheduler.tasks:
        assert time.monotonic() < deadline, list(cluster.scheduler.tasks)
        gc.collect()
        time.sleep(0.05)


@ROUTES
def test_other_results_match_rows_after_merge(tile_rows):
    frame = OPERATIONS["merge"](dd.from_pandas(TABLE, 4))
    X = frame[COLUMNS]
    model = DBSCAN(EPS, tile_rows=tile_rows).fit(X)
    output = frame.assign(
        cluster=model.labels_,
        predicted=model.predict(X),
        distance=k_distances(X, 4, tile_rows=tile_rows),
        deviation=KDDBSCAN(tile_rows=tile_rows).fit(X).deviation_,
    ).compute()
    rows = output[COLUMNS]
    cores = assert_valid_clustering(output).core_sample_indices_
    assert_array_equal(output["predicted"].iloc[cores], output["cluster"].iloc[cores])
    assert_allclose(
        output["distance"], NearestNeighbors().fit(rows).kneighbors(n_neighbors=4)[0][:, -1]
    )
    assert_allclose(output["deviation"], KDDBSCAN().fit(rows).deviation_)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(rows), output["predicted"])
    pd.testing.assert_frame_equal(
        cluster_summary(X, model.labels_), cluster_summary(rows, output["cluster"])
    )


@ROUTES
@pytest.mark.parametrize(
    "reorder",
    [
        lambda frame: frame.set_index("key"),
        lambda frame: frame.sort_values("key", ascending=False),
        lambda frame: frame.shuffle("key", shuffle_method="tasks"),
    ],
    ids=["set-index", "sort", "task-shuffle"],
)
def test_defined_order_keeps_scikit_learn_numbering(reorder, tile_rows):
    X, weights = reorder(dd.from_pandas(TABLE, 4))[COLUMNS], TABLE["w"].to_numpy()
    model = DBSCAN(EPS, tile_rows=tile_rows).fit(X, sample_weight=weights)
    expected = cluster.DBSCAN(EPS).fit(X.compute(), sample_weight=weights)
    assert_array_equal(model.labels_.compute(), expected.labels_)
    assert_array_equal(model.core_sample_indices_.compute(), expected.core_sample_indices_)


@ROUTES
def test_positional_weights_are_rejected_when_order_is_undefined(tile_rows):
    frame, model = dd.from_pandas(TABLE, 4), DBSCAN(EPS, tile_rows=tile_rows)
    with pytest.raises(ValueError, match=r"sample_weight .* leaves their order undefined"):
        model.fit(frame.shuffle("key")[COLUMNS], sample_weight=TABLE["w"])
    with pytest.raises(ValueError, match="sample_weight comes from a shuffle"):
        model.fit(frame[COLUMNS], sample_weight=frame.shuffle("key")["w"])


CHANGES = {
    "moved": lambda table: table.assign(x=table["x"].mask(table.index == table.index[7], 0.5)),
    "dropped": lambda table: table.drop(table.index[7]),
}


@pytest.mark.parametrize(
    ("operation", "change"),
    [*product(["repartition-size", "merge", "shuffle"], CHANGES), ("set-index", "moved")],
)
def test_input_changed_after_fit_is_rejected(tmp_path, operation, change):
    paths = dd.from_pandas(TABLE, 4).to_csv(tmp_path / "*.csv", index=False)
    frame = OPERATIONS[operation](dd.from_map(pd.read_csv, paths))
    labels = DBSCAN(EPS).fit_predict(frame[COLUMNS])
    CHANGES[change](pd.read_csv(paths[2])).to_csv(paths[2], index=False)
    with pytest.raises(ValueError, match="changed between two reads"):
        frame.assign(cluster=labels).compute()


def test_equal_rows_with_different_labels_are_rejected():
    table = TABLE.assign(
        x=TABLE["x"].mask(TABLE["key"] < 50, 0), y=TABLE["y"].mask(TABLE["key"] < 50, 0)
    )
    X = dd.from_pandas(table, 6).shuffle("key")[COLUMNS]
    with pytest.raises(ValueError, match="identical but for their labels"):
        DBSCAN(1e-9, min_samples=1, metric="cosine").fit_predict(X).compute()
