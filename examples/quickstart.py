"""Cluster a million generated points on Dask, and draw them in clusters.png."""

import dask
import dask.array as da
import numpy as np

from dask_dbscan import DBSCAN, plot_clusters

N_CHUNKS, CHUNK_ROWS = 8, 125_000


def make_chunk(seed):
    """Return points on two spiral arms, two rings and three blobs, with uniform noise."""
    rng = np.random.default_rng(seed)
    shape_indices = rng.choice(8, CHUNK_ROWS, p=[0.25, 0.25, 0.16, 0.09, 0.04, 0.08, 0.08, 0.05])
    positions = rng.random(CHUNK_ROWS)
    arm = (0.45 + 3.6 * np.sqrt(positions)) * np.exp(8.5j * np.sqrt(positions))
    ring = np.exp(2j * np.pi * positions)
    noise = rng.uniform(-5, 11.5, CHUNK_ROWS) + 1j * rng.uniform(-4.7, 4.7, CHUNK_ROWS)
    center = 8 + 1.5j
    shapes = [arm, -arm, center + 2.5 * ring, center + 1.4 * ring, center, 6 - 3j, 9.5 - 3j]
    scales = np.array([0.11, 0.11, 0.1, 0.1, 0.2, 0.36, 0.36, 0])[shape_indices]
    points = np.choose(shape_indices, [*shapes, noise])
    return np.column_stack([points.real, points.imag]) + rng.normal(0, scales, (2, CHUNK_ROWS)).T


chunks = [dask.delayed(make_chunk)(seed) for seed in range(N_CHUNKS)]
X = da.concatenate([da.from_delayed(chunk, (CHUNK_ROWS, 2), float) for chunk in chunks])

model = DBSCAN(eps=0.06, min_samples=30).fit(X)

plot_clusters(X, model.labels_, columns=["x", "y"]).savefig("clusters.png")
print(f"Found {model.n_clusters_} clusters in {len(X):,} rows. See clusters.png.")
