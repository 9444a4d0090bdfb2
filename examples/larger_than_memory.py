"""Parquet to Parquet on workers with a memory limit. This process never holds the rows.

Increase N_FILES to make the data larger than memory: nothing else changes.
"""

import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

from dask_dbscan import DBSCAN, write_report
from dask_dbscan.clusters import connect

N_FILES, FILE_ROWS = 4, 100_000


def make_partition(index):
    """Return one square region with ten clusters and 5% uniform noise."""
    rng = np.random.default_rng(index)
    centers = rng.uniform(10, 90, (10, 2))
    points = rng.normal(centers[rng.integers(10, size=FILE_ROWS)], 1.5)
    points[::20] = rng.uniform(0, 100, points[::20].shape)
    return pd.DataFrame(points + 100 * np.array(divmod(index, 2)), columns=["x", "y"])


if __name__ == "__main__":  # Worker processes import this file.
    with (
        tempfile.TemporaryDirectory(dir=".") as directory,
        connect(workers=2, memory_limit="1.5GB"),  # Or config="cluster_configs/slurm.yaml".
    ):
        input_path, output_path = Path(directory, "points"), Path(directory, "clustered")
        dd.from_map(make_partition, range(N_FILES)).to_parquet(input_path, write_index=False)

        table = dd.read_parquet(input_path)
        model = DBSCAN(eps=0.5, min_samples=20).fit(table[["x", "y"]])
        table.assign(cluster=model.labels_).to_parquet(output_path, write_index=False)

        write_report("larger_than_memory.html", table[["x", "y"]], model.labels_, estimator=model)
        row_count = len(dd.read_parquet(output_path))
    print(f"{model.n_clusters_} clusters in {row_count:,} rows. See larger_than_memory.html.")
