"""Pickles that releases 0.1.0 and 0.2.0 wrote load with their attributes and predictions."""

import io
import pickle
import subprocess
import sys
import tarfile
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

import dask_dbscan

with tarfile.open(Path(__file__).with_name("released_pickles.tar.xz")) as archive:
    FILES = {
        member.name.removeprefix("./"): archive.extractfile(member).read()
        for member in archive
        if member.isfile()
    }
CASES = sorted(name.removesuffix(".pickle") for name in FILES if name.endswith(".pickle"))


def load_case(case):
    return pickle.loads(FILES[f"{case}.pickle"]), pickle.loads(FILES[f"{case}.expected"])


def assert_attributes_equal(estimator, expected_attributes):
    for name, expected in expected_attributes.items():
        actual = getattr(estimator, name)
        if name == "best_estimator_":
            assert_attributes_equal(actual, expected)
        elif name == "history_":
            assert_equal(actual.to_dict("list"), expected)
        elif scipy.sparse.issparse(expected):
            assert_array_equal(actual.toarray(), expected.toarray(), strict=True)
        elif isinstance(expected, np.ndarray):
            assert_array_equal(np.asarray(dask.compute(actual)[0]), expected, name, strict=True)
        else:
            assert actual == expected, name


def assert_matches_release(estimator, expected):
    assert type(estimator) is getattr(dask_dbscan, expected["class_name"])
    parameters = estimator.get_params()
    for name, expected_value in expected["parameters"].items():
        value = parameters[name]
        assert_equal(type(value).__name__ if hasattr(value, "fit") else value, expected_value)
    assert_attributes_equal(estimator, expected["attributes"])
    if (queries := expected["queries"]) is not None:
        if "query_columns" in expected:
            queries = pd.DataFrame(queries, columns=expected["query_columns"])
        assert_array_equal(estimator.predict(queries), expected["predictions"])


class PublicUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        if module.partition(".")[0] == "dask_dbscan":
            assert module == "dask_dbscan", f"{module}.{name} is not a public path"
        return super().find_class(module, name)


@pytest.mark.parametrize("case", CASES)
def test_released_pickle_keeps_parameters_attributes_and_predictions(case):
    assert_matches_release(*load_case(case))


@pytest.mark.parametrize("case", CASES)
def test_released_pickle_is_rewritten_with_public_paths_only(case):
    estimator, expected = load_case(case)
    reloaded = PublicUnpickler(io.BytesIO(pickle.dumps(estimator))).load()
    if np.isfinite(expected["attributes"].get("privacy_spent_", np.inf)):
        assert not hasattr(reloaded, "labels_")
        expected["attributes"].pop("labels_", None)
    assert_matches_release(reloaded, expected)


@pytest.mark.parametrize("case", [case for case in CASES if "unfitted" in case])
def test_unfitted_pickle_loads_unfitted_and_can_be_cloned(case):
    estimator, _ = load_case(case)
    with pytest.raises(NotFittedError):
        check_is_fitted(estimator)
    assert repr(clone(estimator)) == repr(estimator)


@pytest.mark.parametrize("case", [case for case in CASES if f"{case}.npz" in FILES])
def test_search_pickle_saves_the_policy_of_its_release(case, tmp_path):
    load_case(case)[0].save_policy(tmp_path / "policy.npz")
    with np.load(tmp_path / "policy.npz") as actual:
        for name, expected in np.load(io.BytesIO(FILES[f"{case}.npz"])).items():
            is_rescaled = case.startswith("0.1.0") and "critic" in name  # format 2 damps critics
            if name != "format_version" and not is_rescaled:
                assert_array_equal(actual[name], expected, name)


@pytest.mark.parametrize("case", [case for case in CASES if "partial_fit" in case])
def test_search_pickle_continues_partial_fit(case):
    search, _ = load_case(case)
    classes = np.arange(150) % 3
    X = np.random.default_rng(0).normal(6 * classes[:, None], 0.3, (150, 2))
    assert search.partial_fit(X, classes).n_clusters_ == 3


@pytest.mark.parametrize(
    "file_name",
    [
        "0.1.0/dbscan_tiled.joblib",
        "0.1.0/adaptive_dask_frame.pickle",
        "0.1.0/federated_private_connect.protocol0",
        "0.2.0/search_dbscan.joblib",
    ],
)
def test_released_file_loads_in_a_process_that_has_not_imported_the_package(file_name, tmp_path):
    (tmp_path / "model").write_bytes(FILES[file_name])
    program = f"""
import {"joblib" if file_name.endswith(".joblib") else "pickle"} as loader, pickle, sys
estimator = loader.load(open(sys.argv[1], "rb"))
import dask_dbscan
assert callable(dask_dbscan.dbscan)
sys.stdout.buffer.write(pickle.dumps(estimator))
"""
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path / "model"])
    _, expected = load_case(file_name.rpartition(".")[0])
    if "private" in file_name:
        expected["attributes"].pop("labels_")
    assert_matches_release(pickle.loads(output), expected)
