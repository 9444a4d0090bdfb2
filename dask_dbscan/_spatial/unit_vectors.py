"""Unit vectors, on which cosine and spherical distances are ordered like Euclidean ones."""

import numpy as np

from dask_dbscan._kernels.jit import jit_no_refcount


@jit_no_refcount
def convert_angles(
    angles: np.ndarray, latitude_axis: int, radians_per_unit: float, vectors: np.ndarray
) -> None:
    for row in range(len(angles)):
        latitude = angles[row, latitude_axis] * radians_per_unit
        longitude = angles[row, 1 - latitude_axis] * radians_per_unit
        parallel_radius = np.cos(latitude)
        vectors[row, 0] = parallel_radius * np.cos(longitude)
        vectors[row, 1] = parallel_radius * np.sin(longitude)
        vectors[row, 2] = np.sin(latitude)


@jit_no_refcount
def _normalize(values: np.ndarray, unit: np.ndarray) -> bool:
    """Returns False for a zero vector, which stays zero."""
    scale, total = 1.0, 0.0
    for value in values:
        total += np.float64(value) ** 2
    if not 1e-200 < total < 1e200:  # The squares may have overflowed or underflowed.
        scale, total = 1e-200 if total > 1 else 1e200, 0.0
        for value in values:
            total += (value * scale) ** 2
    length = np.sqrt(total) if total else 1.0
    for axis in range(len(values)):
        unit[axis] = values[axis] * scale / length
    return total > 0


@jit_no_refcount
def normalize_dense(rows: np.ndarray, units: np.ndarray, is_nonzero: np.ndarray) -> None:
    for row in range(len(rows)):
        is_nonzero[row] = _normalize(rows[row], units[row])


@jit_no_refcount
def normalize_sparse(
    offsets: np.ndarray, values: np.ndarray, units: np.ndarray, is_nonzero: np.ndarray
) -> None:
    for row in range(len(is_nonzero)):
        entries = slice(offsets[row], offsets[row + 1])
        is_nonzero[row] = _normalize(values[entries], units[entries])
