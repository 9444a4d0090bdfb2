import json
import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from click.testing import CliRunner
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import dask_dbscan
from dask_dbscan._cli import job
from dask_dbscan._cli.main import main
from dask_dbscan._io import points, table

X, TRUE_LABELS = make_blobs(900, centers=[[0, 0], [6, 0], [3, 6]], cluster_std=0.6, random_state=0)
COMMAND = "cluster in.csv -o out.csv --eps 0.3 --min-samples 6"
FEDERATED = "cluster in.csv -o out.csv --method federated --n-clusters 3 --bounds -3:9"


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame({"id": range(len(X)), "país": "NA", "x": X[:, 0], "y": X[:, 1]})
    frame.to_csv("in.csv", index=False)
    frame.to_parquet("in.parquet", row_group_size=100)
    return tmp_path


def invoke(command, exit_code=0):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def run_with_json(command):
    return json.loads(invoke(command + " --json").stdout)


def read_labels(path="out.csv"):
    return pd.read_csv(path).cluster.to_numpy()


def get_expected_labels(rows=X, weights=None, **parameters):
    oracle = sklearn.cluster.DBSCAN(**{"eps": 0.3, "min_samples": 6, **parameters})
    return oracle.fit_predict(rows, sample_weight=weights)


def test_cluster_writes_labels_and_prints_summary(directory):
    result = invoke(COMMAND)
    labels = get_expected_labels()
    np.testing.assert_array_equal(read_labels(), labels)
    assert f"{labels.max() + 1} clusters and {(labels == -1).sum()} noise rows" in result.stdout
    assert "Using the columns x, y." in result.stderr
    assert "Left out as text, ids or labels: id, país." in result.stderr
    written = (directory / "out.csv").read_text("utf-8").splitlines()
    source = (directory / "in.csv").read_text("utf-8").splitlines()
    assert [line.rpartition(",")[0] for line in written] == source
    assert sorted(os.listdir()) == ["in.csv", "in.parquet", "out.csv"]


def test_quiet_json_prints_only_json():
    result = invoke(COMMAND + " --json --quiet")
    fields = json.loads(result.stdout)
    assert fields["parameters"] == {"eps": 0.3, "min_samples": 6, "metric": "euclidean"}
    assert (fields["n_rows"], fields["n_noise"]) == (len(X), (get_expected_labels() == -1).sum())
    assert not result.stderr


def test_threads_option_limits_reading(monkeypatch):
    thread_counts, read_table = [], job.read_table

    def record_thread_count(files, options, scratch_directory, execution, **keywords):
        thread_counts.append(execution.threads.count)
        return read_table(files, options, scratch_directory, execution, **keywords)

    monkeypatch.setattr(job, "read_table", record_thread_count)
    invoke(COMMAND + " --threads 3")
    assert thread_counts == [3]


def test_great_circle_matches_haversine():
    degrees = X / 100 + [60, 10]
    pd.DataFrame({"Lon": degrees[:, 1], "Lat": degrees[:, 0]}).to_csv("gps.csv", index=False)
    invoke("cluster gps.csv -o out.csv --metric great_circle --eps 200 --min-samples 6")
    labels = get_expected_labels(np.radians(degrees), eps=200 / 6_371_008.8, metric="haversine")
    np.testing.assert_array_equal(read_labels(), labels)


@pytest.mark.parametrize("fits", [True, False])
def test_weights_and_missing_rows_in_memory_and_lazily(monkeypatch, fits):
    monkeypatch.setattr(points, "fits_in_memory", lambda n_bytes: fits)
    monkeypatch.setattr(table, "FRAGMENT_BYTES", 4000)
    frame = pd.read_parquet("in.parquet").assign(w=np.arange(len(X)) % 3)
    frame.loc[::7, "y"] = np.nan
    frame.to_parquet("missing.parquet", row_group_size=100)
    fields = run_with_json(
        COMMAND.replace("in.csv", "missing.parquet") + " --weights W --drop-missing"
    )
    complete = frame.y.notna().to_numpy()
    assert fields["n_missing"] == (~complete).sum()
    assert np.isnan(read_labels()[~complete]).all()
    np.testing.assert_array_equal(
        read_labels()[complete], get_expected_labels(X[complete], frame.w[complete])
    )


