"""Weighted points: the upload of a client that clusters locally."""

from typing import NamedTuple

import numpy as np

from dask_dbscan._kernels.centers import compute_box_means


class WeightedPoints(NamedTuple):
    positions: np.ndarray
    weights: np.ndarray  # positive: the number of rows that each point represents

    def reduce_to(self, max_points: int) -> WeightedPoints:
        """Merge nearby points until `max_points` remain, preserving total weight and mean."""
        positions, weights = self.positions.astype(np.float64), self.weights.astype(np.float64)
        if len(weights) > max_points:
            positions, weights = compute_box_means(positions, weights, max_points)
        return WeightedPoints(positions, weights)


type Upload = np.ndarray | WeightedPoints  # a count for every cell of the grid, or core points
