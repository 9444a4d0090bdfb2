"""The scratch space of workers without a shared disk."""

import shutil

import pytest

from dask_dbscan._tiling.jobs import _get_worker_space


def test_worker_space_counts_the_disk_once_per_host(client):
    workers = client.scheduler_info()["workers"].values()
    disk_bytes = shutil.disk_usage(next(iter(workers))["local_directory"]).free
    memory_bytes = sum(worker["memory_limit"] for worker in workers) // 2
    assert _get_worker_space(client) == pytest.approx(disk_bytes + memory_bytes, rel=0.05)
