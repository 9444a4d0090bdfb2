"""No feature holds the chunks of a Dask input in memory while it reads the others."""

import weakref

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from dask_dbscan import (
    DBSCAN,
    KDDBSCAN,
    DRLSearch,
    FederatedDBSCAN,
    cluster_summary,
    k_distances,
    plot_clusters,
    write_report,
)

N_CHUNKS, CHUNK_ROWS = 64, 400
CENTERS = np.array([[2.0, 2], [8, 2], [5, 8]])
TILES = {"tile_rows": 2000}


LIVE_CHUNKS, LIVE_COUNTS = weakref.WeakValueDictionary(), []


def make_chunk(classes):
    """Create a chunk of X, and record how many chunks are in memory."""
    chunk = CENTERS[classes] + np.random.default_rng(classes).normal(0, 0.3, (len(classes), 2))
    LIVE_CHUNKS[id(chunk)] = chunk
    LIVE_COUNTS.append(len(LIVE_CHUNKS))
    return chunk


def make_partition(classes):
    return pd.DataFrame(make_chunk(classes.to_numpy()), classes.index, copy=False)


FEATURES = {
    "fit": lambda X, y: DBSCAN(0.1, **TILES).fit_predict(X).compute(),
    "weights": lambda X, y: DBSCAN(0.1, **TILES).fit_predict(X, sample_weight=y).compute(),
    "cores": lambda X, y: DBSCAN(0.1, **TILES).fit(X).components_.sum().compute(),
    "predict": lambda X, y: DBSCAN(0.1, **TILES).fit(X).predict(X).compute(),
    "kddbscan": lambda X, y: KDDBSCAN(**TILES).fit_predict(X).compute(),
    "k_distances": lambda X, y: k_distances(X, 4, **TILES).compute(),
    "federated": lambda X, y: FederatedDBSCAN(3, bounds=(0, 10)).fit_predict(X).compute(),
    "search": lambda X, y: DRLSearch(
        DBSCAN(**TILES), sample_rows=500, max_rounds=4, random_state=0
    ).fit(X, y),
    "summary": cluster_summary,
    "plot": plot_clusters,
    "report": lambda X, y: write_report("report.html", X, y),
}


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize("feature", FEATURES)
def test_feature_holds_few_chunks_in_memory(feature, as_frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dask_dbscan._tiling.dataset._MIN_SECTION_ROWS", 1)  # or one has all rows
    y = da.random.default_rng(0).integers(3, size=N_CHUNKS * CHUNK_ROWS, chunks=CHUNK_ROWS)
    X = y.map_blocks(make_chunk, new_axis=1, chunks=(CHUNK_ROWS, 2), dtype=float)
    if as_frame:
        y = dd.from_dask_array(y)
        X = y.map_partitions(make_partition, meta={0: float, 1: float})
    LIVE_CHUNKS.clear()
    LIVE_COUNTS.clear()
    with dask.config.set({"scheduler": "sync", "dbscan.scratch": str(tmp_path)}):
        FEATURES[feature](X, y)
    assert max(LIVE_COUNTS) <= N_CHUNKS // 4
