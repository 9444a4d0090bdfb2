"""The description of a distance that kernels take, and its operations on one axis.

The type of a norm selects its order and each optional feature at compile time, and for 2 or 3
axes also their number. A feature that is None costs nothing: numba removes a branch on an
argument of that type.

The metric axes come first. Key axes follow them: a group code, and a time with an optional
residual. Points whose keys differ by more than the window are at an infinite distance.
"""

from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.extending import intrinsic

from dask_dbscan._kernels.jit import jit_inline
from dask_dbscan._kernels.simd import (
    Arguments,
    Intrinsic,
    Lanes,
    copysign,
    define_lanewise,
    emit_address,
    emit_broadcast,
    emit_call,
    emit_select,
    load_unchecked,
    maximum,
    minimum,
    subtract,
)
from dask_dbscan._spatial.axis_weights import AxisWeights, QuadraticForm

MAX_RADIUS = float(np.finfo(np.float64).max)


class KeyWindow(NamedTuple):
    """The largest difference between the keys of neighbors.

    A key that one float cannot hold is `value * scale + residual`, on two axes.
    """

    width: float
    residual: tuple[float, float] | None = None  # the scale, and the residual of `width`

    @property
    def n_axes(self) -> int:
        return 1 if self.residual is None else 2


class MinkowskiNorm(NamedTuple):
    """The reduced distance is the weighted sum of the absolute differences raised to `power`."""

    axes: int | tuple[int, ...]  # the number of metric axes, or a tuple of that length
    power: float
    factors: np.ndarray | None
    divisors: np.ndarray | None
    form: QuadraticForm | None
    periods: np.ndarray | None  # infinite for an open axis
    group_window: KeyWindow | None
    time_window: KeyWindow | None


class EuclideanNorm(MinkowskiNorm):
    pass


class ManhattanNorm(MinkowskiNorm):
    pass


class ChebyshevNorm(MinkowskiNorm):
    """The reduced distance is the largest absolute difference."""


_NORM_TYPES = {2: EuclideanNorm, 1: ManhattanNorm, np.inf: ChebyshevNorm}


def make_norm(
    power: float,
    n_axes: int,
    weights: AxisWeights | None = None,
    periods: np.ndarray | None = None,
    windows: tuple[KeyWindow | None, KeyWindow | None] = (None, None),
) -> MinkowskiNorm:
    axes = (0,) * n_axes if n_axes in (2, 3) else int(n_axes)
    norm_type = _NORM_TYPES.get(power, MinkowskiNorm)
    return norm_type(axes, float(power), *(weights or AxisWeights()), periods, *windows)


def count_key_axes(norm: MinkowskiNorm) -> int:
    return sum(window.n_axes for window in (norm.group_window, norm.time_window) if window)


@intrinsic
def count_axes(_: object, norm: types.NamedTuple) -> Intrinsic:
    """The numbers of metric axes and of all axes."""
    windows = [window for window in norm.types[-2:] if window != types.none]
    n_key_axes = sum(1 if window[1] == types.none else 2 for window in windows)
    result = types.UniTuple(types.intp, 2)

    def generate(context: BaseContext, builder: ir.IRBuilder, _: object, args: Arguments) -> object:
        n_axes = builder.extract_value(args[0], 0)
        if isinstance(norm[0], types.UniTuple):
            n_axes = context.get_constant(types.intp, len(norm[0]))
        n_all_axes = builder.add(n_axes, context.get_constant(types.intp, n_key_axes))
        return context.make_tuple(builder, result, [n_axes, n_all_axes])

    return result(norm), generate


@intrinsic
def accumulate(
    _: object, norm: types.NamedTuple, axis: types.Integer, total: Lanes, difference: Lanes
) -> Intrinsic:
    """Include the `difference` on `axis` in the reduced distance `total`."""

    def generate(context: BaseContext, builder: ir.IRBuilder, _: object, args: Arguments) -> object:
        fields, index, previous, term = args
        if norm.instance_class is EuclideanNorm:
            term = builder.fmul(term, term)
        else:
            term = emit_call(builder, "fabs", term)
        if norm.instance_class is MinkowskiNorm:
            power = emit_broadcast(builder, builder.extract_value(fields, 1), term.type)
            term = emit_call(builder, "pow", term, power)
        for name, operation in (("factors", builder.fmul), ("divisors", builder.fdiv)):
            field = norm.fields.index(name)
            if norm[field] != types.none:
                array = builder.extract_value(fields, field)
                weight = builder.load(emit_address(context, builder, norm[field], (array, index)))
                term = operation(term, emit_broadcast(builder, weight, term.type))
        if norm.instance_class is ChebyshevNorm:
            return emit_select(builder, ">", previous, term)
        return builder.fadd(previous, term)

    return total(norm, types.intp, total, total), generate


@define_lanewise
def _select_smaller_magnitude(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    magnitudes = (emit_call(builder, "fabs", value) for value in (a, b))
    return builder.select(builder.fcmp_ordered("<", *magnitudes), a, b)


@jit_inline
def get_axis_difference(periods: np.ndarray | None, axis: int, a: Lanes, b: Lanes) -> Lanes:
    """`a - b`, or on a periodic axis that of the nearest images. Both must be in [0, period)."""
    difference = subtract(a, b)
    if periods is None:
        return difference
    image = subtract(difference, copysign(load_unchecked(periods, axis), difference))
    return _select_smaller_magnitude(image, difference)


@jit_inline
def get_interval_gap(
    periods: np.ndarray | None, axis: int, a: tuple[Lanes, Lanes], b: tuple[Lanes, Lanes]
) -> Lanes:
    """A lower bound on the absolute difference between values of two (low, high) intervals."""
    gap = maximum(subtract(b[0], a[1]), subtract(a[0], b[1]))
    if periods is not None:
        span = maximum(subtract(b[1], a[0]), subtract(a[1], b[0]))
        gap = minimum(subtract(load_unchecked(periods, axis), span), gap)
    return maximum(gap, 0.0)
