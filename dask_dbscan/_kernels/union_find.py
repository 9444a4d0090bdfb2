"""Disjoint sets in an integer array. The root of a set is its smallest member.

Threads may share one array: a root changes only by compare-and-swap, and path compression only
points a member at one of its own ancestors.
"""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.extending import intrinsic

from dask_dbscan._kernels.jit import jit_no_refcount
from dask_dbscan._kernels.simd import Arguments, Intrinsic, emit_address


@intrinsic
def _attach_root(_: object, parent: types.Array, root: object, new_parent: object) -> Intrinsic:
    """Atomically set `parent[root]` to `new_parent`. False if `root` is no longer a root."""

    def generate(context: BaseContext, builder: ir.IRBuilder, _: object, args: Arguments) -> object:
        address = emit_address(context, builder, parent, args)
        old, new = (context.cast(builder, value, types.intp, parent.dtype) for value in args[1:])
        return builder.extract_value(builder.cmpxchg(address, old, new, "acq_rel", "acquire"), 1)

    return types.boolean(parent, types.intp, types.intp), generate


@jit_no_refcount
def find_root(parent: np.ndarray, member: int) -> int:
    ancestor = parent[member]
    while True:
        next_ancestor = parent[ancestor]
        if next_ancestor == ancestor:
            return ancestor
        parent[member] = next_ancestor
        member, ancestor = ancestor, next_ancestor


@jit_no_refcount
def union(parent: np.ndarray, a: int, b: int) -> int:
    """Merge the sets of `a` and `b`, and return the root of the result."""
    while True:
        a, b = find_root(parent, a), find_root(parent, b)
        if a == b or _attach_root(parent, max(a, b), min(a, b)):
            return min(a, b)


@jit_no_refcount
def union_pairs(parent: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    for pair in range(len(a)):
        union(parent, a[pair], b[pair])


@jit_no_refcount
def flatten(parent: np.ndarray, start: int, stop: int) -> None:
    """Point each member from `start` to `stop` directly at its root."""
    for member in range(start, stop):
        parent[member] = find_root(parent, member)


def merge_ids(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For edges between arbitrary ids, the smallest id connected to each end of each edge."""
    ids, members = np.unique(np.concatenate([a, b]), return_inverse=True)
    parent = np.arange(len(ids))
    union_pairs(parent, members[: len(a)], members[len(a) :])
    flatten(parent, 0, len(ids))
    root_ids = ids[parent[members]]
    return root_ids[: len(a)], root_ids[len(a) :]
