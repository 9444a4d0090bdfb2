"""The subcommands under the signals, renames, encodings and argument expansion of Windows."""

import io
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import click
import numpy as np
import pandas as pd
import pytest

from dask_dbscan._cli.main import main

PLAN = "--parties nörd,東 --columns 長さ,y --bounds 0:10 --n-clusters 2 --expected-rows 4000"


@pytest.fixture
def run_on_windows(tmp_path, monkeypatch):
    """Return a function that calls the entry point, and returns its exit code."""
    rename, getsignal = os.rename, signal.getsignal

    def rename_without_replacing(source, target):
        if os.path.lexists(target):
            raise FileExistsError(target)
        rename(source, target)

    def get_windows_handler(number):
        if number not in (signal.SIGINT, signal.SIGTERM):
            raise ValueError("signal number out of range")
        return getsignal(number)

    def run_entry_point(command):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as caught:
            patch.setattr(sys, "argv", ["dask-dbscan", *command.split()])
            patch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
            patch.setattr(io, "text_encoding", lambda encoding, *_: encoding or "cp1252")
            patch.setattr(click.core, "os", SimpleNamespace(**{**vars(os), "name": "nt"}))
            patch.setattr(os, "rename", rename_without_replacing)
            patch.setattr(signal, "getsignal", get_windows_handler)
            for module, name in [(signal, "SIGHUP"), (signal, "SIGKILL"), (os, "getuid")]:
                patch.delattr(module, name, raising=False)
            main()
        return caught.value.code

    monkeypatch.chdir(tmp_path)
    Path("input").mkdir()
    for center in (2, 8):
        rows = np.random.default_rng(center).normal(center, 0.1, (2000, 2))
        frame = pd.DataFrame(rows, columns=["長さ", "y"])
        frame.to_csv(f"input/{center}.csv", index=False, lineterminator="\r\n")
    return run_entry_point


def test_cluster_and_search_replace_only_their_output(run_on_windows):
    Path("out1.csv").write_text("unrelated")
    for command in ("cluster --eps 1", "search --max-rounds 2", "cluster --eps 2"):
        assert run_on_windows(f"{command} input -o out[1].csv --overwrite") == 0
    assert pd.read_csv("out[1].csv").cluster.tolist() == [0] * 2000 + [1] * 2000
    assert Path("out1.csv").read_text() == "unrelated"
    assert sorted(os.listdir()) == ["input", "out1.csv", "out[1].csv"]


def test_federation_completes_and_ledger_protects(run_on_windows):
    client = "client --plan plan.json --ledger ledger --overwrite"
    for command in (
        f"plan {PLAN} -o plan.json",
        f"{client} input/2.csv --party nörd -o upload-1.json",
        f"{client} input/2.csv --party nörd -o upload-1.json",
        f"{client} input/8.csv --party 東 -o upload-2.json",
        "server upload-*.json --plan plan.json -o model.json",
        "assign input --plan plan.json --model model.json -o out.csv",
    ):
        assert run_on_windows(f"federate {command}") == 0, command
    assert pd.read_csv("out.csv").cluster.tolist() == [0] * 2000 + [1] * 2000
    assert run_on_windows(f"federate {client} input --party 東 -o upload-2.json") == 3
    assert len(os.listdir("ledger")) == 2
