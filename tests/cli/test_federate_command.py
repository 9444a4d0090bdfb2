"""A federation of three parties that exchange files, through the command."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from dask_dbscan._cli.main import main
from dask_dbscan.federated._ledger import RowHasher
from dask_dbscan.federated._serialization import serialize_document

PARTIES = ["north", "south", "hill"]
PLAN = "plan --parties north,south,hill --columns age,dose --bounds 0:10 --expected-rows 3000"
SERVER = "server --plan plan.json -o model.json"
UPLOADS = "north.json south.json hill.json"


@pytest.fixture(autouse=True)
def write_party_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DASK_DBSCAN_LEDGER", str(tmp_path / "ledger"))
    # The command has no seed for its noise, and noise occasionally forms a cluster.
    monkeypatch.setattr("secrets.token_bytes", np.random.default_rng(0).bytes)
    X, y = make_blobs(3000, centers=[[2, 2], [5, 8], [8, 3]], cluster_std=0.5, random_state=0)
    table = pd.DataFrame({"dose": X[:, 1], "truth": y, "Age": X[:, 0]}).sort_values("truth")
    for index, party in enumerate(PARTIES):  # each party holds one cluster
        table[index * 1000 : (index + 1) * 1000].to_csv(f"{party}.csv", index=False)


def run_federate(command, expected_error=None):
    result = CliRunner().invoke(main, ["federate", *command.split()], catch_exceptions=False)
    assert bool(result.exit_code) == bool(expected_error), result.output
    assert (expected_error or "") in result.output
    return result


def run_client(party, options="", expected_error=None):
    command = f"client {party}.csv --plan plan.json --party {party} -o {party}.json {options}"
    return run_federate(command, expected_error)


def run_all_clients(plan="--n-clusters 3", client=""):
    run_federate(f"{PLAN} -o plan.json {plan}")
    for party in PARTIES:
        run_client(party, client)


def edit_document(path, kind, **changes):
    """Change the content of a document, and update its checksum."""
    content = json.loads(Path(path).read_text())["content"]
    Path(path).write_text(serialize_document(kind, content | changes))


@pytest.mark.parametrize(
    "plan",
    [
        "--n-clusters 3",
        "--aggregator connect",
        "--n-clusters 3 --aggregator density_peaks --local adaptive",
        "--n-clusters 3 --local dbscan --eps 0.6",
        "--n-clusters 3 --mechanism rows --privacy-budget 100",
        "--n-clusters 3 --no-privacy --local kddbscan",
    ],
)
def test_parties_find_clusters_of_their_combined_rows(plan):
    run_all_clients(plan, "--max-loss inf")
    assert json.loads(run_federate(f"{SERVER} {UPLOADS} --json").stdout)["n_clusters"] == 3
    for party in PARTIES:
        run_federate(f"assign {party}.csv --plan plan.json --model model.json -o {party}-out.csv")
    labeled = pd.concat(pd.read_csv(f"{party}-out.csv") for party in PARTIES)
    assert list(labeled) == ["dose", "truth", "Age", "cluster"]
    assert adjusted_rand_score(labeled.truth, labeled.cluster) > 0.95


def test_upload_contains_only_noisy_counts():
    run_federate(f"{PLAN} -o plan.json --n-clusters 3")
    output = run_client("north").output
    content = json.loads(Path("north.json").read_text())["content"]
    assert set(content) == {"plan", "party", "counts"} and min(content["counts"]) < 0
    assert "1000" not in output and "1,000" not in output


def test_party_without_rows_uploads_noise_and_is_warned():
    run_federate(f"{PLAN} -o plan.json --n-clusters 3")
    Path("hill.csv").write_text("age,dose\n")
    assert "--allow-empty" in run_client("hill").stderr
    assert "Warning" not in run_client("hill", "--allow-empty --overwrite").stderr
    counts = json.loads(Path("hill.json").read_text())["content"]["counts"]
    assert 1 < np.std(counts) < 1.8


def test_lazy_input_is_streamed(monkeypatch):
    monkeypatch.setattr("dask_dbscan._io.points.fits_in_memory", lambda n_bytes: False)
    run_all_clients()
    run_federate(f"{SERVER} {UPLOADS}")
    run_federate("assign hill.csv --plan plan.json --model model.json -o out.csv")
    assert pd.read_csv("out.csv").cluster.tolist() == [2] * 1000


def test_repeated_client_run_returns_recorded_upload():
    run_all_clients()
    first = Path("north.json").read_text()
    Path("north.json").unlink()
    assert "Nothing more was spent" in run_client("north").output
    assert Path("north.json").read_text() == first


def test_second_upload_of_changed_rows_is_rejected():
    run_all_clients()
    first = Path("north.json").read_text()
    pd.read_csv("north.csv")[1:].to_csv("north.csv", index=False)
    run_client("north", "--overwrite", expected_error="spend the budget twice")
    assert Path("north.json").read_text() == first


def test_other_plan_or_party_name_needs_spend_again():
    run_federate(f"{PLAN} -o plan.json --n-clusters 3")
    run_client("north")
    run_federate("client north.csv --plan plan.json --party hill -o x.json", "--spend-again")
    run_federate(f"{PLAN} -o plan.json --n-clusters 3 --overwrite")
    run_client("north", "--overwrite", expected_error="already spent a privacy budget of 1")
    fields = json.loads(run_client("north", "--overwrite --spend-again --json").stdout)
    assert fields["privacy_spent"] == fields["spent_on_other_uploads"] == 1


def test_other_columns_or_party_names_do_not_bypass_ledger():
    run_all_clients()
    run_federate(f"{PLAN} -o plan.json --n-clusters 3 --overwrite --columns dose,age --parties a,b")
    command = "client north.csv --plan plan.json --party a -o a.json"
    run_federate(command, expected_error="already spent a privacy budget of 1,")
    assert not Path("a.json").exists()
    run_federate(f"{command} --spend-again")
    run_federate(f"{PLAN} -o plan.json --n-clusters 3 --overwrite")
    run_client("south", "--overwrite", expected_error="already spent a privacy budget of 2,")


def test_client_checks_true_loss_of_plan():
    run_federate(f"{PLAN} -o plan.json --n-clusters 3 --mechanism rows", "hides clusters")
    run_federate(f"{PLAN} -o plan.json --n-clusters 3 --mechanism rows --privacy-budget 20")
    settings = json.loads(Path("plan.json").read_text())["content"]["settings"]
    edit_document("plan.json", "plan", settings=settings | {"sensitivity": 0.2})
    run_client("north", expected_error="is 2000, above --max-loss")
    edit_document("plan.json", "plan", settings=settings | {"privacy_budget": None})
    run_client("north", expected_error="no privacy")
    assert not Path("north.json").exists() and not Path("ledger").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace(" 0,", " 9,", 1), "checksum"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "Upgrade"),
        (lambda text: Path("plan.json").read_text(), "where the upload file is needed"),
        (lambda text: Path("south.json").read_text(), "repeats the upload of 'south'"),
    ],
)
def test_server_rejects_damaged_or_repeated_upload(damage, message):
    run_all_clients()
    Path("hill.json").write_text(damage(Path("hill.json").read_text()))
    run_federate(f"{SERVER} {UPLOADS}", expected_error=message)
    assert not Path("model.json").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"counts": [1, 2]}, "wrong length"),
        ({"counts": None}, "damaged"),
        ({"party": "west"}, "not in the plan"),
    ],
)
def test_server_validates_content_with_valid_checksum(changes, message):
    run_all_clients()
    edit_document("hill.json", "upload", **changes)
    run_federate(f"{SERVER} {UPLOADS}", expected_error=message)


def test_files_of_other_plan_are_rejected():
    run_all_clients()
    run_federate(f"{SERVER} {UPLOADS}")
    run_federate(f"{PLAN} -o plan.json --n-clusters 3 --overwrite")
    run_federate(f"{SERVER} {UPLOADS} --overwrite", expected_error="made for another plan")
    run_federate("assign hill.csv --plan plan.json --model model.json -o out.csv", "another plan")


def test_missing_party_needs_allow_missing():
    run_all_clients("--n-clusters 2")
    run_federate(f"{SERVER} north.json hill.json", expected_error="no upload from south.")
    run_federate(f"{SERVER} north.json hill.json --allow-missing")


def test_invalid_arguments_are_named_and_spend_nothing():
    run_federate(f"{PLAN} -o plan.json --n-clusters 3 --privacy-budget 0.001", "Too few rows")
    run_federate(f"{PLAN} -o plan.json --n-clusters 3 --parties a,A", "each name once")
    run_federate(
        PLAN.removesuffix("--expected-rows 3000") + "-o p --n-clusters 3", "--expected-rows"
    )
    run_federate(f"{PLAN} -o plan.json --n-clusters 3")
    run_client("north", "--party west", "not among the plan's parties")
    run_client("north", "--columns dose", "with --columns")
    run_client("north", "--overwrite -o north.csv", "input")
    run_client("north", "--overwrite -o plan.json", "input")
    assert not Path("ledger").exists()


@pytest.mark.parametrize("kind", ["counts", "cores", "connect"])
def test_version_1_files_complete_their_federation(kind):
    """0.1.0 wrote these files and north's ledger. Never regenerate them."""
    shutil.copytree(
        Path(__file__).parents[1] / "federated" / "version_1" / kind, ".", dirs_exist_ok=True
    )
    patch = np.indices((10, 10)).reshape(2, -1).T / 8
    for party, corner in (("north", 1), ("south", 7)):
        pd.DataFrame(corner + patch, columns=["age", "dose"]).to_csv(f"{party}.csv", index=False)

    released_upload = Path("north.json").read_text()
    assert "Nothing more was spent" in run_client("north", "--overwrite").output
    assert Path("north.json").read_text() == released_upload
    run_federate("client north.csv --plan plan.json --party south -o late.json", "--spend-again")
    run_federate("client south.csv --plan plan.json --party north -o late.json", "other rows")
    run_federate("client south.csv --plan plan.json --party south -o late.json")
    run_federate("server north.json south.json --plan plan.json -o again.json")
    run_federate("server north.json late.json --plan plan.json -o mixed.json")
    for model in ("model", "again", "mixed"):
        for label, party in enumerate(["north", "south"]):
            run_federate(
                f"assign {party}.csv --plan plan.json --model {model}.json -o {model}{label}.csv"
            )
            assert set(pd.read_csv(f"{model}{label}.csv").cluster) == {label}
    run_federate(f"{PLAN} -o plan.json --n-clusters 3 --overwrite")
    run_client("north", "--overwrite", "already spent")


