"""Builds and computes whole layers of a Dask graph, far faster than one `delayed` call per task."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial

import dask
import dask.array as da
import dask.threaded
import numpy as np
from dask.base import get_scheduler, tokenize
from dask.callbacks import Callback
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, List, Task, TaskRef
from dask.typing import Key
from dask.utils import funcname
from numpy.typing import DTypeLike

from dask_dbscan._execution.dask_adapter import create_array
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._execution.reduction import reduce_in_tree
from dask_dbscan._execution.workers import gather_futures, get_active_client
from dask_dbscan._utils.types import Rows


def convert_argument(
    argument: object,
    dependencies: dict[object, Delayed],
    convert_other: Callable[[object], object] = lambda argument: argument,
) -> object:
    """Convert an argument of a `Task`, adding Delayeds, also within lists, to `dependencies`."""
    if isinstance(argument, Delayed):
        dependencies[argument.__dask_layers__()] = argument
        return TaskRef(argument.key)
    if isinstance(argument, list):
        return List(*(convert_argument(item, dependencies, convert_other) for item in argument))
    return convert_other(argument)


def map_delayed(
    name: str, function: Callable[..., object], *sequences: Iterable[object]
) -> list[Delayed]:
    """A lazy `map`. The keys are random, so they reveal nothing about the arguments."""
    name = f"{name}-{uuid.uuid4().hex}"
    dependencies: dict[object, Delayed] = {}
    layer: dict[Key, Task] = {}
    for index, arguments in enumerate(zip(*sequences, strict=True)):
        nodes = [convert_argument(argument, dependencies) for argument in arguments]
        layer[name, index] = Task((name, index), function, *nodes)
    graph = HighLevelGraph.from_collections(name, layer, list(dependencies.values()))
    return [Delayed(key, graph, layer=name) for key in layer]


def map_shared(function: Callable[..., object], *sequences: Sequence[object]) -> list[Delayed]:
    """`map_delayed` with `function` in one node, so that its bound arguments are sent once."""
    name = funcname(function).strip("_").replace("_", "-")
    return map_delayed(
        name, _call_first, [share_arguments((function,))] * len(sequences[0]), *sequences
    )


def _call_first(shared: tuple[Callable[..., object]], *arguments: object) -> object:
    return shared[0](*arguments)


def share_arguments(values: tuple[object, ...]) -> Delayed:
    """One node for a tuple that many tasks need. Its Delayed items are computed."""
    return map_delayed("arguments", tuple, [list(values)])[0]


def delay_value(value: object) -> Delayed:
    """A value as a node of a graph, which Dask neither hashes nor traverses."""
    return dask.delayed(value, name=f"value-{uuid.uuid4().hex}", traverse=False)


def compute_graph[T](
    graph: Mapping[Key, object],
    keys: list[Key],
    options: ExecutionOptions,
    on_done: Callable[[], object] | None = None,
) -> list[T]:
    """Compute `keys` on the active scheduler, calling `on_done` as each one finishes."""
    if client := get_active_client():
        return gather_futures(client, client.get(graph, keys, sync=False), on_done)
    get = get_scheduler() or dask.threaded.get
    if options.n_jobs and get is dask.threaded.get:
        get = partial(get, num_workers=options.threads.count)
    key_set = set(keys)
    with (
        Callback(posttask=lambda key, *_: key in key_set and on_done())
        if on_done
        else nullcontext()
    ):
        return list(get(graph, keys))


def compute_layer[T](layer: Sequence[Delayed], options: ExecutionOptions) -> list[T]:
    """Compute Delayeds of one layer, without the cost that `dask.compute` has for each."""
    if not layer:
        return []
    return compute_graph(layer[0].__dask_graph__(), [value.key for value in layer], options)


def reduce_delayed[T](
    function: Callable[..., T],
    merge: Callable[..., T],
    *sequences: Sequence[object],
    options: ExecutionOptions,
) -> T:
    """Map `function` over the sequences, and merge the results in a tree on the workers."""

    def merge_lazily(*results: Delayed) -> Delayed:
        return map_delayed("merge", merge, *([result] for result in results))[0]

    root = reduce_in_tree(merge_lazily, map_shared(function, *sequences))
    results: list[T] = compute_layer([root], options)
    return results[0]


def concatenate_delayed(
    blocks: Sequence[Delayed], lengths: Iterable[int], meta: Rows | DTypeLike
) -> da.Array:
    """Concatenate blocks as a Dask array. `meta` is an empty block, or the dtype of 1-D blocks."""
    empty_block: Rows = np.empty(0, meta) if isinstance(meta, type | np.dtype | str) else meta
    name = f"rows-{tokenize([str(block.key) for block in blocks])}"
    keys = _get_chunk_keys(name, len(blocks), empty_block.ndim)
    layer = {key: Alias(key, block.key) for key, block in zip(keys, blocks, strict=True)}
    dependencies = {block.__dask_layers__(): block for block in blocks}
    graph = HighLevelGraph.from_collections(name, layer, list(dependencies.values()))
    return create_array(graph, name, tuple(lengths), empty_block)


def from_numpy_blocks(blocks: Sequence[Rows], lengths: Iterable[int] | None = None) -> da.Array:
    """Concatenate in-memory blocks as a Dask array, without copying or hashing them."""
    name = f"rows-{uuid.uuid4().hex}"
    layer = dict(zip(_get_chunk_keys(name, len(blocks), blocks[0].ndim), blocks, strict=True))
    lengths = tuple(lengths or (block.shape[0] for block in blocks))
    return create_array(layer, name, lengths, blocks[0][:0])


def _get_chunk_keys(name: str, n_chunks: int, ndim: int) -> list[Key]:
    return [(name, index, *[0] * (ndim - 1)) for index in range(n_chunks)]
