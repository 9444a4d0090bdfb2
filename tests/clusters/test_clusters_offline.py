"""Configurations that need a site or an account, checked without starting them."""

import ast
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import dask
import pytest
import yaml
from distributed import Scheduler, Worker
from distributed.utils import cli_keywords

from dask_dbscan.clusters import connect

CONFIGS = Path(__file__).parents[2] / "cluster_configs"


def find_package_directory(name):
    """Find a package without importing it: its own dependencies need not be installed."""
    spec = find_spec(name) or pytest.skip(f"needs {name}")
    return Path(spec.origin).parent


def get_constructor_arguments(path, class_name):
    classes = [node for node in ast.parse(path.read_text()).body if isinstance(node, ast.ClassDef)]
    (class_node,) = [node for node in classes if node.name == class_name]
    (init,) = [node for node in class_node.body if getattr(node, "name", "") == "__init__"]
    return {argument.arg for argument in init.args.args + init.args.kwonlyargs}


@pytest.mark.parametrize(
    ("system", "submit", "cancel", "directives"),
    [
        ("pbs", "qsub", "qdel", ["#PBS -l select=1:ncpus=8:mem=", "#PBS -l walltime=02:00:00"]),
        ("lsf", "bsub", "bkill", ["#BSUB -n 8", "#BSUB -W 02:00", 'span[hosts=1]"']),
    ],
)
def test_jobqueue_submits_expected_script_and_cancels_job(
    tmp_path, monkeypatch, system, submit, cancel, directives
):
    """Stubs of the site's commands record what is submitted and cancelled."""
    pytest.importorskip("dask_jobqueue")
    stubs = {
        submit: 'if [ -n "$1" ]; then cat "$1"; else cat; fi >job.sh; echo 42',
        cancel: 'echo "$1" >cancelled.txt',
        "lsid": "echo IBM Spectrum LSF 10.1.0.0",
    }
    for name, body in stubs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    config = yaml.safe_load((CONFIGS / f"{system}.yaml").read_text())
    config["dask-dbscan"] = {"wait": "100ms"}
    config["jobqueue"][system].update(
        {
            "interface": None,
            "scheduler-options": {"host": "127.0.0.1"},
            "shared-temp-directory": str(tmp_path),
        }
    )
    Path("cluster.yaml").write_text(yaml.safe_dump(config))

    with pytest.raises(TimeoutError, match="No worker arrived"), connect(config="cluster.yaml"):
        pass

    script = Path("job.sh").read_text()
    subprocess.run(["bash", "-n", "job.sh"], check=True)
    security_options = [
        " tls://127.0.0.1:",
        "--tls-key ",
        "--dashboard-address 127.0.0.1:0",
        '--local-directory "$scratch"',
        'NUMBA_CACHE_DIR="$scratch/kernels"',
        "OPENBLAS_NUM_THREADS=1",
    ]
    assert [text for text in directives + security_options if text not in script] == []
    assert Path("cancelled.txt").read_text() == "42\n"
    assert not list(tmp_path.glob(".dask-dbscan*")), "the key was not deleted"


def forbid_unknown_fields(schema):
    """Kubernetes drops a misspelled field silently; make the schema reject it."""
    if "properties" in schema:
        properties = {
            key: forbid_unknown_fields(value) for key, value in schema["properties"].items()
        }
        return {**schema, "properties": properties, "additionalProperties": False}
    if "items" in schema:
        return {**schema, "items": forbid_unknown_fields(schema["items"])}
    if schema.get("format") == "int-or-string" or schema.get("x-kubernetes-int-or-string"):
        return {"type": ["integer", "string"]}
    return schema


