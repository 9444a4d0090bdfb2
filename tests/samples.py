"""Seeded generators of inputs that expose errors in DBSCAN implementations."""

import dask.array as da
import numpy as np


def make_blobs(rng, n_rows, n_features):
    """Return five Gaussian clusters with 15% uniform noise."""
    centers = rng.uniform(0, 10, (5, n_features))
    X = centers[rng.integers(5, size=n_rows)] + rng.normal(0, 0.5, (n_rows, n_features))
    is_noise = rng.random(n_rows) < 0.15
    X[is_noise] = rng.uniform(0, 10, (is_noise.sum(), n_features))
    return X


# Each generator takes (rng, n_rows, n_features).
GENERATORS = {
    "blobs": make_blobs,
    "ties": lambda rng, n, d: rng.integers(0, max(2, round(n ** (1 / d)) + 2), (n, d)) * 1.0,
    "decimal ties": lambda rng, n, d: rng.integers(0, max(2, round(n ** (1 / d))), (n, d)) * 0.1,
    "large offset": lambda rng, n, d: make_blobs(rng, n, d) + 1.7e9,
    "float32 offset": lambda rng, n, d: (make_blobs(rng, n, d) * 8 + 6e6).astype(np.float32),
    "large extent": lambda rng, n, d: (
        make_blobs(rng, n, d) * 1e-3 + rng.integers(0, 3, (n, 1)) * 1e11
    ),
    "heavy tails": lambda rng, n, d: rng.standard_cauchy((n, d)) ** 3,
    "duplicates": lambda rng, n, d: make_blobs(rng, n, d) * (rng.random((n, 1)) < 0.5),
    "small magnitude": lambda rng, n, d: make_blobs(rng, n, d) * 1e-140,
    "sorted": lambda rng, n, d: np.sort(make_blobs(rng, n, d), axis=0),
}


def choose_tied_eps(X, rng):
    """Return an eps that equals the distance between two rows of `X` and leaves some noise."""
    rows = X[rng.integers(len(X), size=15)].astype(np.float64)
    distances = np.sort(np.sqrt(((rows[:, None] - X) ** 2).sum(axis=2)), axis=1)
    candidates = np.sort(distances[:, : min(len(X), 9)], axis=None)
    candidates = candidates[candidates > 0]
    return float(candidates[len(candidates) * 2 // 3]) if len(candidates) else 1.0


def chunk_unevenly(X, rng, n_chunks=5):
    """Return `X` as a Dask array with row chunks of random lengths, plus one empty chunk."""
    boundaries = np.sort(rng.integers(0, len(X) + 1, n_chunks - 1))
    lengths = np.diff([0, boundaries[0], *boundaries, len(X)])
    return da.from_array(X, chunks=(tuple(lengths.tolist()), -1))
