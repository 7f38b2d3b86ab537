"""Elementary functions of f32 and f64, to the precision of the type, and the bits of floats."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Value, floats
from hlo2graph.graph.expansions.table import EXPANSIONS, expands
from hlo2graph.hlo import dtypes
from hlo2graph.hlo.dtypes import F32, F64, DType

_LARGE = 1e9  # from here on, x² ± 1 is x² even in f64
_ERFC_PIVOT = 3.0
_ERFC_END = 26.5  # erfc is about 1e-307 there

EXPANSIONS.update(
    Reciprocal=lambda x: 1 / x,
    Rsqrt=lambda x: g.Reciprocal(g.Sqrt(x)),
    Asin=lambda x: g.Atan2(x, g.Sqrt((1 - x) * (1 + x))),
    Acos=lambda x: g.Atan2(g.Sqrt((1 - x) * (1 + x)), x),
    Atanh=lambda x: (g.Log1p(x) - g.Log1p(-x)) / 2,
    Sigmoid=lambda x: g.Reciprocal(1 + g.Exp(-x)),
    Silu=lambda x: x * g.Sigmoid(x),
    Relu=lambda x: g.Max(x, 0),
    Clip=g.clamp,
    IsNaN=lambda x: ~g.Equal(x, x),
)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The coefficients go from the constant term up."""
    total = g.constant(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


@expands("Gelu")
def gelu(x: Value, *, approximate: bool) -> Value:
    if approximate:
        curve = g.Tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        curve = g.Erf(x / math.sqrt(2))
    return x * (curve + 1) * 0.5


@expands("Expm1")
def expm1(x: Value) -> Value:
    grown = g.Exp(x)
    return g.Where(g.Abs(x) > 0.5, grown - 1, g.Tanh(x / 2) * (grown + 1))


@expands("Log1p")
def log1p(x: Value) -> Value:
    """The factor x / (u - 1) undoes the rounding of u = 1 + x."""
    u = x + 1
    return g.Where(g.Equal(u, 1) | g.Equal(u, math.inf), 1, g.Log(u) / (u - 1)) * x


def sine_and_cosine(x: Value) -> tuple[Value, Value]:
    """Of f64, with all their digits near their zeros too, where a runtime's own have few."""
    quarters = g.Where(g.Abs(x) < 1e7, g.Round(x / (math.pi / 2)), 0)
    # Pi / 2 in three parts, of which the first two are short enough to multiply exactly.
    head = float(np.float32(math.pi / 2))
    rest = x - quarters * head - quarters * (math.pi / 2 - head) - quarters * math.cos(math.pi / 2)
    quadrant = g.cast(quarters - g.Floor(quarters / 4) * 4, dtypes.S32)
    a, b = (g.Gather(g.constant(t, F64), quadrant, axis=0) for t in ([1, 0, -1, 0], [0, 1, 0, -1]))
    sin, half = g.Sin(rest), g.Sin(rest / 2)
    cos = 1 - 2 * half * half
    return g.Where(~g.Equal(x, 0), a * sin + b * cos, x), a * cos - b * sin


@expands("Cos")
def cosine(x: Value) -> Value:
    return g.cast(sine_and_cosine(g.cast(x, F64))[1], x.dtype)


@expands("Tan")
def tan(x: Value) -> Value:
    return g.Div(*sine_and_cosine(x)) if x.dtype == F64 else g.Sin(x) / g.Cos(x)


@expands("Sinh")
def sinh(x: Value) -> Value:
    less_one = g.Expm1(x)
    near = (less_one + less_one / (less_one + 1)) / 2
    return g.Where(g.Abs(x) > 1, g.Cosh(x) * g.Tanh(x), near)


@expands("Cosh")
def cosh(x: Value) -> Value:
    root = g.Exp(g.Abs(x) / 2)  # exp(x) overflows before cosh(x) does
    return root / 2 * root + 0.5 / root / root


@expands("Asinh")
def asinh(x: Value) -> Value:
    size = g.Abs(x)
    near = g.Log1p(size + size * size / (1 + g.Sqrt(1 + size * size)))
    return g.with_sign(g.Where(size > _LARGE, g.Log(size) + math.log(2), near), g.is_negative(x))


@expands("Acosh")
def acosh(x: Value) -> Value:
    near = g.Log1p(x - 1 + g.Sqrt(x - 1) * g.Sqrt(x + 1))
    return g.Where(x > _LARGE, g.Log(x) + math.log(2), near)


@expands("Atan")
def atan(x: Value) -> Value:
    """Fold the angle below 45 degrees, halve it twice, and sum the Taylor series."""
    size = g.Abs(x)
    t = g.Min(size, g.Reciprocal(size))
    for _ in range(2):
        t = t / (1 + g.Sqrt(1 + t * t))
    angle = t * _polynomial(t * t, [4 * (-1) ** k / (2 * k + 1) for k in range(12)])
    return g.with_sign(g.Where(size > 1, math.pi / 2 - angle, angle), g.is_negative(x))


@expands("Atan2")
def atan2(y: Value, x: Value) -> Value:
    rise, run = g.Abs(y), g.Abs(x)
    slope = g.Where(g.Equal(rise, run), g.cast(rise > 0, x.dtype), rise / run)  # 0/0 and inf/inf
    angle = g.Atan(slope)
    return g.with_sign(g.Where(g.is_negative(x), math.pi - angle, angle), g.is_negative(y))


@functools.cache
def _erfc_coefficients(degree: int) -> list[float]:
    """A Chebyshev fit of erfc(x) exp(x²) (1 + 2x), nearly flat in t = (x - 3) / (x + 3)."""

    def flat(t: float) -> float:
        x = _ERFC_PIVOT * (1 + t) / (1 - t)
        return math.erfc(x) * math.exp(x * x) * (1 + 2 * x)

    domain = [-1, (_ERFC_END - _ERFC_PIVOT) / (_ERFC_END + _ERFC_PIVOT)]
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(flat), degree, domain)
    return [float(c.real) for c in fit.convert(kind=np.polynomial.Polynomial).coef]


