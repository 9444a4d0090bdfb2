"""Every store returns the tables that tasks wrote, and the shuffle routes them like a sort."""

from contextlib import closing
from functools import partial
from typing import NamedTuple

import dask
import numpy as np
import pytest
import scipy.sparse
from distributed import Client
from numpy.testing import assert_array_equal
from tiled_jobs import LOOPBACK

from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._spatial.geometry import resolve_geometry
from dask_dbscan._tiling.pairs import find_tile_pairs
from dask_dbscan._tiling.scratch import ScratchStore
from dask_dbscan._tiling.shuffle import Partitioner, shuffle_tables
from dask_dbscan._tiling.stores import MemoryStore, WorkerStore
from dask_dbscan._tiling.tables import TableRef, get_columns, take_rows


class Inner(NamedTuple):
    flag: np.ndarray
    absent: None
    other_matrix: scipy.sparse.csr_array


class Outer(NamedTuple):
    matrix: scipy.sparse.csr_array
    inner: Inner
    point: np.ndarray


def make_table(rng, row_count):
    matrix = scipy.sparse.random_array((row_count, 50), density=0.01, format="csr", rng=rng)
    inner = Inner(rng.random(row_count) < 0.5, None, matrix[::-1].astype(np.float32))
    return Outer(matrix, inner, rng.random((row_count, 3), np.float32))


def assert_tables_equal(actual, expected):
    assert type(actual) is type(expected)
    for columns in zip(get_columns(actual), get_columns(expected), strict=True):
        arrays = [c.toarray() if scipy.sparse.issparse(c) else c for c in columns]
        assert type(columns[0]) is type(columns[1])
        assert_array_equal(*arrays, strict=True)


@pytest.fixture(params=["memory", "directory", "url", "workers"])
def store(request, tmp_path):
    options = ExecutionOptions.from_parameters()
    if request.param == "memory":
        yield MemoryStore(options)
    elif request.param == "workers":
        with Client(n_workers=1, processes=False, protocol="tcp://", **LOOPBACK) as client:
            yield WorkerStore(client, options)
    else:
        parent = "memory://tables" if request.param == "url" else str(tmp_path)
        with dask.config.set({"dbscan.scratch": parent}):
            with closing(ScratchStore(None, options, list)) as scratch_store:
                yield scratch_store


@pytest.mark.parametrize("row_count, fan_out", [(0, 2), (90, 2), (90, 3), (90, 16)])
def test_shuffle_delivers_rows_in_order_and_empty_tables_keep_columns(store, row_count, fan_out):
    rng, store.fan_out = np.random.default_rng(0), fan_out
    table, destinations = make_table(rng, row_count), rng.choice([0, 1, 4, 9, 10], row_count)
    tasks = [
        partial(
            Partitioner(11, fan_out).partition_table, take_rows(table, rows), destinations[rows]
        )
        for rows in (slice(0, 0), slice(0, 1), slice(1, 50), slice(50, None))
    ]
    received = shuffle_tables(store, store.run_phase("send", tasks), 11)
    projections = [ref.select(lambda table: (table.point, table.inner)) for ref in received]
    tables = store.run_phase(
        "read", [partial(TableRef.read, ref) for ref in received + projections]
    )
    for destination in range(11):
        expected = take_rows(table, destinations == destination)
        assert_tables_equal(tables[destination], expected)
        assert_tables_equal(tables[11 + destination], (expected.point, expected.inner))


@pytest.mark.parametrize("radius", [0, 0.05, np.inf])
def test_tile_pairs_equal_direct_comparison(radius):
    rng, geometry = np.random.default_rng(0), resolve_geometry("chebyshev")
    sides = [{3 * tile: np.sort(rng.random((2, 2)), axis=0) for tile in range(n)} for n in (13, 6)]
    expected = {
        (a, b)
        for a, box in sides[0].items()
        for b, other in sides[1].items()
        if np.maximum(box[0] - other[1], other[0] - box[1]).max() <= radius
    }
    sides[0][1] = sides[1][1] = geometry.get_bounding_box(np.empty((0, 2)))
    assert set(find_tile_pairs(geometry, radius, *sides)) == expected
