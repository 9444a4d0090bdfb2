import copy
import inspect
import pickle
import pydoc
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dask_dbscan
from dask_dbscan._persistence.state import STATE_VERSION, materialize_state

ESTIMATOR_NAMES = ["DBSCAN", "KDDBSCAN", "AdaptiveDBSCAN", "FederatedDBSCAN", "DRLSearch"]


@pytest.fixture(params=ESTIMATOR_NAMES)
def estimator_type(request):
    return getattr(dask_dbscan, request.param)


class CustomDBSCAN(dask_dbscan.DBSCAN):
    pass


def test_pickle_names_the_public_path(estimator_type):
    first_lines = f"cdask_dbscan\n{estimator_type.__name__}\n".encode()
    assert first_lines in pickle.dumps(estimator_type(), protocol=2)


def test_public_path_keeps_help_signature_and_method_source(estimator_type):
    assert "Parameters" in pydoc.render_doc(estimator_type)
    assert list(estimator_type().get_params()) == sorted(
        inspect.signature(estimator_type).parameters
    )
    assert "def fit(" in inspect.getsource(estimator_type.fit)


def test_newer_format_version_raises(estimator_type):
    state = {**estimator_type().__getstate__(), "format_version": STATE_VERSION + 1}
    with pytest.raises(ValueError, match=f"format_version={STATE_VERSION + 1}.*Upgrade"):
        estimator_type().__setstate__(state)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copy_of_a_subclass_keeps_type_and_predictions(duplicate):
    X = np.array([[0.0], [0.1], [5.0], [5.1], [9.0]])
    estimator = duplicate(CustomDBSCAN(min_samples=2).fit(X))
    assert type(estimator).__module__ == __name__
    assert_array_equal(estimator.predict(X), [0, 0, 1, 1, -1])


def test_materialize_state_computes_nested_collections():
    values = da.arange(4, chunks=2)
    state = materialize_state({"eps": 1.0, "model": {"labels": values[values > 1]}})
    assert state["eps"] == 1.0
    assert type(state["model"]["labels"]) is np.ndarray
    assert state["model"]["labels"].tolist() == [2, 3]


def test_materialize_state_raises_before_computing_more_than_available_memory(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**9))
    with pytest.raises(MemoryError, match="needs 24 GB"):
        materialize_state({"labels_": da.zeros(10**9)})