@expands("Erfc")
def erfc(x: Value) -> Value:
    size = g.Min(g.Abs(x), 30)
    t = (size - _ERFC_PIVOT) / (size + _ERFC_PIVOT)
    flat = _polynomial(t, _erfc_coefficients(21 if x.dtype == F64 else 10))
    tail = flat / (1 + 2 * size) * g.Exp(-size * size)
    return g.Where(x < 0, 2 - tail, tail)


@expands("Erf")
def erf(x: Value) -> Value:
    terms = range(12 if x.dtype == F64 else 6)
    taylor = [2 / math.sqrt(math.pi) * (-1) ** k / math.factorial(k) / (2 * k + 1) for k in terms]
    return g.Where(g.Abs(x) > 0.5, 1 - g.Erfc(x), x * _polynomial(x * x, taylor))


@expands("BitCast")
def bitcast(x: Value, *, dtype: DType) -> Value:
    """Exact, but for the sign and payload of a NaN, which no arithmetic can read or set."""
    unsigned = dtypes.integer(dtypes.bits(dtype), signed=False)
    if dtypes.is_float(x.dtype):
        bits = floats.to_bits(x, x.dtype)
    else:
        bits = x if dtypes.bits(dtype) >= 32 else g.cast(x, unsigned)
    return g.cast(floats.from_bits(bits, dtype) if dtypes.is_float(dtype) else bits, dtype)


@expands("TotalOrder")
def total_order(x: Value) -> Value:
    bits = g.BitCast(x, dtype=dtypes.S32 if x.dtype == F32 else dtypes.S64)
    return g.Where(bits < 0, dtypes.limits(bits.dtype)[1] - bits, bits)  # this wraps
