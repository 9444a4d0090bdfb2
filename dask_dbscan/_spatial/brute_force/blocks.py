"""Blocks of points, and the interface for finding the close pairs between two of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dask_dbscan._utils.types import Rows


class Block[Prepared](NamedTuple):
    """Consecutive points of a prepared set."""

    prepared: Prepared
    rows: slice
    radii: np.ndarray  # a pair is close if it is within the reduced radius of either point
    components: np.ndarray  # pairs within one component are skipped


class Pairs(NamedTuple):
    a_indices: np.ndarray  # within the first block
    b_indices: np.ndarray
    distances: np.ndarray


def make_block[T](prepared: T, rows: slice, radii: ArrayLike, components: ArrayLike) -> Block[T]:
    size = rows.stop - rows.start
    return Block(prepared, rows, np.full(size, radii), np.full(size, components))


def is_one_component[T](a: Block[T], b: Block[T]) -> bool:
    return bool((a.components == b.components[0]).all() and (b.components == b.components[0]).all())


class PairFinder[Prepared](ABC):
    block_size: int
    power: float  # of the reduced distances; 1 if they are not reduced

    @abstractmethod
    def prepare(self, points: Rows) -> Prepared: ...

    @abstractmethod
    def find_pairs(self, a: Block[Prepared], b: Block[Prepared]) -> Pairs:
        """The close pairs. If `a is b`, each unordered pair occurs once."""

    def select_blocks(
        self, queries: Prepared, rows: slice, references: Prepared, slices: list[slice]
    ) -> list[slice]:
        """The `slices` of `references` that may have a neighbor of some `rows` of `queries`."""
        return slices


class MatrixPairFinder(PairFinder[Rows]):
    """Finds pairs by any function that returns a matrix of reduced distances."""

    block_size = 512

    def __init__(self, compute_distances: Callable[[Rows, Rows], np.ndarray], power: float) -> None:
        self.compute_distances, self.power = compute_distances, power

    def prepare(self, points: Rows) -> Rows:
        return points

    def find_pairs(self, a: Block[Rows], b: Block[Rows]) -> Pairs:
        distances = self.compute_distances(a.prepared[a.rows], b.prepared[b.rows])
        is_close = (distances <= a.radii[:, None]) | (distances <= b.radii)
        is_close &= a.components[:, None] != b.components
        i, j = np.nonzero(np.triu(is_close, 1) if a is b else is_close)
        return Pairs(i, j, distances[i, j])
