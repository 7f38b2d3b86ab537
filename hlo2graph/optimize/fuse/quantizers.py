"""Activations that the program rounds to 8 bits, by a scale that it takes from their peak."""

from __future__ import annotations

import math

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Value, sizes
from hlo2graph.hlo.dtypes import F32, S8, U8
from hlo2graph.optimize.driver import may_fuse
from hlo2graph.optimize.matching import multiples, number
from hlo2graph.optimize.views.axes import View

_MOST_STEPS = 6  # a rounding, the program's clamp, and the clamp and the choice of a cast
_ZERO = 128


def quantized(y: Value) -> Value | None:
    """s8(round(x / (max|x| / 127))) + 128 -> Quantize(x), in u8.

    The cast makes 0 of NaN, and Quantize anything. But only 0 / 0 is NaN here, if `x` is finite.
    """
    if y.op != "Cast" or (y.dtype, y.inputs[0].dtype) != (S8, F32):
        return None
    quotient, limit, is_rounded = _unclamped(View.of(y.inputs[0]))
    if not is_rounded or quotient.op != "Div" or not may_fuse(y.inputs[0], "Quantize"):
        return None
    x, scale = quotient.inputs
    cut = min(scale.constant_axes, default=y.rank)
    if any(y.shape[axis] != 1 for axis in {*range(cut, y.rank)} - {*scale.constant_axes}):
        return None
    if _share_of_peak(scale, x) * (limit + 0.25) < 1:  # the clamp may matter
        return None
    rows = sizes.product(y.shape[:cut])
    steps = g.Max(g.Reshape(scale.taken(range(cut)).whole(), shape=[rows]), np.finfo(F32).tiny)
    matrix = g.grouped(x.whole(), range(cut), range(cut, y.rank))
    return g.Reshape(g.Quantize(matrix, steps, g.full([rows], _ZERO, U8), axis=0), shape=y.shape)


def _unclamped(y: View) -> tuple[View, float, bool]:
    """What `y` clamps, the size up to which it leaves that alone, and whether it rounds it."""
    limit, is_rounded = math.inf, False
    for _ in range(_MOST_STEPS):
        match y:
            case View("Round", [x]):
                y, is_rounded = x, True
            case View("Clip", [x, low, high]):
                y, limit = x, min(limit, -(number(low) or 0), number(high) or 0)
            case View("Where", [View("IsNaN", [tested]), zero, x]) if number(zero) == 0:
                if _unclamped(tested)[0] == _unclamped(x)[0]:
                    y = x
    return y, math.floor(min(limit, _ZERO - 1)), is_rounded


def _share_of_peak(scale: View, x: View, depth: int = 2) -> float:
    """A number `c` for which `scale` is at least `c * max|x|`, or else 0."""
    for factor, y in multiples(scale):
        terms = y.reduced("ReduceMax")
        if terms and terms.op == "Abs" and terms.inputs[0] == x:
            return max(factor, 0)
        for inner, floor in (y.inputs, y.inputs[::-1]) if y.op in ("Add", "Max") and depth else ():
            if (number(floor) or 0) > 0:
                return max(factor, 0) * _share_of_peak(inner, x, depth - 1)
    return 0
