"""A small Dask input is clustered in this process, with the results that tiles would give."""

from collections import Counter

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import oracles
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from samples import make_blobs

from dask_dbscan import DBSCAN, KDDBSCAN, k_distances
from dask_dbscan._tiling import gathering
from dask_dbscan._utils import threads

X = make_blobs(np.random.default_rng(0), 1200, 2)
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(X)) / 2
EXPECTED_LABELS = oracles.run_dbscan(X, 0.2, 5)[0]
ARRAY = da.from_array(X, ((500, 0, 1, 699), (1, 1)))
INPUTS = {
    "array": ARRAY,
    "unknown-lengths": ARRAY[ARRAY[:, 0] < np.inf],
    "frame": dd.from_pandas(pd.DataFrame(X, index=np.arange(len(X)) // 7), npartitions=5),
}


@pytest.fixture
def routes(monkeypatch):
    """Records "gathered" or "tiled" for each input that could have been gathered."""
    recorded, gather_rows = [], gathering.gather_rows

    def record_route(*args):
        rows = gather_rows(*args)
        recorded.append("tiled" if rows is None else "gathered")
        return rows

    monkeypatch.setattr(gathering, "gather_rows", record_route)
    return recorded


def get_results(rows, tile_rows):
    weights = da.from_array(WEIGHTS, 333)
    dbscan = DBSCAN(0.2, tile_rows=tile_rows).fit(rows, sample_weight=weights)
    kd = KDDBSCAN(tile_rows=tile_rows).fit(rows)
    return [
        *(dbscan.labels_, dbscan.core_sample_indices_, dbscan.components_, dbscan.predict(rows)),
        *(kd.labels_, kd.core_sample_indices_, kd.deviation_, kd.predict(rows)),
        k_distances(rows, 3, tile_rows=tile_rows),
    ]


@pytest.mark.parametrize("kind", INPUTS)
def test_gathered_results_have_values_and_types_of_tiled_results(kind, routes):
    results = get_results(INPUTS[kind], None)
    assert set(routes) == {"gathered"}
    assert_array_equal(results[0].compute(), oracles.run_dbscan(X, 0.2, 5, weights=WEIGHTS)[0])
    for gathered, tiled in zip(results, get_results(INPUTS[kind], 300), strict=True):
        assert (type(gathered), gathered.dtype) == (type(tiled), tiled.dtype)
        if isinstance(gathered, dd.Series):
            pd.testing.assert_series_equal(gathered.compute(), tiled.compute())
        else:
            assert_array_equal(gathered.compute(), tiled.compute())
    assert results[0].npartitions == (5 if kind == "frame" else 4)


@pytest.mark.parametrize("kind", INPUTS)
def test_input_above_limit_is_tiled(kind, routes, monkeypatch):
    monkeypatch.setattr(gathering, "LOCAL_BYTES", 150 * 1199)
    labels = DBSCAN(0.2).fit_predict(INPUTS[kind])
    assert routes == ["tiled"]
    assert_array_equal(labels.compute(), EXPECTED_LABELS)


@pytest.mark.parametrize(("density", "expected_route"), [(0.01, "gathered"), (0.5, "tiled")])
def test_sparse_input_is_budgeted_by_stored_values(density, expected_route, routes, monkeypatch):
    monkeypatch.setattr(gathering, "LOCAL_BYTES", 1 << 20)
    matrix = scipy.sparse.random_array((200, 1000), density=density, format="csr", rng=0)
    model = DBSCAN(0.7, min_samples=3, metric="cosine")
    expected = model.fit_predict(matrix)
    model.fit(da.from_array(matrix, (50, -1), asarray=False))
    assert routes == [expected_route]
    assert_array_equal(model.labels_.compute(), expected)
    assert scipy.sparse.issparse(model.components_.compute())


def test_large_frame_costs_one_extra_partition_read(monkeypatch):
    read_counts = Counter()

    def read_partition(start):
        read_counts[start] += 1
        return pd.DataFrame(X[start : start + 300])

    monkeypatch.setattr(gathering, "LOCAL_BYTES", 150 * 500)
    DBSCAN(0.2).fit(dd.from_map(read_partition, range(0, 1200, 300), meta=pd.DataFrame(X[:0])))
    assert read_counts == {0: 3, 300: 2, 600: 2, 900: 2}


def test_client_gathers_only_jobs_that_are_not_quadratic(client, routes):
    assert_array_equal(DBSCAN(0.2).fit_predict(INPUTS["frame"]).compute(), EXPECTED_LABELS)
    DBSCAN(0.2, metric="canberra").fit(da.concatenate([ARRAY, ARRAY + 50]))
    assert routes == ["gathered", "tiled"]


def test_num_workers_limits_threads(monkeypatch):
    monkeypatch.setattr(threads, "ThreadPoolExecutor", None)
    with dask.config.set(num_workers=1):
        assert DBSCAN(0.01).fit(da.from_array(np.tile(X, (200, 1)))).n_clusters_ > 1


@pytest.mark.parametrize("kind", ["array", "unknown-lengths"])
def test_array_that_changes_between_reads_is_rejected(kind):
    def permute_rows(block):
        return np.random.default_rng().permutation(block)

    permuted = INPUTS[kind].rechunk({1: -1}).map_blocks(permute_rows, meta=X[:0])
    with pytest.raises(ValueError, match="changed between two reads"):
        DBSCAN(0.2).fit(permuted)


def test_array_in_memory_is_gathered_without_scheduler():
    def fail_if_called(*args, **kwargs):
        raise AssertionError("The scheduler was called.")

    with dask.config.set(scheduler=fail_if_called):
        model = DBSCAN(0.2).fit(da.from_array(X, (500, -1)))
    assert_array_equal(model.labels_.compute(), EXPECTED_LABELS)
