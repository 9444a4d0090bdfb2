"""Searches on Dask input and on workers."""

import os
import signal
import sys
import time
import tracemalloc
from contextlib import nullcontext
from copy import deepcopy
from itertools import count

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from distributed import Client
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import radius_neighbors_graph

from dask_dbscan import DBSCAN, AdaptiveDBSCAN, DRLSearch
from dask_dbscan._search import evaluators
from dask_dbscan._search.labels import LabeledData
from dask_dbscan._search.policy import Policy
from dask_dbscan._search.scores import Summary
from dask_dbscan._search.selection import Candidate, select_candidate

X, CLASSES = make_blobs(20_000, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
Y = np.where(np.arange(len(X)) % 7 == 0, CLASSES, -1)
TABLE = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "label": Y, "key": np.arange(len(X))})
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
SHUFFLES = {
    "shuffle": lambda frame: frame.shuffle("key"),
    "set_index": lambda frame: frame.set_index("b", drop=False),
    "merge": lambda frame: frame.merge(dd.from_pandas(TABLE[["key"]], 4), on="key"),
}


def run_search(rows, y=Y, estimator=None):
    return DRLSearch(estimator, max_rounds=10, sample_rows=1000, random_state=0).fit(rows, y)


@pytest.fixture(scope="module")
def serial_search():
    return run_search(X, estimator=DBSCAN(n_jobs=1))


def test_search_does_not_depend_on_threads_or_chunks(serial_search):
    chunks = (7000, 0, 1, 12_999)
    search = run_search(da.from_array(X, (chunks, 2)), da.from_array(Y, 3000), DBSCAN(n_jobs=3))
    assert_frame_equal(search.history_, serial_search.history_)
    assert search.labels_.chunks == (chunks,)
    assert_array_equal(search.labels_.compute(), serial_search.labels_)


def test_labels_of_a_dask_frame_are_an_aligned_series(serial_search):
    frame = dd.from_pandas(TABLE, npartitions=3)
    labels = run_search(frame[["a", "b"]], frame["label"]).labels_
    assert_array_equal(frame.assign(cluster=labels)["cluster"].compute(), serial_search.labels_)


@pytest.mark.parametrize("shuffle", SHUFFLES.values(), ids=SHUFFLES)
def test_shuffled_frame_stays_aligned_with_its_labels(shuffle):
    frame = shuffle(dd.from_pandas(TABLE, 4))
    search = run_search(frame[["a", "b"]], frame["label"])
    result = frame.assign(cluster=search.labels_).compute()
    assert search.best_score_ > 0.9
    assert adjusted_rand_score(CLASSES[result["key"]], result["cluster"]) > 0.95


@pytest.mark.parametrize("shuffle", SHUFFLES.values(), ids=SHUFFLES)
def test_merged_fit_of_a_shuffled_frame_is_scored_on_aligned_labels(shuffle):
    frame = shuffle(dd.from_pandas(TABLE, 4))
    rows, params = frame[["a", "b"]], {"eps": 0.4, "min_samples": 20}
    candidate = Candidate(1, params, Summary(9, 0.0, 1 / 9), 0.5)  # nine clusters in the sample
    select_candidate([candidate], DBSCAN(), rows, LabeledData(rows, frame["label"], DBSCAN()))
    assert candidate.score > 0.95


def test_sparse_distance_matrix_on_dask_matches_dbscan():
    graph = radius_neighbors_graph(X[:900], 2, mode="distance")
    chunked = da.from_array(graph, (300, -1), asarray=False, name=False)
    search = DRLSearch(DBSCAN(metric="precomputed"), max_rounds=6).fit(chunked)
    expected = DBSCAN(metric="precomputed", **search.best_params_).fit_predict(graph)
    assert_array_equal(search.labels_.compute(), expected)


@pytest.mark.parametrize(
    "estimator",
    [
        DRLSearch(max_rounds=4, random_state=0),
        DRLSearch(max_rounds=4, min_samples=5, sample_rows=400, random_state=0),
        AdaptiveDBSCAN(3, random_state=0),
    ],
    ids=["all rows", "tiles", "adaptive"],
)
def test_sparse_chunks_are_not_densified(estimator):
    matrix = scipy.sparse.hstack([X[:600], scipy.sparse.csr_array((600, 100_000))], format="csr")
    expected = estimator.fit(matrix).labels_
    tracemalloc.start()
    try:
        labels = estimator.fit(da.from_array(matrix, (300, -1), asarray=False)).labels_.compute()
        assert tracemalloc.get_traced_memory()[1] < 100e6  # one dense chunk takes 240 MB
    finally:
        tracemalloc.stop()
    assert_array_equal(labels, expected)


def test_workers_share_trials_without_torch_and_may_be_killed(serial_search, monkeypatch):
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "5s"}),  # for the killed worker
        Client(n_workers=2, threads_per_worker=1, **LOOPBACK) as client,
    ):
        gather_futures, task_counts, batch_numbers = evaluators.gather_futures, {}, count(1)

        def gather_and_kill_worker(*args):
            evaluations = gather_futures(*args)
            if next(batch_numbers) == 2:
                assert not any(client.run(lambda: "torch" in sys.modules).values())
                task_counts.update(client.run(count_trial_tasks))
                os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)
            return evaluations

        def count_trial_tasks(dask_worker):
            return sum(key.startswith("evaluate_trials") for key in dask_worker.data)

        monkeypatch.setattr(evaluators, "gather_futures", gather_and_kill_worker)
        search = run_search(X)
    assert list(task_counts.values()) == [1, 1]
    assert_frame_equal(search.history_, serial_search.history_)


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_search_leaves_no_keys_or_configuration_changes(client, is_interrupted, monkeypatch):
    def interrupt_search(*args):
        raise KeyboardInterrupt

    expected_config = deepcopy(dask.config.config)
    estimator = DBSCAN(metric=lambda a, b: np.abs(a - b).sum())  # requires cloudpickle
    if is_interrupted:
        monkeypatch.setattr(Policy, "predict_scores", interrupt_search)
    # The traceback keeps the search's frames, and so its futures, referenced.
    with pytest.raises(KeyboardInterrupt) if is_interrupted else nullcontext() as _traceback:
        run_search(X[:100], CLASSES[:100], estimator)
    deadline = time.monotonic() + 30
    while keys := client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks)):
        assert time.monotonic() < deadline, keys
        time.sleep(0.05)
    assert dask.config.config == expected_config


def test_fit_inside_a_task_does_not_deadlock():
    def count_clusters(estimator, convert):
        return estimator.fit(convert(X[:600]), CLASSES[:600]).n_clusters_

    estimators = (
        DRLSearch(max_rounds=6, sample_rows=300, random_state=0),
        AdaptiveDBSCAN(3, random_state=0),
    )
    options = {"processes": False, "protocol": "tcp://", **LOOPBACK}
    with Client(n_workers=1, threads_per_worker=1, **options) as client:
        futures = [
            client.submit(count_clusters, clone(estimator), convert, pure=False)
            for estimator in estimators
            for convert in (np.asarray, lambda rows: da.from_array(rows, (200, 2)))
        ]
        assert [future.result(timeout=120) for future in futures] == [3] * 4
