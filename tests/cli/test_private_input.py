"""With --method federated, inputs that differ by one row give the same plan and exit code."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dask_dbscan.federated._plan import Plan

COMMAND = "cluster -o out.csv --overwrite --method federated --n-clusters 1 --bounds 0:200"
ROWS = pd.DataFrame({"x": [31.5] * 2000, "y": [71.5] * 2000})


@pytest.fixture
def get_outcome(run_command, monkeypatch):
    """Return a function that runs COMMAND, and returns all that must not depend on one row."""
    plans, create_plan = [], Plan.create

    def record_plan(settings, client_count, *arguments):
        plan = create_plan(settings, client_count, *arguments)
        plans.append((client_count, plan.grid.shape, plan.clusters_locally))
        return plan

    def run_and_record(arguments, expected_rows=2000):
        plans.clear()
        result = run_command(f"{COMMAND} --expected-rows {expected_rows} {arguments}")
        excluded = {"stderr", "cluster_centers", *result.get("not_private", [])}
        return {key: result[key] for key in result.keys() - excluded} | {"plans": plans.copy()}

    monkeypatch.setattr(Plan, "create", record_plan)
    monkeypatch.setattr("secrets.token_bytes", np.random.default_rng(0).bytes)
    return run_and_record


def write_rows(path, frame):
    if path.endswith(".npy"):
        np.save(path, frame.to_numpy())
    elif path.endswith(".parquet"):
        frame.to_parquet(path, index=False, row_group_size=500)
    else:
        frame.to_csv(path, index=False)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npy"])
@pytest.mark.parametrize("names", ["ab", "ba", "b"])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_empty_file_is_a_client(get_outcome, monkeypatch, suffix, names, is_lazy):
    monkeypatch.setattr("dask_dbscan._io.points.fits_in_memory", lambda byte_count: not is_lazy)
    write_rows(f"a.{suffix}", ROWS)
    outcomes = []
    for row_count in (1, 0):
        write_rows(f"b.{suffix}", ROWS[:row_count])
        outcomes.append(get_outcome(" ".join(f"{name}.{suffix}" for name in names)))
    assert outcomes[0] == outcomes[1]
    assert outcomes[0]["plans"][0][0] == len(names)
    assert outcomes[0]["exit_code"] == (0 if "a" in names else 3)


@pytest.mark.parametrize("expected_rows", [2000, 1_000_000])
def test_plan_does_not_depend_on_memory_or_fragments(get_outcome, monkeypatch, expected_rows):
    write_rows("a.parquet", ROWS)
    in_memory = get_outcome("a.parquet", expected_rows)
    monkeypatch.setattr("dask_dbscan._io.points.fits_in_memory", lambda byte_count: False)
    monkeypatch.setattr("dask_dbscan._io.table.FRAGMENT_BYTES", 4000)
    assert get_outcome("a.parquet", expected_rows) == in_memory


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("names", [["visit", "age", "pressure"], ["visit", "x", "y"]])
def test_default_columns_do_not_depend_on_rows(get_outcome, suffix, names):
    values = np.random.default_rng(0).integers(20, 80, (2000, 2))
    frame = pd.DataFrame(np.column_stack([np.arange(2000), values]), columns=names)
    outcomes = []
    for rows in (frame, frame.drop(index=700)):
        write_rows(f"a.{suffix}", rows)
        outcomes.append(get_outcome(f"a.{suffix}"))
    assert outcomes[0] == outcomes[1]
    assert outcomes[0].get("columns") == ["x", "y"] or "Give --columns" in outcomes[0]["error"]


@pytest.mark.parametrize(
    ("header", "row", "extra_row", "options"),
    [
        ("x,y,note\n", "31,71,\n", "31.5,71,7\n", ""),
        ("x,y,note\n", "31,71,\n", "62000,142000,Total\n", ""),
        ("x,y\n", "31,71\n", "1700000000000000001,71\n", ""),
        ("x;y\n", "31,500;71,500\n", "31,5;71,5\n", ""),
        ("x\ty\n", "31.500\t71.500\n", "31.5\t71.5\n", ""),
        ("x,y\n", "31,71\n", "NA,\n", "--drop-missing"),
        ("", "31.5,71.5\n", "0,1\n", "--no-header --columns 1,2"),
    ],
)
def test_text_dialect_does_not_depend_on_rows(get_outcome, header, row, extra_row, options):
    outcomes = []
    for body in (row * 2000, extra_row + row * 2000, row * 2000 + extra_row):
        Path("a.csv").write_text(header + body)
        outcomes.append(get_outcome(f"a.csv {options}"))
    assert outcomes[0] == outcomes[1] == outcomes[2]
    assert outcomes[0]["exit_code"] == 0


def test_file_with_only_incomplete_rows_is_a_client(get_outcome):
    write_rows("a.csv", ROWS)
    outcomes = []
    for content in ("x,y\n1,\n", "x,y\n1,\n1,2\n"):
        Path("b.csv").write_text(content)
        outcomes.append(get_outcome("a.csv b.csv --drop-missing"))
    assert outcomes[0] == outcomes[1] and outcomes[0]["plans"][0][0] == 2


def test_json_lists_the_keys_that_are_not_private(run_command):
    write_rows("a.csv", ROWS)
    not_private = set(run_command(f"{COMMAND} a.csv")["not_private"])
    assert not_private == {"n_rows", "n_noise", "n_missing", "notes", "warnings"}
    assert "cluster_centers" in run_command(f"{COMMAND} a.csv --no-privacy")["not_private"]
