"""The histogram grid. It is a function of public parameters only."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from dask_dbscan._kernels.centers import find_cells

MAX_CELLS = 1 << 17
MAX_AXES = 17  # MAX_CELLS allows one split on each of this many axes
MAX_PROJECTIONS = 16
BATCH_ROWS = 1 << 18  # limits the temporary memory of `count_rows`


@dataclass(frozen=True, eq=False)
class Grid:
    """`shape` cells between `low` and `high`, or the orthants of a `projection`."""

    low: np.ndarray
    high: np.ndarray
    shape: tuple[int, ...]
    projection: np.ndarray | None = None  # (n_features, len(shape)), orthonormal

    @classmethod
    def from_bounds(cls, low: np.ndarray, high: np.ndarray, max_cells: float, seed: int) -> Self:
        """Build a grid of at most `max_cells` approximately cubic cells."""
        if len(low) > MAX_AXES:
            axis_count = min(max(int(0.85 * math.log2(max_cells + 1)), 6), MAX_PROJECTIONS)
            directions = np.random.default_rng(seed).normal(size=(len(low), axis_count))
            return cls(low, high, (2,) * axis_count, np.linalg.qr(directions)[0])
        max_cells = min(max(max_cells, 2), MAX_CELLS)
        widths, shape = (high - low).tolist(), [1] * len(low)
        while True:
            axis = max(range(len(shape)), key=lambda j: widths[j] / shape[j])
            new_length = shape[axis] + 1 + shape[axis] // 256
            if widths[axis] == 0 or math.prod(shape) // shape[axis] * new_length > max_cells:
                return cls(low, high, tuple(shape))
            shape[axis] = new_length

    @property
    def cell_count(self) -> int:
        return math.prod(self.shape)

    def find_cells(self, rows: np.ndarray) -> np.ndarray:
        """Return the cell index of each row, after clipping it to the bounds."""
        if self.projection is not None:
            centered = np.clip(rows, self.low, self.high) - (self.low + self.high) / 2
            # Not BLAS: its rounding, and hence a row's cell, can depend on the row's index.
            signs = np.einsum("ij,kj->ik", centered, self.projection.T.copy()) > 0
            return signs @ (1 << np.arange(len(self.shape))[::-1])
        shape, widths = np.array(self.shape), self.high - self.low
        return find_cells(rows, self.low, shape / np.where(widths > 0, widths, np.inf), shape)

    def count_rows(self, rows: np.ndarray) -> np.ndarray:
        counts = np.zeros(self.cell_count, np.int64)
        for start in range(0, len(rows), BATCH_ROWS):
            cells = self.find_cells(rows[start : start + BATCH_ROWS])
            counts += np.bincount(cells, minlength=self.cell_count)
        return counts

    def get_centers(self, cells: np.ndarray) -> np.ndarray:
        fractions = (np.column_stack(np.unravel_index(cells, self.shape)) + 0.5) / self.shape
        widths = self.high - self.low
        if self.projection is None:
            return self.low + fractions * widths
        # A sign represents the mean absolute projection of rows that are uniform in the bounds.
        scale = 4 * math.sqrt(np.mean(widths**2) / 12 * 2 / math.pi)
        return (self.low + self.high) / 2 + (fractions - 0.5) * scale @ self.projection.T
