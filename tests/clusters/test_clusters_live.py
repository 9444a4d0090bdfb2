"""The shipped configurations, started each in a network namespace that has only loopback."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

TEST_DIRECTORY = Path(__file__).parent
CONFIGS = TEST_DIRECTORY.parents[1] / "cluster_configs"
RUN_ALL_METHODS = shlex.join([sys.executable, str(TEST_DIRECTORY / "run_all_methods.py")])
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
# Ending the process namespace also ends whatever a failing test leaves running.
ISOLATE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
if not IS_ROOT:
    ISOLATE.append("--map-root-user")
MAKE_KEY = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 "
    "-subj /CN=dask-dbscan -keyout {0}.key -out {0}.crt"
)


def require_programs(*programs, modules=()):
    missing = [name for name in ("unshare", "ip", *programs) if not shutil.which(name, path=PATH)]
    missing += [name for name in modules if not find_spec(name)]
    if missing:
        pytest.skip(f"needs {', '.join(missing)}")
    if subprocess.run([*ISOLATE, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a network namespace")


def run_isolated(script, directory):
    (directory / "tmp").mkdir()
    env = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    env.update(PATH=PATH, TMPDIR=str(directory / "tmp"))
    # An empty value keeps the kernels that the other tests compiled.
    env.setdefault("NUMBA_CACHE_DIR", "")
    command = [*ISOLATE, "bash", "-ec", f"ip link set lo up\n{script}"]
    process = subprocess.run(
        command, cwd=directory, env=env, capture_output=True, text=True, timeout=900
    )
    assert process.returncode == 0, process.stdout + process.stderr


def assert_cluster_result(directory, scheduler="tls://127.0.0.1", check_all_sockets=True):
    result = json.loads((directory / "result.json").read_text())
    assert result["methods"][:3] == ["dbscan", "kddbscan", "federated"]
    assert result["scheduler"].startswith(scheduler)
    assert result["dashboard"] == "127.0.0.1"
    if check_all_sockets:
        assert set(result["python_listens_on"]) == {"127.0.0.1"}
    assert len(result["workers"]) == 2
    for address, worker in result["workers"].items():
        assert address.startswith("tls://")
        assert worker["http"] == "127.0.0.1"
        assert worker["tasks"] > 0
        assert worker["env"]["OPENBLAS_NUM_THREADS"] == "1"
    return result["workers"].values()


def write_slurm_config(directory, **changes):
    require_programs("slurmctld", "slurmd", "munged", modules=["dask_jobqueue"])
    if not IS_ROOT:
        pytest.skip("slurmd needs root")
    config = yaml.safe_load((CONFIGS / "slurm.yaml").read_text())
    job = config["jobqueue"]["slurm"]
    job.update({"interface": "lo", "cores": 1, "shared-temp-directory": str(directory)}, **changes)
    job["job-script-prologue"] = [
        entry for entry in job["job-script-prologue"] if "NUMBA" not in entry
    ]
    config["dask-dbscan"] = {"workers": 2, "wait": "3 minutes"}
    (directory / "slurm.yaml").write_text(yaml.safe_dump(config))
    return f"bash {shlex.quote(str(TEST_DIRECTORY / 'with_slurm.sh'))}"


def test_slurm_runs_all_methods_and_cleans_up(tmp_path):
    run_isolated(f"{write_slurm_config(tmp_path)} {RUN_ALL_METHODS} --cluster slurm.yaml", tmp_path)

    workers = assert_cluster_result(tmp_path)
    assert len({worker["env"]["SLURM_JOB_ID"] for worker in workers}) == 2
    assert (tmp_path / "jobs-left.txt").read_text() == ""
    assert not list(tmp_path.glob(".dask-dbscan*")), "the key was not deleted"
    for worker in workers:
        scratch = Path(worker["spill"]).parents[1]
        assert scratch.parent == tmp_path / "tmp"
        assert not scratch.exists()


def test_slurm_rejected_job_raises_immediately(tmp_path):
    slurm = write_slurm_config(tmp_path, queue="no-such-partition")
    (tmp_path / "points.csv").write_text("x,y\n0.5,0.5\n")
    command = "dask-dbscan cluster points.csv --output out.csv --eps 1 --cluster slurm.yaml"
    run_isolated(f"! {slurm} {command} 2>error.txt", tmp_path)

    error = (tmp_path / "error.txt").read_text()
    assert "'sbatch' refused the job" in error
    assert "invalid partition" in error
    assert "Traceback" not in error


def test_mpiexec_runs_all_methods_and_cleans_up(tmp_path):
    require_programs("mpiexec", "openssl", modules=["dask_mpi", "mpi4py"])
    script = shlex.quote(str(CONFIGS / "mpi.sh"))
    run_isolated(f"INTERFACE=lo {script} {RUN_ALL_METHODS}\n! pgrep -f 'bin/dask-mp[i]'", tmp_path)

    workers = assert_cluster_result(tmp_path, check_all_sockets=False)  # MPI has its own
    assert {worker["env"]["PMI_RANK"] for worker in workers} == {"1", "2"}
    assert not list(tmp_path.glob(".dask-dbscan*")), "the key was not deleted"


def test_tls_scheduler_runs_all_methods_and_rejects_other_key(tmp_path):
    require_programs("openssl")
    join = "from dask_dbscan.clusters import connect; connect('tls://127.0.0.1:8786').__enter__()"
    for name in ("trusted", "other"):
        pair = {"cert": f"{name}.crt", "key": f"{name}.key"}
        tls = {"ca-file": "trusted.crt", "scheduler": pair, "worker": pair, "client": pair}
        comm = {"require-encryption": True, "tls": tls}
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump({"distributed": {"comm": comm}}))
    script = f"""
        {MAKE_KEY.format("trusted")}
        {MAKE_KEY.format("other")}
        export DASK_CONFIG=trusted.yaml
        dask scheduler --host tls://127.0.0.1:8786 --dashboard-address 127.0.0.1:0 &
        dask worker tls://127.0.0.1:8786 --nworkers 2 --nthreads 1 --interface lo \\
            --dashboard-address 127.0.0.1:0 &
        {RUN_ALL_METHODS} --scheduler tls://127.0.0.1:8786 --workers 2
        python -c "{join}"
        ! DASK_CONFIG=other.yaml DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT=2s \\
            python -c "{join}" 2>error.txt
    """
    run_isolated(script, tmp_path)

    assert_cluster_result(tmp_path)
    assert "ConnectionError: Could not join" in (tmp_path / "error.txt").read_text()


def test_kubernetes_container_commands_run_all_methods(tmp_path):
    """No Kubernetes runs here: the pods' commands do, with this machine's paths and network."""
    require_programs("openssl")
    text = (CONFIGS / "kubernetes.yaml").read_text()
    for original, replacement in {
        "/tls/": "./",
        "/scratch": "./scratch",
        "eth0": "lo",
        "dask-dbscan-scheduler": "127.0.0.1",
    }.items():
        text = text.replace(original, replacement)
    spec = yaml.safe_load(text)["spec"]

    def build_command(role, name):
        (container,) = spec[role]["spec"]["containers"]
        env = [f"{entry['name']}={entry['value']}" for entry in container["env"]]
        args = [arg.replace("$(DASK_WORKER_NAME)", name) for arg in container["args"]]
        args = [arg.replace("./scratch", f"./scratch-{name}") for arg in args]
        # Pods share no disk, so each gets its own temporary directory under the same name.
        prefix = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs pod "$TMPDIR"; exec env "$@"']
        return shlex.join(
            [*prefix, "pod", *(entry for entry in env if "NUMBA" not in entry), *args]
        )

    # Like Kubernetes, restart a worker that exits because the scheduler is not ready yet.
    script = f"""
        {MAKE_KEY.format("tls")}
        {build_command("scheduler", "")} &
        while sleep 1; do {build_command("worker", "first")} || true; done &
        while sleep 1; do {build_command("worker", "second")} || true; done &
        {RUN_ALL_METHODS} --scheduler tcp://127.0.0.1:8786 --workers 2
    """
    run_isolated(script, tmp_path)

    assert_cluster_result(tmp_path, scheduler="tcp://127.0.0.1")
