"""The command from file to file, without optional dependencies. CI also runs this on a wheel."""

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_array_equal

EARTH_RADIUS = 6_371_008.8


@pytest.mark.parametrize("execution_options", ["", "--workers 2 --tile-rows 1000"])
def test_csv_to_parquet_matches_scikit_learn(execution_options, run_command_in_subprocess):
    rng = np.random.default_rng(0)
    centers = rng.uniform((-60, -170), (60, 170), (20, 2))
    coordinates = rng.normal(centers[rng.integers(20, size=3000)], 0.2).round(5)
    pd.DataFrame(coordinates, columns=["lat", "lon"]).to_csv("in.csv.gz", index=False)
    reference = sklearn.cluster.DBSCAN(10_000 / EARTH_RADIUS, min_samples=10, metric="haversine")
    expected = reference.fit_predict(np.radians(coordinates))

    result = run_command_in_subprocess(
        "cluster in.csv.gz -o out.parquet --metric great_circle --eps 10000 --min-samples 10 "
        + execution_options
    )

    assert result["exit_code"] == 0, result
    assert result["n_clusters"] == expected.max() + 1 >= 20
    assert_array_equal(pd.read_parquet("out.parquet")["cluster"], expected)
