"""What a tiled job reads and stores, and how it reacts to failures while it runs."""

import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import oracles
import pandas as pd
import pytest
from dask.callbacks import Callback
from distributed import Client, LocalCluster
from fsspec.implementations.local import LocalFileOpener
from numpy.testing import assert_array_equal
from samples import make_blobs
from tiled_jobs import ARRAY, LABELS, LOOPBACK, X, fit_tiled, observe_phases, wait_until

import dask_dbscan
from dask_dbscan import DBSCAN, KDDBSCAN
from dask_dbscan._algorithms.dbscan import cross_tile
from dask_dbscan._execution.workers import Capacity
from dask_dbscan._tiling import phases, resources
from dask_dbscan._tiling.planning import TilingSpec
from dask_dbscan._tiling.scratch import ScratchStore
from dask_dbscan._tiling.stores import WorkerStore


def test_input_is_read_twice_and_computing_labels_does_not_cluster_again():
    read_counts, tasks = Counter(), []

    def count_read(block, block_id=None):
        read_counts[block_id] += 1
        return block

    labels = fit_tiled(ARRAY.map_blocks(count_read, meta=X[:0])).labels_
    with Callback(pretask=lambda key, *_: tasks.append(key)):
        assert_array_equal(labels.compute(), LABELS)
    assert list(read_counts.values()) == [2] * 4
    assert len(tasks) <= 3 * 4


@pytest.mark.parametrize("duplicate_fraction", [0, 0.5, 1])
def test_no_index_exceeds_tile_rows_on_skewed_data(monkeypatch, duplicate_fraction):
    sizes, build_index = [], TilingSpec.build_index

    def record_size(spec, points):
        sizes.append(len(points))
        return build_index(spec, points)

    rng = np.random.default_rng(1)
    skewed = make_blobs(rng, 60_000, 2) * (rng.random((60_000, 1)) >= duplicate_fraction)
    expected = DBSCAN(0.02).fit_predict(skewed)
    monkeypatch.setattr(TilingSpec, "build_index", record_size)
    assert_array_equal(DBSCAN(0.02, tile_rows=4000).fit_predict(da.from_array(skewed)), expected)
    assert 2000 < max(sizes) <= 4000


def test_single_component_tiles_need_no_pair_tasks(monkeypatch):
    monkeypatch.setattr(cross_tile, "count_across_tiles", None)
    monkeypatch.setattr(cross_tile, "link_across_tiles", None)
    assert_array_equal(DBSCAN(100, tile_rows=100).fit_predict(ARRAY), 0)


def test_distances_of_wide_rows_are_not_recomputed_for_linking(monkeypatch):
    noise = np.random.default_rng(3).normal(size=(300, 64))
    wide = make_blobs(np.random.default_rng(2), 300, 64) + noise
    monkeypatch.setattr(cross_tile, "_find_contacts", None)
    labels = DBSCAN(10.6, min_samples=3, tile_rows=100).fit_predict(da.from_array(wide))
    assert_array_equal(labels, oracles.run_dbscan(wide, 10.6, 3)[0])
    assert labels.max() > 0


def test_scratch_is_private_and_removed_after_local_fit(scratch, monkeypatch):
    modes = set()

    def record_modes(*_):
        modes.update(stat.S_IMODE(path.stat().st_mode) for path in scratch.glob("*"))

    observe_phases(monkeypatch, record_modes)
    model, other_model = fit_tiled(), KDDBSCAN(tile_rows=300).fit(ARRAY)
    assert modes == {0o700}
    assert not list(scratch.iterdir())
    assert_array_equal(model.labels_, LABELS)
    assert_array_equal(other_model.labels_, KDDBSCAN().fit_predict(X))


def test_scratch_may_be_a_url():
    with dask.config.set({"dbscan.scratch": "memory://scratch[1]"}):
        assert_array_equal(fit_tiled().labels_, LABELS)
    assert not fsspec.filesystem("memory").find("/scratch[1]")


def test_results_of_local_fit_can_be_computed_on_a_later_cluster(scratch, cluster):
    labels = fit_tiled().labels_
    with Client(cluster):
        assert_array_equal(labels.compute(), LABELS)


