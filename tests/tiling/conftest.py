import dask
import pytest


@pytest.fixture
def scratch(tmp_path):
    with dask.config.set({"dbscan.scratch": str(tmp_path / "scratch")}):
        yield tmp_path / "scratch"
