import signal
import subprocess
import sys
from pathlib import Path

import dask
import psutil
import pytest
from distributed import Client, LocalCluster
from distributed.comm import CommClosedError

from dask_dbscan.clusters import connect

CONFIGS = Path(__file__).parents[2] / "cluster_configs"


def get_listening_addresses(pids):
    sockets = [socket for pid in pids for socket in psutil.Process(pid).net_connections()]
    return {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"}


def get_worker_pids(client):
    import os

    return list(client.run(os.getpid).values())


def test_connect_without_options_yields_none():
    with connect() as client:
        assert client is None


def test_local_cluster_binds_loopback_and_stops_after_error():
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt), connect(workers=1, memory_limit="1GB") as client:
        pids = get_worker_pids(client)
        (worker,) = client.scheduler_info()["workers"].values()
        assert worker["memory_limit"] == 10**9
        assert get_listening_addresses([*pids, None]) == {"127.0.0.1"}
        assert all(a.startswith("tls://") for a in [client.scheduler.address, *client.nthreads()])
        raise KeyboardInterrupt
    assert not any(map(psutil.pid_exists, pids))
    assert signal.getsignal(signal.SIGTERM) is handler


def test_local_config_uses_tls_and_workers_overrides_it():
    with connect(config=CONFIGS / "local.yaml", workers=1) as client:
        assert client.scheduler.address.startswith("tls://127.0.0.1")
        assert list(client.nthreads().values()) == [1]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_sigterm_closes_cluster():
    script = """
import os, signal, time
from dask_dbscan.clusters import connect
try:
    with connect(workers=1) as client:
        cluster = client.cluster
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)
finally:
    print(cluster.status.name)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (128 + signal.SIGTERM, "closed\n"), (
        process.stderr
    )


@pytest.fixture
def idle_cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with LocalCluster(n_workers=0, processes=False, **options) as cluster:
        yield cluster


def test_existing_cluster_with_too_few_workers_warns_and_keeps_running(idle_cluster, caplog):
    address = idle_cluster.scheduler_address
    with dask.config.set({"dask-dbscan.wait": "200ms"}):
        with pytest.raises(TimeoutError, match="No worker arrived"), connect(address):
            pass
        idle_cluster.scale(1)
        idle_cluster.wait_for_workers(1)
        with connect(address, workers=2) as client:
            assert client.submit(abs, -3).result() == 3
    assert "Starting with 1 of 2 workers" in caplog.text
    assert idle_cluster.scheduler.status.name == "running"
    assert len(idle_cluster.scheduler.workers) == 1


def test_closed_scheduler_raises_connection_error(idle_cluster):
    address = idle_cluster.scheduler_address
    idle_cluster.close()
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "200ms"}),
        pytest.raises(ConnectionError, match=f"Could not join the scheduler at {address}"),
        connect(address),
    ):
        pass


def test_missing_scheduler_file_raises_timeout_error(tmp_path):
    with (
        dask.config.set({"dask-dbscan.wait": "100ms"}),
        pytest.raises(TimeoutError, match="No scheduler wrote"),
        connect(tmp_path / "scheduler.json"),
    ):
        pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheduler": "s.json", "config": "c.yaml"}, "not both"),
        ({"scheduler": "s.json", "memory_limit": "1GB"}, "where its workers start"),
        ({"scheduler": "tls://127.0.0.1:0"}, "needs certificates"),
        ({"workers": 0}, "workers"),
        ({"memory_limit": "plenty"}, "such as '4GB'"),
        ({"memory_limit": "4"}, "such as '4GB'"),
    ],
)
def test_connect_rejects_invalid_options(options, message):
    with pytest.raises(ValueError, match=message), connect(**options):
        pass


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("", ValueError, "does not describe a cluster"),
        ("workers: 3", ValueError, "does not describe a cluster"),
        ("a: [", ValueError, "not valid YAML"),
        ("kind: DaskCluster", ValueError, "spec.worker"),
        ("{module: distributed, class: LocalCluster, kwargs: 3}", ValueError, "be a mapping"),
        ("{module: distributed, class: SpecCluster, args: 3}", ValueError, "be a list"),
        ("{module: math, class: sqrt}", ValueError, "not a Dask cluster class"),
        ("{module: no_such_launcher, class: A}", ImportError, "needs no_such_launcher"),
    ],
)
def test_connect_rejects_invalid_cluster_file(tmp_path, text, error, message):
    (tmp_path / "cluster.yaml").write_text(text)
    with pytest.raises(error, match=message), connect(config=tmp_path / "cluster.yaml"):
        pass


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("jobqueue: {slurm: {}, pbs: {}}", ValueError, "exactly one of"),
        ("jobqueue: {pbs: {cores: 1, memory: 1GB}}", FileNotFoundError, "'qsub' is not on"),
        ("jobqueue: {pbs: {cores: 1, memroy: 1GB}}", ValueError, "no setting 'memroy'"),
    ],
)
def test_connect_rejects_invalid_jobqueue_file(tmp_path, monkeypatch, text, error, message):
    pytest.importorskip("dask_jobqueue")
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "cluster.yaml").write_text(text)
    with pytest.raises(error, match=message), connect(config=tmp_path / "cluster.yaml"):
        pass
    assert dask.config.get("jobqueue.pbs.cores") is None


def test_wait_for_workers_reconnects_after_closed_connection(monkeypatch):
    wait_for_workers, errors = Client.wait_for_workers, [CommClosedError(), CommClosedError()]

    def fail_twice(client, *args, **kwargs):
        if errors:
            raise errors.pop()
        wait_for_workers(client, *args, **kwargs)

    monkeypatch.setattr(Client, "wait_for_workers", fail_twice)
    with connect(workers=1) as client:
        assert client.submit(abs, -3).result() == 3
    assert not errors
