import json
import logging
import shlex
import subprocess
import sys

import pytest

# Reads VmHWM, which restarts at exec. ru_maxrss would include the peak of the pytest process.
MEASURED_COMMAND = """
import pathlib, runpy, sys
status_path = sys.argv.pop(1)
try:
    runpy.run_module("dask_dbscan", run_name="__main__")
finally:
    pathlib.Path(status_path).write_text(pathlib.Path("/proc/self/status").read_text())
"""


@pytest.fixture(scope="session")
def cluster():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="2GB",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    ) as local_cluster:
        yield local_cluster


@pytest.fixture
def client(cluster):
    """Make two worker processes on loopback the default scheduler for one test."""
    from distributed import Client

    with Client(cluster) as active_client:
        yield active_client


@pytest.fixture
def bucket(monkeypatch, tmp_path, caplog):
    """A bucket on a mock S3 server on loopback, which uses none of the user's credentials."""
    import fsspec
    import s3fs
    from moto.server import ThreadedMotoServer

    caplog.set_level(logging.ERROR, "werkzeug")
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    settings = {"endpoint_url": endpoint, "key": "test", "secret": "test"}
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    s3 = fsspec.filesystem("s3")
    s3.mkdir("points")
    yield s3
    s3.rm("points", recursive=True)  # the mock keeps its state across servers
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


def build_arguments(command):
    arguments = shlex.split(command) if isinstance(command, str) else map(str, command)
    return [*arguments, "--json"]


def parse_result(stdout, stderr, exit_code):
    """Merge the JSON result on the last line of `stdout` with `stderr` and `exit_code`."""
    assert stdout, f"No JSON result; exit_code={exit_code}, stderr:\n{stderr}"
    return {**json.loads(stdout.splitlines()[-1]), "exit_code": exit_code, "stderr": stderr}


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Return a function that runs ``dask-dbscan COMMAND --json`` in this process, in `tmp_path`.

    COMMAND is a string in shell syntax or a list. The result is the command's JSON object with
    the additional keys "exit_code" and "stderr".
    """
    from click.testing import CliRunner

    from dask_dbscan._cli.main import main

    monkeypatch.chdir(tmp_path)

    def run_in_process(command):
        result = CliRunner().invoke(main, build_arguments(command), catch_exceptions=False)
        return parse_result(result.stdout, result.stderr, result.exit_code)

    return run_in_process


@pytest.fixture
def run_command_in_subprocess(tmp_path, tmp_path_factory, monkeypatch):
    """Like `run_command`, but in a new process. The result also has "peak_megabytes"."""
    monkeypatch.chdir(tmp_path)
    status_path = tmp_path_factory.mktemp("process") / "status"

    def run_in_subprocess(command):
        arguments = [sys.executable, "-c", MEASURED_COMMAND, status_path, *build_arguments(command)]
        process = subprocess.run(arguments, capture_output=True, text=True, timeout=300)
        result = parse_result(process.stdout, process.stderr, process.returncode)
        peak_kilobytes = int(status_path.read_text().partition("VmHWM:")[2].split()[0])
        return {**result, "peak_megabytes": peak_kilobytes // 1024}

    return run_in_subprocess
