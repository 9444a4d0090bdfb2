"""Remove near-duplicate embeddings, so that each removed row is within eps of a kept row."""

import dask.array as da
import numpy as np

from dask_dbscan import DBSCAN, plot_k_distances

EPS = 0.1  # Two rows are duplicates if their cosine similarity is 0.9 or more.


def find_representatives(embeddings, eps):
    """For each row, the index of the kept row that stands for it. A kept row stands for itself."""
    labels = np.asarray(DBSCAN(eps, min_samples=2, metric="cosine").fit_predict(embeddings))
    representatives = np.arange(len(labels))

    # Noise has no duplicate, so only the clustered rows are read into memory.
    indices = np.flatnonzero(labels >= 0)
    vectors = np.asarray(embeddings[indices], np.float64)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)

    # A cluster is a chain of duplicates, whose ends can be far apart. So keep its first row,
    # remove only the rows within eps of that one, and repeat with the rest.
    order = np.argsort(labels[indices], kind="stable")
    for members in np.split(order, np.bincount(labels[indices]).cumsum()):
        while len(members):
            first, others = members[0], members[1:]
            is_duplicate = 1 - vectors[others] @ vectors[first] <= eps
            representatives[indices[others[is_duplicate]]] = indices[first]
            members = others[~is_duplicate]
    return representatives


rng = np.random.default_rng(0)

# Generated embeddings: 4,000 documents, and 1,000 lightly edited copies of the first 400.
documents = rng.normal(size=(4000, 128))
copies = documents[rng.integers(400, size=1000)] + rng.normal(0, 0.15, (1000, 128))
embeddings = da.from_array(np.vstack([documents, copies]).astype(np.float32), chunks=(2500, -1))

keep = find_representatives(embeddings, EPS) == np.arange(len(embeddings))
print(f"Keeping {keep.sum():,} of {len(keep):,} rows.")

# Any eps between the distances of duplicates and those of unrelated rows gives this result.
plot_k_distances(embeddings, 1, metric="cosine", eps=EPS).savefig("near_duplicates.png")