def test_next_fit_removes_scratch_of_killed_process(scratch):
    program = (
        "import os, sys, pathlib; from dask_dbscan._tiling import scratch_directory as s\n"
        "directory = s.ScratchDirectory(sys.argv[1])\n"
        "pathlib.Path(directory.path, 'table').touch(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program, scratch], check=True)
    assert list(scratch.glob("*/table"))
    fit_tiled()
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("is_shared", [True, False])
def test_interrupt_leaves_no_files_or_keys(scratch, monkeypatch, client, is_shared):
    def interrupt(store, phase, tasks):
        if phase == "cluster-tiles":
            raise KeyboardInterrupt

    monkeypatch.setattr(ScratchStore, "is_shared", lambda store: is_shared)
    observe_phases(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt) as error:
        fit_tiled()
    assert not list(scratch.iterdir())
    wait_until(lambda: not client.cluster.scheduler.tasks)
    assert error.traceback  # its frames were referenced until here


def test_full_disk_raises_error_that_names_the_setting(scratch, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(LocalFileOpener, "write", raise_disk_full)
    with pytest.raises(OSError, match=r"No space left in .*dbscan\.scratch"):
        fit_tiled()
    assert not list(scratch.iterdir())


def test_job_larger_than_disk_is_rejected_before_reading(scratch):
    def fail_on_read(block):
        raise AssertionError("the input was read")

    huge = da.empty((10**13, 2), chunks=(10**8, 2)).map_blocks(fail_on_read, meta=X[:0])
    with pytest.raises(OSError, match=r"needs about .* TiB of scratch space.*dbscan\.scratch"):
        DBSCAN().fit(huge)


def test_job_larger_than_worker_memory_is_rejected(client):
    with pytest.raises(MemoryError, match=r"chunk of X takes 14\.90 GiB.*smaller chunks"):
        DBSCAN().fit(da.empty((10**9, 2), chunks=-1))
    with pytest.raises(MemoryError, match="Lower tile_rows"):
        DBSCAN(tile_rows=10**8).fit(da.empty((10**8, 2), chunks=(10**6, 2)))


def test_input_that_changes_between_reads_is_rejected(scratch):
    unseeded = ARRAY.map_blocks(
        lambda block: np.random.default_rng().permutation(block), meta=X[:0]
    )
    with pytest.raises(ValueError, match="changed between two reads"):
        fit_tiled(unseeded)
    assert not list(scratch.iterdir())


def test_labels_of_frame_that_changed_after_fit_raise(tmp_path):
    table = pd.DataFrame(X, columns=["x", "y"])
    table.to_pickle(tmp_path / "part")
    labels = fit_tiled(dd.from_map(pd.read_pickle, [tmp_path / "part"])).labels_
    table[::-1].to_pickle(tmp_path / "part")
    with pytest.raises(ValueError, match="changed between two reads"):
        labels.compute()


@pytest.mark.parametrize("use_scratch", [False, True])
def test_labels_are_unchanged_if_every_task_runs_twice(monkeypatch, request, use_scratch):
    def call_twice(function, *arguments):
        function(*arguments)
        return function(*arguments)

    def add_repeated_task(graph, task, add_task=phases.PhaseGraph.add_task):
        add_task(graph, partial(call_twice, task.func, *task.args))

    if use_scratch:
        request.getfixturevalue("scratch")
    monkeypatch.setattr(phases.PhaseGraph, "add_task", add_repeated_task)
    assert_array_equal(fit_tiled().labels_, LABELS)
    assert_array_equal(KDDBSCAN(tile_rows=300).fit_predict(ARRAY), KDDBSCAN().fit_predict(X))


def test_phase_with_many_references_is_sent_without_large_graph_warning(client, monkeypatch):
    monkeypatch.setattr(phases, "_MAX_GRAPH_BYTES", 10_000)
    settings = {"distributed.admin.large-graph-warning-threshold": 100_000}
    with dask.config.set(settings), warnings.catch_warnings(action="error", category=UserWarning):
        model = DBSCAN(0.2, tile_rows=25).fit(ARRAY)
    assert_array_equal(model.labels_, LABELS)


def test_worker_with_another_version_is_rejected(client, monkeypatch):
    monkeypatch.setattr(dask_dbscan, "__version__", "0.0.1")
    with pytest.raises(ImportError, match="Install the same version"):
        fit_tiled()


@pytest.mark.parametrize("is_shared", [True, False])
def test_labels_are_unchanged_if_a_worker_dies_in_every_phase(is_shared, monkeypatch):
    """A worker process is killed while each phase's tasks run, and its successor joins late."""
    monkeypatch.setattr(ScratchStore, "is_shared", lambda store: is_shared)
    gather_futures, killed_pids = phases.gather_futures, []

    def kill_and_gather(client, *arguments):
        nanny = cluster.workers[len(killed_pids) % 2]
        wait_until(
            lambda: (
                nanny.pid not in (None, *killed_pids) and nanny.worker_address in client.nthreads()
            )
        )
        killed_pids.append(nanny.pid)
        os.kill(nanny.pid, signal.SIGKILL)
        return gather_futures(client, *arguments)

    monkeypatch.setattr(phases, "gather_futures", kill_and_gather)
    settings = {
        "distributed.scheduler.allowed-failures": 20,
        "distributed.comm.timeouts.connect": 2,
        "distributed.deploy.lost-worker-timeout": "1h",  # or the cluster closes the nanny
    }
    with (
        dask.config.set(settings),
        LocalCluster(n_workers=2, silence_logs=60, **LOOPBACK) as cluster,
        Client(cluster),
    ):
        assert_array_equal(fit_tiled().labels_, LABELS)
    assert len(set(killed_pids)) >= 8


@contextmanager
def start_isolated_worker(client, hidden_directory):
    """A worker in its own mount namespace, where `hidden_directory` is private and empty."""
    worker = [sys.executable, "-m", "dask", "worker", client.scheduler.address, "--nthreads=1"]
    worker += [
        "--host=127.0.0.1",
        "--dashboard-address=127.0.0.1:0",
        "--no-dashboard",
        "--no-nanny",
    ]
    script = 'mount -t tmpfs none "$0" && exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, hidden_directory]
    worker_count = len(client.nthreads())
    with subprocess.Popen(command + worker, stderr=subprocess.DEVNULL) as process:
        try:
            client.wait_for_workers(worker_count + 1, timeout=120)
            yield
        finally:
            process.terminate()


requires_namespaces = pytest.mark.skipif(
    not shutil.which("unshare")
    or subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode != 0,
    reason="needs mount namespaces",
)


@requires_namespaces
def test_workers_without_shared_file_system_use_worker_store(tmp_path, monkeypatch):
    monkeypatch.setattr(WorkerStore, "fan_out", 3)
    store_classes = set()
    observe_phases(monkeypatch, lambda store, *_: store_classes.add(type(store)))
    with (
        dask.config.set({"temporary-directory": str(tmp_path)}),
        LocalCluster(n_workers=0, **LOOPBACK) as cluster,
        Client(cluster) as client,
        start_isolated_worker(client, tmp_path),
        start_isolated_worker(client, tmp_path),
    ):
        model = fit_tiled()
        assert_array_equal(model.labels_, LABELS)
        assert_array_equal(model.predict(ARRAY), LABELS)
        assert_array_equal(KDDBSCAN(tile_rows=400).fit_predict(ARRAY), KDDBSCAN().fit_predict(X))
    assert WorkerStore in store_classes
    assert ScratchStore not in store_classes


@requires_namespaces
def test_job_restarts_if_late_worker_cannot_access_scratch(scratch, monkeypatch):
    store_classes = []
    with (
        LocalCluster(n_workers=1, silence_logs=60, **LOOPBACK) as cluster,
        Client(cluster) as client,
        ExitStack() as late_workers,
    ):

        def add_worker(store, phase, tasks):
            if phase == "extract-halos":
                store_classes.append(type(store))
                if len(store_classes) == 1:
                    late_workers.enter_context(start_isolated_worker(client, scratch))

        observe_phases(monkeypatch, add_worker)
        assert_array_equal(fit_tiled().labels_, LABELS)
    assert store_classes == [ScratchStore, WorkerStore]
    assert not list(scratch.iterdir())


def test_tile_size_decreases_with_worker_memory():
    def get_tile_rows(memory, axis_count):
        footprint = resources.Footprint.estimate(axis_count)
        return resources.get_max_tile_rows(footprint, Capacity(2, memory, memory), None)

    assert get_tile_rows(600 << 20, 2) < get_tile_rows(1500 << 20, 2)
    assert get_tile_rows(1500 << 20, 2) <= resources.DEFAULT_MAX_TILE_ROWS
    assert get_tile_rows(1500 << 20, 1000) * 8000 < 100 << 20
