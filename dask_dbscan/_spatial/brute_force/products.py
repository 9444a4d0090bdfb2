"""Close pairs between two blocks of wide points: a float32 product filters, and float64 decides.

Let z be the points centered, scaled, clipped and projected on m axes; none of these steps increases
a distance, so |a - b|^2 >= |za|^2 + |zb|^2 - 2 za.zb. Rounding z and the product to float32, in any
order of summation, changes the right side by less than (m + 16) 2^-23 (|za|^2 + |zb|^2). The filter
subtracts that margin, so it drops no true pair. The pairs that pass are measured directly.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy.sparse

from dask_dbscan._kernels.jit import jit_no_refcount
from dask_dbscan._spatial.brute_force.blocks import Block, PairFinder, Pairs
from dask_dbscan._utils.types import Rows

if TYPE_CHECKING:
    import torch

# torch may multiply in TF32 or bfloat16, by settings that a worker's environment can override.
_REDUCED_PRECISION_ERROR = 2.0**-6 + 2.0**-10
_MAX_VALUE = 2.0**50  # keeps squares finite in float32
_SAMPLE_SIZE = 256
# Nanoseconds on one core. They select between methods, so mainly their ratios matter.
_NS_PER_PRODUCT_AXIS, _NS_PER_SCAN, _NS_PER_RECHECK_AXIS = 0.028, 0.15, 0.5
_DEVICE_SPEEDUP = 20

type Tensor = torch.Tensor  # a lazy alias, since numba evaluates annotations
type _FilterInput = tuple[np.ndarray, np.ndarray, np.ndarray]  # half norms, half radii, components
type _CSRArrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # offsets, axes, values


class Projection(NamedTuple):
    points: Rows
    projected: Rows | Tensor
    half_norms: np.ndarray  # lowered by the error margin


class ProductPairFinder(PairFinder[Projection]):
    """Finds pairs by squared Euclidean distance. `typical_radius` affects only its speed."""

    power = 2.0

    def __init__(self, points: Rows, typical_radius: float, device: str | None = None) -> None:
        self.is_sparse = not isinstance(points, np.ndarray)
        self.device = None if self.is_sparse else device
        self.block_size = 1024 if self.device in (None, "cpu") else 4096
        if isinstance(points, np.ndarray):
            sample = points[:: len(points) // _SAMPLE_SIZE + 1].astype(np.float64)
            self.center = np.median(sample / 2, axis=0) * 2
            spread = np.abs(sample / 2 - self.center / 2)
            self.axes, self.pair_ns = _select_axes(sample, spread, typical_radius)
        else:
            spread, self.pair_ns = np.abs(points.data[:: points.nnz // 4096 + 1]), 2.0
        self.pair_ns /= _DEVICE_SPEEDUP if self.device else 1
        typical_value = np.median(spread[spread > 0]) if spread.any() else 1.0
        self.scale = 2.0 ** -int(np.clip(np.frexp(typical_value)[1], -500, 500))

    def prepare(self, points: Rows) -> Projection:
        if isinstance(points, np.ndarray):
            n_terms = len(self.axes)
            projected, norms = np.empty((len(points), n_terms), np.float32), np.empty(len(points))
            _project(points, self.axes, self.center, self.scale, projected, norms)
        else:
            n_terms, matrix = (
                np.diff(points.indptr).max(),
                scipy.sparse.csr_array(points, copy=True),
            )
            matrix.data = np.clip(matrix.data * np.float64(self.scale), -_MAX_VALUE, _MAX_VALUE)
            norms, projected = matrix.power(2).sum(axis=1), matrix.astype(np.float32)
        error = (n_terms + 16) * 2.0**-23
        if self.device is not None:
            import torch

            error += _REDUCED_PRECISION_ERROR
            projected = torch.from_numpy(projected).to(self.device)
        return Projection(points, projected, (norms * (1 - error) / 2).astype(np.float32))

    def find_pairs(self, a: Block[Projection], b: Block[Projection]) -> Pairs:
        i, j = self._filter_pairs(a, b)
        if a is b:
            i, j = i[i < j], j[i < j]
        distances, a_points, b_points = np.empty(len(i)), a.prepared.points, b.prepared.points
        if isinstance(a_points, np.ndarray) or isinstance(b_points, np.ndarray):
            _measure_dense(a_points[a.rows], b_points[b.rows], i, j, distances)
        else:
            a_arrays, b_arrays = ((m.indptr, m.indices, m.data) for m in (a_points, b_points))
            _measure_sparse(a_arrays, b_arrays, i + a.rows.start, j + b.rows.start, distances)
        is_close = distances <= np.maximum(a.radii[i], b.radii[j])
        return Pairs(i[is_close], j[is_close], distances[is_close])

    def _get_filter_input(self, block: Block[Projection]) -> _FilterInput:
        # The additions cover the rounding of the comparison, and underflow in either precision.
        with np.errstate(over="ignore"):
            half_radii = (block.radii + 1e-300) * self.scale * self.scale * (0.5 + 1e-6) + 1e-30
            half_radii = half_radii.astype(np.float32)
        return block.prepared.half_norms[block.rows], half_radii, block.components.astype(np.int32)

    def _filter_pairs(self, a: Block[Projection], b: Block[Projection]) -> np.ndarray:
        a_input, b_input = self._get_filter_input(a), self._get_filter_input(b)
        a_matrix, b_matrix = a.prepared.projected[a.rows], b.prepared.projected[b.rows]
        if self.device is None:
            products = a_matrix @ b_matrix.T
            if not isinstance(products, np.ndarray):
                products = products.toarray(order="C")
            pairs = np.empty((2, products.size), np.int32)
            return pairs[:, : _scan_products(products, *a_input, *b_input, pairs)]
        import torch

        with torch.autocast(torch.device(self.device).type, enabled=False):
            products = a_matrix @ b_matrix.T
        passes = _passes_filter(
            products,
            *(torch.from_numpy(values).to(self.device)[:, None] for values in a_input),
            *(torch.from_numpy(values).to(self.device) for values in b_input),
        )
        return passes.nonzero().T.to(torch.int32).contiguous().cpu().numpy()


def _select_axes(sample: np.ndarray, spread: np.ndarray, radius: float) -> tuple[np.ndarray, float]:
    """The axes that minimize the cost per pair of the product and the rechecks, and that cost."""
    n_axes = sample.shape[1]
    axis_order = np.argsort(-spread.mean(axis=0), kind="stable")
    sizes = np.unique(np.minimum(n_axes, 8 * np.round(1.25 ** np.arange(50)))).astype(int)
    if radius == np.inf or len(sample) < _SAMPLE_SIZE // 2:
        sizes, pass_rates = sizes[-1:], np.zeros(1)
    else:
        with np.errstate(all="ignore"):
            centered = sample[:, axis_order] - np.median(sample, axis=0)[axis_order]
            partial_distances, fractions = np.zeros((len(sample), len(sample))), []
            for columns in np.split(centered, sizes[:-1], axis=1):
                norms = (columns * columns).sum(axis=1)
                partial_distances += norms[:, None] + norms - 2 * columns @ columns.T
                fractions.append((partial_distances <= radius).mean() - 1 / len(sample))
        pass_rates = np.maximum(0, fractions)
    recheck_ns = n_axes * _NS_PER_RECHECK_AXIS + 50
    costs = sizes * _NS_PER_PRODUCT_AXIS + _NS_PER_SCAN + pass_rates * recheck_ns
    return np.sort(axis_order[: sizes[costs.argmin()]]), float(costs.min())


@jit_no_refcount
def _project(
    points: np.ndarray,
    axes: np.ndarray,
    center: np.ndarray,
    scale: float,
    projected: np.ndarray,
    norms: np.ndarray,
) -> None:
    for row in range(len(points)):
        norm = 0.0
        for index in range(len(axes)):
            value = (points[row, axes[index]] - center[axes[index]]) * scale
            projected[row, index] = value = min(_MAX_VALUE, max(-_MAX_VALUE, value))
            norm += value * value
        norms[row] = norm


def _passes_filter(
    product: Tensor,
    a_norm: Tensor,
    a_radius: Tensor,
    a_component: Tensor,
    b_norm: Tensor,
    b_radius: Tensor,
    b_component: Tensor,
) -> Tensor:
    """The filter on halved norms and radii: for tensors on a device, and scalars in a kernel."""
    distance = a_norm + b_norm - product
    return ((distance <= a_radius) | (distance <= b_radius)) & (a_component != b_component)


_pair_passes_filter = jit_no_refcount(_passes_filter)


@jit_no_refcount
def _scan_products(
    products: np.ndarray,
    a_norms: np.ndarray,
    a_radii: np.ndarray,
    a_components: np.ndarray,
    norms: np.ndarray,
    radii: np.ndarray,
    components: np.ndarray,
    pairs: np.ndarray,
) -> int:
    n_pairs, n_columns = 0, np.uint64(products.shape[1])
    for i in range(len(products)):
        line, a = products[i], (a_norms[i], a_radii[i], a_components[i])
        start = np.uint64(0)
        while start < n_columns:
            stop = min(start + np.uint64(128), n_columns)
            any_passes = False
            for j in range(start, stop):  # This loop is vectorized, and rarely finds a pair.
                any_passes |= _pair_passes_filter(line[j], *a, norms[j], radii[j], components[j])
            if any_passes:
                for j in range(start, stop):
                    if _pair_passes_filter(line[j], *a, norms[j], radii[j], components[j]):
                        pairs[0, n_pairs], pairs[1, n_pairs] = i, j
                        n_pairs += 1
            start = stop
    return n_pairs


@jit_no_refcount
def _measure_dense(
    a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray, distances: np.ndarray
) -> None:
    """Sum in axis order, as the tree does. Four pairs at once hide the latency of addition."""
    last = len(i) - 1
    for p0 in range(0, len(i), 4):
        p1, p2, p3 = min(p0 + 1, last), min(p0 + 2, last), min(p0 + 3, last)
        a0, a1, a2, a3 = a[i[p0]], a[i[p1]], a[i[p2]], a[i[p3]]
        b0, b1, b2, b3 = b[j[p0]], b[j[p1]], b[j[p2]], b[j[p3]]
        sum0 = sum1 = sum2 = sum3 = 0.0
        for axis in range(a.shape[1]):
            sum0 += (np.float64(a0[axis]) - b0[axis]) ** 2
            sum1 += (np.float64(a1[axis]) - b1[axis]) ** 2
            sum2 += (np.float64(a2[axis]) - b2[axis]) ** 2
            sum3 += (np.float64(a3[axis]) - b3[axis]) ** 2
        distances[p0], distances[p1], distances[p2], distances[p3] = sum0, sum1, sum2, sum3


@jit_no_refcount
def _measure_sparse(
    a: _CSRArrays, b: _CSRArrays, i: np.ndarray, j: np.ndarray, distances: np.ndarray
) -> None:
    (a_offsets, a_axes, a_values), (b_offsets, b_axes, b_values) = a, b
    for pair in range(len(i)):
        x, x_stop = a_offsets[i[pair]], a_offsets[i[pair] + 1]
        y, y_stop = b_offsets[j[pair]], b_offsets[j[pair] + 1]
        total = 0.0
        while x < x_stop or y < y_stop:
            is_in_a = y == y_stop or (x < x_stop and a_axes[x] <= b_axes[y])
            is_in_b = x == x_stop or (y < y_stop and b_axes[y] <= a_axes[x])
            a_value = np.float64(a_values[x]) if is_in_a else 0.0
            total += (a_value - (b_values[y] if is_in_b else 0.0)) ** 2
            x, y = x + is_in_a, y + is_in_b
        distances[pair] = total
