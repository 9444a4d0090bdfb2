"""Fits on a cluster do not deadlock, survive their workers, and leave no state behind."""

import gc
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, wait
from numpy.testing import assert_array_equal
from sklearn import cluster as sklearn_cluster

from dask_dbscan import DBSCAN, KDDBSCAN, DRLSearch, k_distances
from dask_dbscan._execution import allocator
from dask_dbscan._execution.workers import submit_value

ROWS = np.random.default_rng(0).random((1000, 2))
TABLE = pd.DataFrame(ROWS, columns=["x", "y"]).assign(key=np.arange(1000))
EXPECTED = sklearn_cluster.DBSCAN(0.03).fit_predict(ROWS)


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        gc.collect()
        time.sleep(0.05)


def fit_frame(is_shuffled):
    frame = dd.from_pandas(TABLE, 3)
    frame = frame.shuffle("key") if is_shuffled else frame
    return frame.assign(cluster=DBSCAN(0.03, tile_rows=600).fit_predict(frame[["x", "y"]]))


def assert_expected_noise(output):
    assert_array_equal(output.sort_values("key")["cluster"] < 0, EXPECTED < 0)


def test_fits_inside_tasks_do_not_deadlock(client):
    def run_estimators(verbose):
        X = da.from_array(ROWS, (400, -1))
        model = DBSCAN(0.03, tile_rows=600, verbose=verbose).fit(X)
        model.predict(X).compute()
        KDDBSCAN(tile_rows=600).fit(X)
        k_distances(X, 3, tile_rows=600).compute()
        DRLSearch(max_rounds=4, random_state=0).fit(ROWS)
        DBSCAN(0.03, tile_rows=600).fit_predict(dd.from_pandas(TABLE[["x", "y"]], 3)).compute()
        return model.labels_.compute()

    futures = [  # together they occupy every thread
        client.submit(run_estimators, bool(number), workers=[address], pure=False)
        for number, address in enumerate(client.nthreads())
    ]
    for future in futures:
        assert_array_equal(future.result(timeout=300), EXPECTED)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_keys_are_released_with_last_derived_collection(client, cluster, is_shuffled):
    wait_until(lambda: not cluster.scheduler.tasks)
    # The estimator and its labels are dropped before the assignment has run.
    labeled = fit_frame(is_shuffled).persist()
    gc.collect()
    wait(labeled)
    assert_expected_noise(labeled.compute())
    del labeled
    wait_until(lambda: not cluster.scheduler.tasks)


def test_series_labels_survive_death_of_all_workers():
    with Client(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as client:
        frames = [fit_frame(is_shuffled) for is_shuffled in (False, True)]
        client.restart_workers(list(client.nthreads()))
        for frame in frames:
            assert_expected_noise(frame.compute())


def test_fit_never_sets_dask_configuration(client, tmp_path, monkeypatch):
    dd.from_pandas(TABLE, 3).to_parquet(tmp_path)
    X = dd.read_parquet(tmp_path)[["x", "y"]]
    keys, assign = [], dask.config.set.__init__

    def record_keys(self, arg=None, *args, **kwargs):
        keys.extend(arg or {})
        assign(self, arg, *args, **kwargs)

    monkeypatch.setattr(dask.config.set, "__init__", record_keys)
    DBSCAN(0.03, tile_rows=600).fit_predict(X).compute()
    assert not keys


def test_allocator_is_restored_by_last_job_or_closed_client(client, cluster):
    def count_leases():
        return set(client.run(lambda: len(allocator._lease_ids)).values())

    other_client = Client(cluster, set_as_default=False)
    unfinished_job = allocator.reuse_freed_memory(other_client)
    unfinished_job.__enter__()
    with allocator.reuse_freed_memory(client):
        wait_until(lambda: count_leases() == {2})
    assert count_leases() == {1}
    other_client.close()
    wait_until(lambda: count_leases() == {0})


@pytest.mark.filterwarnings("error:Sending large graph")
def test_large_value_is_submitted_without_warning(client):
    future = submit_value(client, (np.arange(3_000_000), lambda values: values[-1]))
    assert client.submit(lambda pair: pair[1](pair[0]), future).result() == 2_999_999
