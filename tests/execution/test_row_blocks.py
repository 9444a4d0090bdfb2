"""Both implementations of `RowBlocks` give the results of plain NumPy."""

import subprocess
import sys
import threading
from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._execution.row_blocks import create_row_blocks
from dask_dbscan._execution.sampling import locate_positions, sample_indices, take_rows

ROWS = np.random.default_rng(0).random((100, 2))
OPTIONS = ExecutionOptions.from_parameters()
ARRAY = da.from_array(ROWS, ((0, 30, 0, 1, 69, 0), (1, 1)))
INPUTS = {
    "numpy": ROWS,
    "pandas": pd.DataFrame(ROWS),
    "array": ARRAY,
    "unknown-lengths": ARRAY[ARRAY[:, 0] < 1],
    "frame": dd.from_pandas(pd.DataFrame(ROWS), 11),
}
VALUES = {
    "integer": np.arange(100) + 2**60,
    "text": np.array([f"user {number}" for number in range(100)], object),
    "time": np.arange(100).astype("datetime64[s]"),
}
CONTAINERS = {
    "numpy": np.asarray,
    "pandas": pd.Series,
    "array": lambda values: da.from_array(values, ((0, 45, 0, 55, 0),)),
    "series": lambda values: dd.from_pandas(pd.Series(values), 7),
}


@pytest.fixture(params=INPUTS)
def X(request):
    return INPUTS[request.param]


def test_blocks_are_mapped_and_reduced_in_order(X):
    row_blocks = create_row_blocks(X, OPTIONS, block_size=6)
    assert row_blocks.map_blocks(len, row_blocks.blocks) == row_blocks.lengths
    stacked = row_blocks.reduce_blocks(np.asarray, lambda *rows: np.vstack(rows), row_blocks.blocks)
    assert_array_equal(stacked, ROWS)


def test_results_have_form_of_input(X):
    row_blocks = create_row_blocks(X, OPTIONS, block_size=6)
    expected_type = {da.Array: da.Array, dd.DataFrame: dd.Series}.get(type(X), np.ndarray)
    for result in (
        row_blocks.map_rows(np.take, 1, 1, dtype=np.float64),
        row_blocks.to_input_collection(ROWS[:, 1]),
    ):
        assert isinstance(result, expected_type)
        assert_array_equal(result if expected_type is np.ndarray else result.compute(), ROWS[:, 1])


@pytest.mark.parametrize("container", CONTAINERS)
def test_columns_of_any_dtype_are_aligned(X, container):
    columns = {name: CONTAINERS[container](values) for name, values in VALUES.items()}
    columns |= {"scalar": 2, "absent": None}
    row_blocks = create_row_blocks(X, OPTIONS, columns=columns, block_size=6)
    for name, expected in {**VALUES, "scalar": np.full(100, 2)}.items():
        assert_array_equal(row_blocks.gather_column(name), expected)
        assert row_blocks.map_blocks(len, row_blocks.get_column(name)) == row_blocks.lengths
    assert row_blocks.gather_column("absent") is None


@pytest.mark.parametrize("container", ["numpy", "series"])
def test_column_of_other_length_is_rejected_by_name(X, container):
    columns = {"groups": CONTAINERS[container](np.arange(99))}
    with pytest.raises(ValueError, match=r"groups has shape \(99,\), but X has 100 rows"):
        create_row_blocks(X, OPTIONS, columns=columns).gather_column("groups")


def test_series_in_other_index_order_is_rejected():
    table = pd.DataFrame(ROWS)
    with pytest.raises(ValueError, match="y has the index labels of X in another order"):
        create_row_blocks(table, OPTIONS, columns={"y": table[0].sort_values()})


@pytest.mark.parametrize("kind", ["numpy", "array"])
def test_shuffled_series_needs_defined_order(kind):
    def gather_values(series):
        return create_row_blocks(INPUTS[kind], OPTIONS, columns={"y": series}).gather_column("y")

    frame = dd.from_pandas(pd.DataFrame(ROWS, columns=["key", "y"]), 3)
    assert_array_equal(gather_values(frame.set_index("key")["y"]), ROWS[ROWS[:, 0].argsort(), 1])
    with pytest.raises(ValueError, match="y comes from a shuffle"):
        gather_values(frame.shuffle("key")["y"])


def test_sample_does_not_depend_on_chunks(X):
    weights = np.arange(100) % 3
    row_blocks = create_row_blocks(X, OPTIONS, columns={"weight": weights}, block_size=6)
    column = row_blocks.columns["weight"]
    positions = sample_indices(weights.sum(), 40, np.random.default_rng(0))
    totals = row_blocks.map_blocks(np.sum, column)
    indices = locate_positions(row_blocks, np.asarray, column, totals, positions)
    assert_array_equal(indices, np.repeat(np.arange(100), weights)[positions])
    sample = take_rows(row_blocks, indices)
    assert_array_equal(sample.rows, ROWS[indices])
    assert_array_equal(sample.columns["weight"], weights[indices])


@pytest.mark.parametrize("keep_sparse", [False, True])
def test_sparse_chunks_are_densified_only_on_request(keep_sparse):
    X = da.from_array(scipy.sparse.csr_array(ROWS), (30, -1), asarray=False)
    row_blocks = create_row_blocks(X, OPTIONS, keep_sparse=keep_sparse)
    assert row_blocks.map_blocks(scipy.sparse.issparse, row_blocks.blocks) == [keep_sparse] * 4


def test_decimal_parquet_column_is_read_as_floats(tmp_path):
    table = pd.DataFrame({"x": [Decimal(number) / 4 for number in range(8)]})
    table.to_parquet(tmp_path / "decimals.parquet")
    row_blocks = create_row_blocks(dd.read_parquet(tmp_path), OPTIONS)
    assert_array_equal(take_rows(row_blocks, np.arange(8)).rows[:, 0], np.arange(8) / 4)


def test_n_jobs_limits_threads(X):
    row_blocks = create_row_blocks(X, ExecutionOptions.from_parameters(n_jobs=1), block_size=6)
    assert len(set(row_blocks.map_blocks(lambda _: threading.get_ident(), row_blocks.blocks))) == 1


def test_in_memory_blocks_do_not_import_dask():
    program = """
import sys, numpy
from dask_dbscan._execution import allocator, options, row_blocks, sampling, workers
blocks = row_blocks.create_row_blocks(numpy.eye(2), options.ExecutionOptions.from_parameters())
sampling.take_rows(blocks, numpy.arange(2))
assert workers.get_active_client() is None and "dask" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