def test_ledger_ignores_row_order_and_file_format():
    run_federate(f"{PLAN} -o plan.json --n-clusters 3")
    run_client("north")
    shuffled = pd.read_csv("north.csv", float_precision="round_trip").sample(frac=1, random_state=0)
    shuffled[:300].to_parquet("1.parquet")
    shuffled[300:].to_parquet("2.parquet")
    command = "client 1.parquet 2.parquet --plan plan.json -o again.json --party"
    run_federate(f"{command} south", "--spend-again")
    assert "Nothing more was spent" in run_federate(f"{command} north").output


def test_unordered_digest_is_stable_and_identifies_the_multiset_of_rows():
    def compute_digest(*blocks):
        hasher = RowHasher()
        for block in blocks:
            hasher.update(np.array(block))
        return hasher.get_digests().unordered

    # SplitMix64 maps the state 0 to this published first output.
    assert compute_digest([[0.0]]) == compute_digest([[-0.0]]) == "1-e220a8397b1dcdaf"
    digest = compute_digest([[1.0, 2.0], [3.0, 4.0]])
    assert digest == compute_digest(np.float32([[3, 4]]), [[1.0, 2.0]])
    for other in ([[1.0, 4.0], [3.0, 2.0]], [[2.0, 1.0], [4.0, 3.0]], [[1.0, 2.0], [3.0, 4.0]] * 3):
        assert compute_digest(other) != digest


