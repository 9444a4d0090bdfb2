"""Results outlive their workers, and leave no keys or files once they are released."""

import gc
import os
import shutil
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, wait
from numpy.testing import assert_array_equal
from tiled_jobs import ARRAY, CORE_INDICES, LABELS, LOOPBACK, X, fit_tiled, wait_until

from dask_dbscan import DBSCAN, KDDBSCAN, k_distances
from dask_dbscan._tiling.scratch import ScratchStore
from dask_dbscan._tiling.table_files import ScratchUnreachableError


@pytest.fixture(scope="module")
def restarting_cluster():
    """One worker with one thread, so that a task that waits without seceding would deadlock."""
    settings = {"distributed.deploy.lost-worker-timeout": "1h"}
    with dask.config.set(settings), LocalCluster(1, silence_logs=60, **LOOPBACK) as cluster:
        yield cluster


@pytest.fixture
def client(restarting_cluster):
    with Client(restarting_cluster) as connected:
        yield connected


@pytest.fixture
def stored_array(tmp_path):
    da.to_npy_stack(tmp_path / "input", ARRAY)
    return da.from_npy_stack(tmp_path / "input", mmap_mode=None)


def replace_all_workers(client):
    pids = client.run(os.getpid)
    for pid in pids.values():
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: (addresses := client.nthreads()) and not addresses.keys() & pids.keys())


def is_cleaned_up(client, scratch):
    gc.collect()
    return not client.cluster.scheduler.tasks and not list(scratch.iterdir())


def compute_lazy_results(rows, frame):
    model, uneven_model = fit_tiled(rows), KDDBSCAN(tile_rows=800).fit(rows)
    return [
        *(model.labels_, model.core_sample_indices_, model.components_, model.predict(rows)),
        *(uneven_model.labels_, uneven_model.deviation_, uneven_model.core_sample_indices_),
        k_distances(rows, 3, tile_rows=800),
        fit_tiled(frame).labels_,
    ]


@pytest.mark.parametrize("scratch_state", ["shared", "unshared", "removed"])
def test_all_results_survive_death_of_every_worker(client, scratch, monkeypatch, scratch_state):
    monkeypatch.setattr(ScratchStore, "is_shared", lambda store: scratch_state != "unshared")
    results = compute_lazy_results(ARRAY, dd.from_pandas(pd.DataFrame(X), 3))
    if scratch_state == "removed":
        shutil.rmtree(scratch)
        scratch.mkdir()
    replace_all_workers(client)
    for index, expected in enumerate(compute_lazy_results(X, X)):
        assert_array_equal(results[index].compute(), expected)
    del results
    wait_until(lambda: is_cleaned_up(client, scratch))


def test_labels_survive_in_scratch_without_input_or_model(client, scratch, stored_array, tmp_path):
    model = fit_tiled(stored_array)
    assert len(list(scratch.glob("*/*"))) == 2  # the heartbeat, and the one section's results
    derived = (model.labels_ + 1).persist(), model.core_sample_indices_.persist()
    wait(derived)
    del model
    gc.collect()
    shutil.rmtree(tmp_path / "input")
    replace_all_workers(client)
    assert_array_equal(derived[0].compute(), LABELS + 1)
    assert_array_equal(derived[1].compute(), CORE_INDICES)
    del derived
    wait_until(lambda: is_cleaned_up(client, scratch))


def test_labels_raise_without_workers_scratch_or_input(client, scratch, stored_array, tmp_path):
    labels = fit_tiled(stored_array).labels_
    shutil.rmtree(scratch)
    shutil.rmtree(tmp_path / "input")
    replace_all_workers(client)
    with pytest.raises(FileNotFoundError, match=r"(?s)input.*lost with their workers"):
        labels.compute()


def test_closing_client_removes_scratch_and_other_clients_do_not_hang(client, scratch):
    with Client(client.cluster) as owner:
        labels = fit_tiled().labels_
        owner.publish_dataset(labels=labels)
    try:
        wait_until(lambda: not list(scratch.iterdir()))
        assert_array_equal(client.get_dataset("labels").compute(), LABELS)
        replace_all_workers(client)
        with pytest.raises(ScratchUnreachableError, match=r"dbscan\.scratch"):
            client.get_dataset("labels").compute()
    finally:
        client.unpublish_dataset("labels")


def test_tiled_fit_inside_task_does_not_deadlock(client):
    def fit_labels(rows):
        return np.asarray(DBSCAN(0.2, tile_rows=300).fit_predict(da.from_array(rows)))

    assert_array_equal(client.submit(fit_labels, X).result(120), LABELS)
