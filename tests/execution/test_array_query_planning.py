"""Dask reads `array.query-planning` on import, so this needs its own process."""

import subprocess
import sys

PROGRAM = """
import dask
dask.config.set({"array.query-planning": True})
import dask.array as da
import numpy as np
from dask_dbscan import DBSCAN

X = da.from_array(2**60 + np.array([[0, 0], [1, 0], [5, 0]]), 2)
print(DBSCAN(1, min_samples=2).fit_predict(X).compute())
"""


def test_large_integers_are_clustered_with_query_planning():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True) == "[ 0  0 -1]\n"
