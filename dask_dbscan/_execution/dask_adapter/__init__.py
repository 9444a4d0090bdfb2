"""The only code that uses private or unstable Dask APIs: query plans and array construction.

`query_plans` is imported only for DataFrames, since `dask.dataframe` is slow to import.
"""

import sys
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeIs

import dask.array as da
import numpy as np
import scipy.sparse
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.typing import Key

from dask_dbscan._utils.types import DaskCollection, Rows

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd


class QueryPlan(NamedTuple):
    """How the partitions of a collection can differ between two computations."""

    has_unordered_shuffle: bool = False
    is_shuffled: bool = False
    has_variable_partitions: bool = False  # their boundaries depend on the final query


def is_dask_frame(value: object) -> TypeIs[dd.DataFrame]:
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(value, module.DataFrame)


def is_dask_series(value: object) -> TypeIs[dd.Series]:
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(value, module.Series)


def convert_index_to_series[T](value: T) -> T | dd.Series:
    """A Dask Index is a Dask Series by type, but its partitions are not pandas Series."""
    module = sys.modules.get("dask.dataframe")
    return value.to_series() if module and isinstance(value, module.Index) else value


def inspect_plan(collection: DaskCollection) -> QueryPlan:
    if isinstance(collection, da.Array):
        return QueryPlan()
    from dask_dbscan._execution.dask_adapter.query_plans import inspect_steps

    return QueryPlan(*inspect_steps(collection))


def to_delayed_blocks(
    collection: DaskCollection, *, reverse_shuffles: bool = False, salt: str | None = None
) -> list[Delayed]:
    """One Delayed per chunk or partition, with the same rows in the same order on every read.

    The output of each unordered shuffle is sorted by content. Later steps, such as the sort of
    `set_index`, still define the final order. `reverse_shuffles` shows whether they do.
    """
    if not isinstance(collection, da.Array):
        from dask_dbscan._execution.dask_adapter.query_plans import make_reproducible

        collection = make_reproducible(collection, reverse_shuffles, salt)
    elif hasattr(collection, "optimize"):  # with `array.query-planning`
        collection = collection.optimize()
    else:
        return list(collection.to_delayed().flat)
    name = f"blocks-{uuid.uuid4().hex}"
    graph = HighLevelGraph.from_collections(name, collection.__dask_graph__())
    return [Delayed(key, graph, layer=name) for key in flatten(collection.__dask_keys__())]


def get_frame_meta(frame: dd.DataFrame) -> pd.DataFrame:
    return frame._meta


def has_sparse_meta(collection: DaskCollection) -> bool:
    """Whether the chunks are declared sparse. Undeclared chunks can be sparse too."""
    return scipy.sparse.issparse(collection._meta)


def get_materialized_chunks(array: DaskCollection) -> list[np.ndarray] | None:
    """The chunks of an array whose graph holds nothing but NumPy arrays; otherwise None."""
    graph = array.__dask_graph__()
    if isinstance(graph, HighLevelGraph):
        layer, *other_layers = graph.layers.values()
        if other_layers or not layer.is_materialized():
            return None
    nodes = [graph.get(key) for key in flatten(array.__dask_keys__())]
    chunks = [node for node in nodes if type(node) is np.ndarray]
    return chunks if len(chunks) == len(nodes) else None


def create_array(
    graph: Mapping[Key, object], name: str, lengths: tuple[int, ...], meta: Rows
) -> da.Array:
    """An array with one chunk per length, whose keys in `graph` are `(name, index[, 0])`."""
    chunks = (lengths, *((width,) for width in meta.shape[1:]))
    if not da.array_expr_enabled():
        return da.Array(graph, name, chunks, meta=meta)
    from dask.array._array_expr._collection import new_collection
    from dask.array._array_expr._io import FromGraph

    # With the name as its token, Dask does not hash the graph, and no key needs an alias.
    prefix, _, token = name.rpartition("-")
    return new_collection(FromGraph(dict(graph), meta, chunks, [], prefix, _determ_token=token))
