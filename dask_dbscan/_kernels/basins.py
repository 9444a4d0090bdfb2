"""Watershed segmentation of a density grid, with merging across insignificant saddles."""

import numpy as np

from dask_dbscan._kernels.jit import jit
from dask_dbscan._kernels.union_find import find_root


@jit
def flood_basins(
    density: np.ndarray,
    order: np.ndarray,
    offsets: np.ndarray,
    min_drops: np.ndarray,
    min_mass: float,
    max_saddle_ratio: float,
) -> np.ndarray:
    """Return the root cell of each cell's basin, or -1 for a cell that is not in `order`.

    `order` lists cells by descending density, and `cell + offsets` are a cell's neighbors. A
    basin's level is the mean density at its rows. Two basins that meet at a cell stay separate if
    each has `min_mass`, and the cell's density is below both `max_saddle_ratio * level` and
    `level - min_drops[cell]`.
    """
    parent = np.full(len(density), -1)
    mass, squares = np.zeros(len(density)), np.zeros(len(density))
    for cell in order:
        value, densest = density[cell], cell
        for neighbor in cell + offsets:
            if parent[neighbor] >= 0 and (densest == cell or density[neighbor] > density[densest]):
                densest = neighbor
        root = cell if densest == cell else find_root(parent, densest)
        parent[cell] = root
        mass[root] += value
        squares[root] += value * value
        for neighbor in cell + offsets:
            other_root = find_root(parent, neighbor) if parent[neighbor] >= 0 else root
            if other_root == root:
                continue
            level = min(squares[root] / mass[root], squares[other_root] / mass[other_root])
            is_significant = value < max_saddle_ratio * level and level - value > min_drops[cell]
            if not is_significant or min(mass[root], mass[other_root]) < min_mass:
                parent[other_root] = root
                mass[root] += mass[other_root]
                squares[root] += squares[other_root]
    for cell in order:
        parent[cell] = find_root(parent, cell)
    return parent
