"""These tests fail when a private Dask API that the adapter uses moves or changes behavior."""

import os
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from dask_dbscan._execution import dask_adapter
from dask_dbscan._execution.dask_adapter import QueryPlan
from dask_dbscan._execution.dask_adapter.query_plans import are_co_aligned

TABLE = pd.DataFrame(np.random.default_rng(0).random((240, 8)), columns=[*"xyabcdef"])
FRAME = dd.from_pandas(TABLE, 12)


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (FRAME[FRAME["x"] > 0.5].repartition(npartitions=5), QueryPlan()),
        (FRAME.repartition(partition_size="1kB"), QueryPlan(False, False, True)),
        (FRAME.shuffle("x", shuffle_method="tasks"), QueryPlan(False, True, False)),
        (FRAME.shuffle("x", shuffle_method="disk"), QueryPlan(True, True, False)),
        (FRAME.shuffle("x", shuffle_method="p2p"), QueryPlan(True, True, False)),
        (FRAME.merge(FRAME, on="x", shuffle_method="p2p"), QueryPlan(True, True, False)),
        (
            FRAME.merge(FRAME, on="x", broadcast=True, shuffle_method="tasks"),
            QueryPlan(False, True, False),
        ),
        (FRAME.set_index("x"), QueryPlan(True, True, True)),
    ],
)
def test_inspect_plan_classifies_operations(frame, expected):
    assert dask_adapter.inspect_plan(frame) == expected


@pytest.mark.parametrize("filesystem", ["fsspec", "arrow"])
def test_parquet_partitions_are_neither_merged_nor_lost(tmp_path, filesystem):
    FRAME.to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path, filesystem=filesystem)
    assert (frame[["x"]] + 1).optimize().npartitions < 12
    assert dask_adapter.inspect_plan(frame[["x"]]).has_variable_partitions
    assert len(dask_adapter.to_delayed_blocks(frame[["x"]])) == 12
    resized = dask_adapter.to_delayed_blocks(frame.repartition(partition_size="1kB")[["x"]])
    assert sorted(pd.concat(dask.compute(*resized))["x"]) == sorted(TABLE["x"])


def test_shuffled_order_does_not_depend_on_arrival():
    def read_shuffled(table):
        frame = dd.from_pandas(table, 4, sort=False).shuffle("x", shuffle_method="disk")
        return pd.concat(dask.compute(*dask_adapter.to_delayed_blocks(frame)))

    pd.testing.assert_frame_equal(read_shuffled(TABLE), read_shuffled(TABLE[::-1]))


def test_only_columns_of_same_frame_are_co_aligned():
    shuffled = FRAME.shuffle("x")
    assert are_co_aligned(shuffled[["x", "y"]], shuffled["a"] + 1)
    assert not are_co_aligned(shuffled[["x", "y"]], FRAME["a"])


def test_only_arrays_in_memory_have_materialized_chunks():
    array = da.from_array(TABLE.to_numpy(), (100, -1))
    assert [len(chunk) for chunk in dask_adapter.get_materialized_chunks(array)] == [100, 100, 40]
    assert dask_adapter.get_materialized_chunks(array + 1) is None


QUERY_PLANNING_PROGRAM = """
import pickle
import dask, dask.array as da, dask.dataframe as dd, numpy as np, pandas as pd
from dask_dbscan import DBSCAN, KDDBSCAN, cluster_summary, k_distances

assert da.array_expr_enabled()
rows, weights = np.random.default_rng(0).random((600, 2)), np.arange(600) % 3

def get_results(X, weights, tile_rows):
    model = DBSCAN(0.04, tile_rows=tile_rows).fit(X, sample_weight=weights)
    return [
        model.labels_, model.core_sample_indices_, model.components_, model.predict(X),
        pickle.loads(pickle.dumps(model)).labels_, cluster_summary(X, model.labels_),
        KDDBSCAN(tile_rows=tile_rows).fit(X).labels_, k_distances(X, 3, tile_rows=tile_rows),
    ]

expected = get_results(rows, weights, None)
for X in da.from_array(rows, chunks=(250, 1)) * 1, dd.from_pandas(pd.DataFrame(rows), 3):
    for tile_rows in None, 400:
        results = get_results(X, da.from_array(weights, chunks=77), tile_rows)
        for result, values in zip(results, expected):
            np.testing.assert_allclose(dask.compute(result)[0], values)
"""


def test_array_query_planning_gives_same_results():
    environment = {**os.environ, "DASK_ARRAY__QUERY_PLANNING": "True"}
    subprocess.run([sys.executable, "-c", QUERY_PLANNING_PROGRAM], env=environment, check=True)