@pytest.mark.parametrize(
    ("first", "second"), [("", ""), ("", "--no-privacy"), ("--no-privacy", "")]
)
def test_ledger_covers_plans_without_privacy_and_empty_input(first, second):
    if first == second:
        Path("north.csv").write_text("age,dose\n")
    run_federate(f"{PLAN} -o plan.json --n-clusters 3 {first}")
    run_client("north", "--max-loss inf")
    run_federate(f"{PLAN} -o plan.json --n-clusters 3 {second} --overwrite")
    run_client("north", "--max-loss inf --overwrite", "--spend-again")
    run_client("north", "--max-loss inf --overwrite --spend-again")


def test_row_mechanism_needs_opt_in():
    run_federate(f"{PLAN} -o plan.json --mechanism rows --aggregator connect --privacy-budget 8")
    run_client("north", expected_error="--reveal-row-count")
    run_client("north", "--reveal-row-count --drop-missing", "whether a value is missing")
    assert not Path("ledger").exists()
    fields = json.loads(run_client("north", "--reveal-row-count --json").stdout)
    assert fields["privacy_spent"] == 8 and set(fields["not_private"]) < set(fields)


@pytest.mark.parametrize(
    ("content", "options"),
    [("", "--no-header"), ("age,dose\n", ""), ("age,dose\nNA,NA\n", "--drop-missing")],
)
def test_client_succeeds_without_complete_rows(content, options):
    run_federate(f"{PLAN} -o plan.json --n-clusters 3")
    Path("hill.csv").write_text(content)
    assert "no complete rows" in run_client("hill", options).stderr


def test_server_expands_globs():
    run_all_clients()
    fields = json.loads(run_federate(f"{SERVER} *th.json hill.json --json").stdout)
    assert fields["parties"] == PARTIES and fields["not_private"] == []
    run_federate(f"{SERVER} west*.json", "does not exist")
