"""examples/near_duplicates.py removes only rows that are within eps of a kept row."""

import runpy
from pathlib import Path

import dask.array as da
import numpy as np
from scipy.spatial.distance import cdist

EXAMPLE_PATH = Path(__file__).parent.parent / "examples" / "near_duplicates.py"


def test_each_removed_row_of_a_chain_is_within_eps_of_its_kept_row(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    find_representatives = runpy.run_path(str(EXAMPLE_PATH))["find_representatives"]
    rng, eps = np.random.default_rng(0), 0.05
    walks = rng.normal(size=(10, 1, 128)) + rng.normal(0, 0.15, (10, 40, 128)).cumsum(axis=1)
    rows = rng.permutation(np.vstack([*walks, rng.normal(size=(50, 128))])).astype(np.float32)
    distances = cdist(rows, rows, "cosine")

    representatives = find_representatives(da.from_array(rows, (200, -1)), eps)

    kept = np.unique(representatives)
    assert 60 < len(kept) < 300  # more than one per chain and per unrelated row
    assert np.array_equal(representatives[kept], kept)
    assert distances[np.arange(len(rows)), representatives].max() <= eps
    assert np.count_nonzero(distances[np.ix_(kept, kept)] <= eps) == len(kept)
    assert np.array_equal(find_representatives(rows[kept], eps), np.arange(len(kept)))
