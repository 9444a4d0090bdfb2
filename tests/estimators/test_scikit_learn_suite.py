"""Runs the DBSCAN tests of the installed scikit-learn against this package's DBSCAN."""

import pytest
from sklearn.cluster.tests import test_dbscan as upstream_tests

import dask_dbscan

globals().update(
    {name: test for name, test in vars(upstream_tests).items() if name.startswith("test_")}
)


@pytest.fixture(autouse=True)
def substitute_dbscan(monkeypatch):
    monkeypatch.setattr(upstream_tests, "DBSCAN", dask_dbscan.DBSCAN)
    monkeypatch.setattr(upstream_tests, "dbscan", dask_dbscan.dbscan)


@pytest.fixture(params=[0, 42])
def global_random_seed(request):
    """Replace the fixture of this name in scikit-learn's conftest.py."""
    return request.param