def test_scheduler_option_uses_running_cluster(cluster, directory):
    address = f" --scheduler {cluster.scheduler_address}"
    invoke(COMMAND + address + " --tile-rows 200")
    np.testing.assert_array_equal(read_labels(), get_expected_labels())
    (directory / "bad.csv").write_text("x,y\n1,2\n3,4\n5,?!\n")
    result = invoke("cluster bad.csv -o bad.npy --eps 1 --columns x,y" + address, exit_code=3)
    assert "bad.csv, row 4, column 'y'" in result.stderr


def test_report_command_omits_scheduler_file(cluster, directory):
    (directory / "scheduler.json").write_text(json.dumps({"address": cluster.scheduler_address}))
    invoke(COMMAND + " --scheduler scheduler.json --report r.html --workers=1")
    assert re.search(
        f"dask-dbscan {COMMAND} --report r.html *<", (directory / "r.html").read_text("utf-8")
    )


def test_kddbscan_receives_its_parameters():
    invoke("cluster in.csv -o out.csv --method kddbscan --n-neighbors 8 --min-shared 2 --alpha 1.7")
    labels = dask_dbscan.KDDBSCAN(8, min_shared=2, alpha=1.7).fit_predict(X)
    np.testing.assert_array_equal(read_labels(), labels)


def test_federated_spends_given_budget():
    command = "cluster in.csv -o out.csv --method federated --n-clusters 3"
    fields = run_with_json(command + " --bounds -3:9,-3:9 --privacy-budget 5")
    assert fields["privacy_spent"] == pytest.approx(5)
    assert adjusted_rand_score(TRUE_LABELS, read_labels()) > 0.9
    assert "Privacy: none" in invoke(command + " --no-privacy --overwrite").stdout


def test_printed_search_result_reproduces_labels():
    printed = invoke("cluster in.csv -o search.csv").stdout
    options = printed.partition(" rounds: ")[2].splitlines()[0]
    invoke(f"cluster in.csv -o out.csv {options}")
    np.testing.assert_array_equal(read_labels("search.csv"), read_labels())
    assert adjusted_rand_score(TRUE_LABELS, read_labels()) > 0.8


@pytest.mark.parametrize("command", ["cluster", "search"])
def test_min_samples_is_fixed_during_eps_search(command):
    parameters = run_with_json(f"{command} in.csv -o out.csv --min-samples 23")["parameters"]
    assert parameters["min_samples"] == 23
    np.testing.assert_array_equal(read_labels(), get_expected_labels(**parameters))
    assert adjusted_rand_score(TRUE_LABELS, read_labels()) > 0.8