def test_kubernetes_manifest_matches_operator_schema():
    jsonschema = pytest.importorskip("jsonschema")
    helm = find_package_directory("dask_kubernetes") / "operator/deployment/helm"
    text = (helm / "dask-kubernetes-operator/crds/daskcluster.yaml").read_text()
    (version,) = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]["versions"]
    schema = forbid_unknown_fields(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    manifest = yaml.safe_load((CONFIGS / "kubernetes.yaml").read_text())

    jsonschema.Draft4Validator(schema).validate(manifest["spec"])
    assert manifest["apiVersion"] == f"kubernetes.dask.org/{version['name']}"
    assert manifest["spec"]["scheduler"]["service"]["type"] == "ClusterIP"


class StubKubeCluster:
    """The ownership logic of dask-kubernetes' KubeCluster, with a dict for the API server."""

    def __init__(self, *, custom_cluster_spec, shutdown_on_close=None, **options):
        self._custom_cluster_spec, self.options = custom_cluster_spec, options
        self.name = custom_cluster_spec["metadata"]["name"]
        self.shutdown_on_close = dask.config.get(
            "kubernetes.shutdown-on-close", override_with=shutdown_on_close
        )
        self._instances.append(self)
        if self.name in self.resources and self.failure != "race":
            raise ValueError(f"Cluster {self.name} already exists")
        if self.shutdown_on_close is None:
            self.shutdown_on_close = True
        if self.name in self.resources:
            error = OSError(f"Cluster {self.name} already exists")
            error.response = SimpleNamespace(status_code=409)
            raise error
        self.resources[self.name] = custom_cluster_spec
        if self.failure == "interrupt":
            raise KeyboardInterrupt

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.shutdown_on_close:
            self.resources.pop(self.name, None)

    @classmethod
    def run_exit_handler(cls):
        for instance in cls._instances:
            instance.__exit__()


@pytest.fixture
def stub_class(monkeypatch):
    state = {"_instances": [], "resources": {}, "failure": None}
    stub = type("KubeCluster", (StubKubeCluster,), state)
    operator = SimpleNamespace(KubeCluster=stub, CreateMode=SimpleNamespace(CREATE_ONLY="create"))
    monkeypatch.setitem(sys.modules, "dask_kubernetes.operator.kubecluster.kubecluster", operator)
    monkeypatch.setattr("dask_dbscan.clusters.Client", mock.MagicMock())
    with dask.config.set({"kubernetes.shutdown-on-close": True}):  # the library's default
        yield stub


def test_kubernetes_cluster_is_created_and_then_deleted(stub_class):
    with connect(config=CONFIGS / "kubernetes.yaml", workers=7):
        assert stub_class.resources["dask-dbscan"]["spec"]["worker"]["replicas"] == 7
    assert stub_class.resources == {}


@pytest.mark.parametrize("failure", [None, "race"])
def test_kubernetes_name_conflict_keeps_other_cluster_at_exit(stub_class, failure):
    stub_class.resources["dask-dbscan"], stub_class.failure = "first run", failure
    with pytest.raises(Exception, match="exists"), connect(config=CONFIGS / "kubernetes.yaml"):
        pass
    stub_class.run_exit_handler()
    assert stub_class.resources == {"dask-dbscan": "first run"}


def test_kubernetes_interrupted_start_deletes_own_cluster_at_exit(stub_class):
    stub_class.failure = "interrupt"
    with pytest.raises(KeyboardInterrupt), connect(config=CONFIGS / "kubernetes.yaml"):
        pass
    stub_class.run_exit_handler()
    assert stub_class.resources == {}


def test_kubernetes_stub_matches_installed_source(stub_class):
    path = find_package_directory("dask_kubernetes") / "operator/kubecluster/kubecluster.py"
    with connect(config=CONFIGS / "kubernetes.yaml"):
        (instance,) = stub_class._instances
    assert instance.options.keys() <= get_constructor_arguments(path, "KubeCluster")
    source = " ".join(path.read_text().split())
    for statement in (
        '"kubernetes.shutdown-on-close", override_with=shutdown_on_close',
        "self._custom_cluster_spec = ",
        "self._instances.add(self)",
        "_create_cluster(self): if self.shutdown_on_close is None: self.shutdown_on_close = True",
    ):
        assert statement in source


def test_aws_config_has_known_arguments_and_no_public_address():
    directory = find_package_directory("dask_cloudprovider")
    known_arguments = get_constructor_arguments(directory / "aws/ec2.py", "EC2Cluster")
    known_arguments |= get_constructor_arguments(directory / "generic/vmcluster.py", "VMCluster")
    options = yaml.safe_load((CONFIGS / "aws.yaml").read_text())["kwargs"]

    assert options.keys() <= known_arguments
    assert options["use_private_ip"] and options["security"] and options["security_groups"]
    for role, server in (("scheduler", Scheduler), ("worker", Worker)):
        assert options[f"{role}_options"]["dashboard_address"].startswith("127.0.0.1:")
        cli_keywords(options[f"{role}_options"], cls=server)  # Raises on an unknown option.


def test_jobqueue_import_keeps_sigint_handler():
    pytest.importorskip("dask_jobqueue")
    program = """if True:
        import signal
        from dask_dbscan import clusters
        signal.signal(signal.SIGINT, signal.default_int_handler)
        clusters.validate_jobqueue({"slurm": {}})
        print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "True"
