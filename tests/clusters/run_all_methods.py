"""Run every method on a cluster, check it against a run in memory, and describe the cluster.

The live tests start this inside a network namespace, where every socket is the cluster's own.
"""

import argparse
import json
import os
from importlib.util import find_spec
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import dask_dbscan
from dask_dbscan.clusters import connect


def run_methods():
    X, true_labels = make_blobs(3000, centers=[(0, 0), (8, 0), (0, 8)], random_state=0)
    rows = da.from_array(X, chunks=(1000, 2))

    labels = dask_dbscan.DBSCAN(0.3, tile_rows=1000).fit_predict(rows).compute()
    np.testing.assert_array_equal(labels, cluster.DBSCAN(0.3).fit_predict(X))

    labels = dask_dbscan.KDDBSCAN(tile_rows=1000).fit_predict(rows).compute()
    np.testing.assert_array_equal(labels, dask_dbscan.KDDBSCAN().fit_predict(X))

    federated = dask_dbscan.FederatedDBSCAN(3, bounds=(-5, 13), expected_rows=3000, noise_seed=0)
    assert adjusted_rand_score(true_labels, federated.fit(rows).labels_.compute()) > 0.9
    methods = ["dbscan", "kddbscan", "federated"]

    if find_spec("torch"):
        search = dask_dbscan.DRLSearch(max_rounds=5, random_state=0).fit(rows)
        expected = cluster.DBSCAN(**search.best_params_).fit_predict(X)
        np.testing.assert_array_equal(search.labels_.compute(), expected)
        methods.append("search")
    return methods


def describe_worker(dask_worker):
    return {
        "tasks": dask_worker.state.executed_count,
        "spill": dask_worker.local_directory,
        "http": dask_worker.http_server.address,
        "env": {
            name: os.environ.get(name)
            for name in ("OPENBLAS_NUM_THREADS", "SLURM_JOB_ID", "PMI_RANK")
        },
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--scheduler")
    parser.add_argument("--cluster")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    with connect(options.scheduler, options.cluster, options.workers) as client:
        result = {
            "methods": run_methods(),
            "scheduler": client.scheduler.address,
            "dashboard": client.run_on_scheduler(
                lambda dask_scheduler: dask_scheduler.http_server.address
            ),
            "workers": client.run(describe_worker),
            "python_listens_on": [
                socket.laddr.ip
                for socket in psutil.net_connections()
                if socket.status == "LISTEN"
                and "python" in os.path.basename(psutil.Process(socket.pid).exe())
            ],
        }
    Path("result.json").write_text(json.dumps(result))
