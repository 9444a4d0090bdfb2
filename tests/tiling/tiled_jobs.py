"""A small job that runs on tiles, and helpers for observing it."""

import time

import dask.array as da
import numpy as np
import oracles
from samples import make_blobs

from dask_dbscan import DBSCAN
from dask_dbscan._tiling.scratch import ScratchStore
from dask_dbscan._tiling.stores import MemoryStore, WorkerStore

X = make_blobs(np.random.default_rng(0), 1500, 2)
LABELS, CORE_INDICES = oracles.run_dbscan(X, 0.2, 5)
ARRAY = da.from_array(X, chunks=(400, -1))
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


def fit_tiled(rows=ARRAY):
    return DBSCAN(0.2, tile_rows=300).fit(rows)


def observe_phases(monkeypatch, callback):
    """Call `callback(store, phase, tasks)` before each phase."""
    for store_class in (MemoryStore, ScratchStore, WorkerStore):

        def run_phase(store, phase, tasks, original=store_class.run_phase):
            callback(store, phase, tasks := list(tasks))
            return original(store, phase, tasks)

        monkeypatch.setattr(store_class, "run_phase", run_phase)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
