"""lgamma and digamma, which JAX calls in a library of its own since 0.12."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Value
from hlo2graph.graph.expansions.functions import _polynomial
from hlo2graph.hlo import Instruction
from hlo2graph.hlo.dtypes import F32, F64
from hlo2graph.lowering.registry import lowers_custom_call

_LARGE = 8  # from here on, Stirling's series has the precision of f64
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}


def _lowers(function: Callable[[Value], Value]) -> None:
    @lowers_custom_call(*(f"{on}_{function.__name__}_ffi" for on in ("cpu", "cu", "hip")))
    def rule(op: Instruction, x: Value) -> Value:
        return g.cast(function(x if x.dtype == F64 else g.cast(x, F32)), x.dtype)


@_lowers
def lgamma(x: Value) -> Value:
    y = g.Where(x < 0.5, 1 - x, x)
    log, inverse = g.Log(y), g.Reciprocal(y)
    series = _polynomial(inverse * inverse, [b / (k * (k - 1)) for k, b in _BERNOULLI.items()])
    far = (y - 0.5) * (log - 1) + (math.log(2 * math.pi) - 1) / 2 + series * inverse
    near = (y - 1) * (y - 2) * _polynomial(log - math.log(2), _fit(23 if x.dtype == F64 else 11))
    direct = g.Where(y < _LARGE, near, far)
    reflected = -g.Log(g.Abs(g.Sin(_angle(x))) / math.pi) - direct
    return g.Where(g.Equal(g.Abs(x), math.inf), math.inf, g.Where(x < 0.5, reflected, direct))


@functools.cache
def _fit(degree: int) -> list[float]:
    """lgamma(y) over its zeros (y - 1) (y - 2), as a polynomial in log(y / 2), from 1/2 to 8."""

    def smooth(t: float) -> float:
        y = 2 * math.exp(t)
        return math.lgamma(y) / ((y - 1) * (y - 2))

    reach = math.log(_LARGE / 2)
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(smooth), degree, [-reach, reach])
    return [float(c.real) for c in fit.convert(kind=np.polynomial.Polynomial).coef]


@_lowers
def digamma(x: Value) -> Value:
    y = g.Where(x < 0, 1 - x, x)
    inverse = g.Reciprocal(y + _LARGE)
    square = inverse * inverse
    series = _polynomial(square, [b / k for k, b in _BERNOULLI.items()])
    direct = g.Log(y + _LARGE) - inverse / 2 - series * square
    for step in reversed(range(_LARGE)):
        direct = direct - g.Reciprocal(y + step if step else y)
    angle = _angle(x)
    reflected = g.Where(g.Equal(angle, 0), math.nan, direct - math.pi / g.Tan(angle))
    return g.Where(x < 0, reflected, direct)


def _angle(x: Value) -> Value:
    """Pi times `x`, less whole half turns, which are taken off before anything is rounded."""
    return (x - g.Round(x)) * math.pi
