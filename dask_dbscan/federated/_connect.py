"""aggregator="connect": clusters of any shape, as the watershed basins of the summed counts.

The constants were tuned on 2-D and 3-D shapes; docs/federated.md has the results on others.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from dask_dbscan._kernels.basins import flood_basins

NOISE_FLOOR = 2.0  # in standard deviations; a cell below it is treated as empty
MIN_SIGNAL_TO_NOISE = 4.5  # at a typical row
MAX_RESOLUTION = 21  # a higher one resolves only fluctuations within clusters
MIN_RESOLUTION = 8  # at a lower one, any shapes merge
MIN_GAP_BANDWIDTHS = 4  # the narrowest resolvable gap
MIN_CLUSTER_FRACTION = 0.005  # of the rows


class _Density(NamedTuple):
    values: np.ndarray  # the smoothed counts
    bandwidth: float  # of the Gaussian kernel, in cells
    noise_gain: float  # the factor by which smoothing scales a cell's standard deviation
    signal_to_noise: float
    resolution: float  # the extent of the rows, in bandwidths


def connect_cells(counts: np.ndarray, noise_std: float) -> tuple[np.ndarray, float]:
    """Return each cell's label or -1, in C order, and the narrowest resolvable gap, in cells.

    All labels are -1 if the noise hides the rows, or whether they form one cluster or several.
    """
    unresolved = np.full(counts.size, -1), math.inf
    density = _estimate_density(counts, noise_std, 0.6)
    while density.signal_to_noise < MIN_SIGNAL_TO_NOISE or density.resolution > MAX_RESOLUTION:
        if (bandwidth := 1.08 * density.bandwidth) > max(counts.shape) / 5:
            return unresolved
        density = _estimate_density(counts, noise_std, bandwidth)
    basins = _find_basins(density, noise_std)
    is_noisy = noise_std > 0 and density.signal_to_noise < 4 * MIN_SIGNAL_TO_NOISE
    if basins.max() + 1 < (2 if is_noisy and density.resolution < MIN_RESOLUTION else 1):
        return unresolved
    labels = _refine_boundaries(basins, density, counts)
    return labels.ravel(), MIN_GAP_BANDWIDTHS * density.bandwidth


def _estimate_density(counts: np.ndarray, noise_std: float, bandwidth: float) -> _Density:
    values = ndimage.gaussian_filter(counts.astype(np.float64), bandwidth)
    kernel = ndimage.gaussian_filter1d(np.pad([1.0], math.ceil(4 * bandwidth)), bandwidth)
    axis_count = sum(length > 1 for length in counts.shape)
    gain = float(np.linalg.norm(kernel)) ** axis_count
    signal = np.sort(values[values > NOISE_FLOOR * gain * noise_std])
    if not len(signal):
        return _Density(values, bandwidth, gain, 0.0, 0.0)
    # 65% of the rows are in cells denser than `typical`, which is also its Poisson variance.
    typical = signal[np.searchsorted(signal.cumsum(), 0.35 * signal.sum())]
    signal_to_noise = typical / (gain * math.sqrt(noise_std**2 + typical))
    resolution = (signal.sum() / typical * gain**2) ** (1 / axis_count)
    return _Density(values, bandwidth, gain, signal_to_noise, resolution)


def _find_basins(density: _Density, noise_std: float) -> np.ndarray:
    """Label the dense cells. Only a low and significant saddle separates two basins."""
    padded = np.pad(density.values, 1)  # keeps every neighbor index in range
    values, gain = padded.ravel(), density.noise_gain
    order = np.flatnonzero(values > NOISE_FLOOR * gain * noise_std)
    order = order[np.argsort(-values[order], kind="stable")]
    steps = np.array(list(itertools.product((-1, 0, 1), repeat=padded.ndim)))
    offsets = steps[steps.any(axis=1)] @ (np.array(padded.strides) // padded.itemsize)

    # Smoothing that the noise requires also fills true gaps, so higher saddles must then count.
    oversmoothing = (MIN_SIGNAL_TO_NOISE / density.signal_to_noise) ** 2
    oversmoothing *= min(1, math.log2(MAX_RESOLUTION / density.resolution))
    min_drops = 1.45 * gain * np.sqrt(noise_std**2 + values.clip(0))
    min_mass = max(MIN_CLUSTER_FRACTION * values[order].sum(), 8 * noise_std / gain, 4)
    roots = flood_basins(values, order, offsets, min_drops, min_mass, 0.6 + 0.2 * oversmoothing)

    basins = np.unique(roots[order], return_inverse=True)[1]
    is_large = np.bincount(basins, values[order]) >= min_mass
    labels = np.full(len(values), -1)
    labels[order] = np.where(is_large, is_large.cumsum() - 1, -1)[basins]
    return labels.reshape(padded.shape)[(slice(1, -1),) * padded.ndim]


def _refine_boundaries(basins: np.ndarray, density: _Density, counts: np.ndarray) -> np.ndarray:
    """Dilate the basins by one cell, then remove the cells at the background density."""
    is_labeled, values = basins >= 0, density.values
    masses = np.bincount(basins[is_labeled], values[is_labeled])
    thresholds = 0.42 * np.bincount(basins[is_labeled], values[is_labeled] ** 2) / masses
    is_interior = is_labeled & (values > thresholds[basins])
    is_background = ndimage.distance_transform_edt(~is_interior) > 1 + density.bandwidth
    background = max(counts[is_background].mean(), 0) if is_background.any() else 0
    distances, nearest = ndimage.distance_transform_edt(~is_labeled, return_indices=True)
    labels = basins[tuple(nearest)]
    is_dense = values >= np.minimum(thresholds, 4 * background)[labels]
    return np.where((distances < 1.5) & is_dense, labels, -1)