def test_search_uses_partial_labels(directory):
    species = np.where(np.arange(len(X)) % 5, "", np.array(["oak", "ash", "elm"])[TRUE_LABELS])
    pd.read_parquet("in.parquet").assign(species=species).to_csv("trees.csv", index=False)
    fields = run_with_json(
        "search trees.csv --labels species -o out.csv --max-rounds 8 --report r.html"
    )
    assert fields["columns"] == ["x", "y"]
    assert fields["search"]["n_rounds"] <= 8
    assert adjusted_rand_score(TRUE_LABELS, read_labels()) > 0.9
    assert "dask-dbscan search trees.csv" in (directory / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("command", "exit_code", "message"),
    [
        ("cluster in.csv --eps 1", 2, "--output"),
        ("cluster in.csv -o out.csv --eps nan", 2, "not a number above 0"),
        ("cluster in.csv -o out.csv --weights id", 2, "--weights needs --eps"),
        ("search in.csv --method kddbscan --min-samples 4", 2, "belongs to --method dbscan"),
        (COMMAND + " --alpha 2", 2, "--alpha belongs to --method kddbscan"),
        (COMMAND + " --metric nearness", 2, "is unknown"),
        (COMMAND + " --report out.csv", 2, "ends in .html"),
        ("cluster in.csv -o out.csv --method federated --n-clusters 2", 2, "needs --bounds"),
        ("cluster in.csv -o out.csv --method federated --bounds 5:1", 2, "low below"),
        (f"{FEDERATED} --mechanism rows --drop-missing", 2, "whether a value is missing"),
        (COMMAND + " --separator ab", 2, "one ASCII character"),
        (COMMAND + " --encoding rot13", 2, "is unknown"),
        (COMMAND + " --columns x,", 2, "separated by commas"),
        (COMMAND.replace("in.csv", "in.parquet") + " --format npy", 3, "--format"),
        (COMMAND + " --columns x,z", 3, "has no column 'z'"),
        (COMMAND + " --columns x,país", 3, "row 2, column 'país'"),
        (COMMAND + " --metric haversine", 3, "great_circle"),
        (COMMAND.replace("in.csv", "none*.csv"), 4, "no such file"),
        (COMMAND.replace("out.csv", "in.csv") + " --overwrite", 4, "Input is never changed"),
        (COMMAND.replace("out.csv", "in.parquet"), 4, "--overwrite"),
    ],
)
def test_invalid_command_gives_message_and_exit_code(command, exit_code, message):
    result = invoke(command + " --json", exit_code)
    assert message in result.stderr
    assert json.loads(result.stdout)["exit_code"] == exit_code
    assert sorted(os.listdir()) == ["in.csv", "in.parquet"]


def test_missing_extra_is_reported_before_reading(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    result = invoke("cluster in.csv -o out.csv", exit_code=6)
    assert '"search" extra' in result.stderr
    assert "Reading" not in result.stderr


def test_control_characters_in_names_are_escaped(directory):
    (directory / "odd.csv").write_text("\x1b]0;a\x07,b\n1.5,2.5\n")
    assert "\x07" not in invoke("cluster odd.csv -o out.csv --eps 1").output


def get_imported_modules(arguments):
    script = (
        "import sys; from dask_dbscan._cli.main import main\n"
        f"main({arguments.split()}, standalone_mode=False); print(*sys.modules)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, check=True, text=True
    )
    return set(process.stdout.splitlines()[-1].split())


def test_help_and_fit_import_only_required_libraries():
    assert not get_imported_modules("cluster --help") & {"numpy", "pyarrow", "sklearn"}
    assert not get_imported_modules(COMMAND) & {"dask", "distributed", "torch", "matplotlib"}


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("signal_name", "exit_code"),
    [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 143), ("SIGKILL", -9)],
)
def test_signal_removes_temporary_files(directory, signal_name, exit_code):
    script = (
        "import pathlib, signal, time\n"
        "from dask_dbscan._io import writing\n"
        "from dask_dbscan._cli.main import main\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
        "def block(path, *_):\n"
        "    path.write_text('half'); pathlib.Path('writing').touch(); time.sleep(60)\n"
        "writing.write_npy = block\n"
        "main()"
    )
    command = [sys.executable, "-c", script, *COMMAND.replace("out.csv", "out.npy").split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not (directory / "writing").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.Signals[signal_name])
        errors = process.communicate()[1]
    assert process.returncode == exit_code
    assert "Traceback" not in errors
    if signal_name == "SIGKILL":  # the next run removes what the killed process left
        assert list(directory.glob(".dask-dbscan-*/*.arrows"))
        invoke(COMMAND)
        os.remove("out.csv")
    assert sorted(os.listdir()) == ["in.csv", "in.parquet", "writing"]


@pytest.mark.parametrize("method", ["--eps 0.3", "--method kddbscan"])
def test_fit_does_not_import_scikit_learn_or_dask(method):
    command = f"-X importtime -m dask_dbscan cluster in.csv -o out.csv {method}"
    process = subprocess.run([sys.executable, *command.split()], capture_output=True, check=True)
    imported = set(re.findall(rb"\| +(\w+)$", process.stderr, re.MULTILINE))
    assert b"numba" in imported
    assert not imported & {b"sklearn", b"dask", b"torch"}
