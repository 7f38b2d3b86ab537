"""Ops on complex numbers, as ops on their parts. Branch cuts and signed zeros follow C99."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from hlo2graph.graph.arrays import is_finite, is_negative, with_sign
from hlo2graph.graph.builder import ON_COMPLEX, constant
from hlo2graph.graph.core import Value
from hlo2graph.graph.ops import elementwise as e
from hlo2graph.graph.ops.elementwise import Complex, Equal, Imag, Real, Where
from hlo2graph.graph.table import OPS
from hlo2graph.hlo import dtypes

INF = math.inf


def _linear(name: str, *inputs: Value, **attrs: Any) -> Value:
    def on(part: Callable[[Value], Value]) -> Value:
        return OPS[name](*(part(x) if dtypes.is_complex(x.dtype) else x for x in inputs), **attrs)

    return Complex(on(Real), on(Imag))


def _bilinear(name: str, x: Value, y: Value, **attrs: Any) -> Value:
    times = functools.partial(OPS[name], **attrs)
    a, b, c, d = Real(x), Imag(x), Real(y), Imag(y)
    return Complex(times(a, c) - times(b, d), times(a, d) + times(b, c))


for _name, _op in OPS.items():
    if _op.linear or _op.bilinear:
        ON_COMPLEX[_name] = functools.partial(_linear if _op.linear else _bilinear, _name)


def _on_parts(name: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """The function takes the real and imaginary part of each operand."""

    def register(function: Callable[..., Value]) -> Callable[..., Value]:
        ON_COMPLEX[name] = lambda *zs: function(*(p for z in zs for p in (Real(z), Imag(z))))
        return function

    return register


def _is_infinite(x: Value) -> Value:
    return Equal(e.Abs(x), INF)


def _times(x: Value, y: Value) -> Value:
    """x * y, where a zero `y` stays even if `x` is infinite or NaN."""
    return Where(~Equal(y, 0), x * y, y)


def _times_i(z: Value) -> Value:
    return Complex(-Imag(z), Real(z))


def _over_i(z: Value) -> Value:
    return Complex(Imag(z), -Real(z))


@_on_parts("Equal")
def _equal(a: Value, b: Value, c: Value, d: Value) -> Value:
    return Equal(a, c) & Equal(b, d)


@_on_parts("Less")
def _less(a: Value, b: Value, c: Value, d: Value) -> Value:
    return (a < c) | (Equal(a, c) & (b < d))


@_on_parts("Div")
def _divide(a: Value, b: Value, c: Value, d: Value) -> Value:
    """Smith's method, which scales by the divisor's larger part, with C99's infinite cases."""
    turn = e.Abs(c) < e.Abs(d)
    large, small = Where(turn, d, c), Where(turn, c, d)
    ratio = small / large
    scale = large + small * ratio
    real = Where(turn, a * ratio + b, a + b * ratio) / scale
    imag = Where(turn, b * ratio - a, b - a * ratio) / scale

    def direction(x: Value) -> Value:
        return with_sign(e.Cast(_is_infinite(x), dtype=x.dtype), is_negative(x))

    def product(a: Value, b: Value, c: Value, d: Value, factor: float) -> Value:
        return Complex((a * c + b * d) * factor, (b * c - a * d) * factor)

    pole = with_sign(constant(INF, c.dtype), is_negative(c))
    huge_top = (_is_infinite(a) | _is_infinite(b)) & is_finite(c) & is_finite(d)
    huge_bottom = (_is_infinite(c) | _is_infinite(d)) & is_finite(a) & is_finite(b)
    plain = Complex(real, imag)
    edge = Where(huge_bottom, product(a, b, direction(c), direction(d), 0), plain)
    edge = Where(huge_top, product(direction(a), direction(b), c, d, INF), edge)
    edge = Where(Equal(c, 0) & Equal(d, 0), Complex(pole * a, pole * b), edge)
    return Where(e.IsNaN(real) & e.IsNaN(imag), edge, plain)


def _larger_and_ratio(a: Value, b: Value) -> tuple[Value, Value]:
    large, small = e.Max(e.Abs(a), e.Abs(b)), e.Min(e.Abs(a), e.Abs(b))
    ratio = Where(Equal(large, small), 1, small / large)
    return large, ratio * ratio


@_on_parts("Abs")
def _abs(a: Value, b: Value) -> Value:
    large, squared = _larger_and_ratio(a, b)
    return large * e.Sqrt(1 + squared)


@_on_parts("Sign")
def _sign(a: Value, b: Value) -> Value:
    length = _abs(a, b)
    length = Where(Equal(length, 0), 1, length)
    return Complex(a / length, b / length)


@_on_parts("Sqrt")
def _sqrt(a: Value, b: Value) -> Value:
    large, squared = _larger_and_ratio(a, b)
    share = Where(Equal(e.Abs(a), large), 1, e.Abs(a) / large)
    major = Where(_is_infinite(b), INF, e.Sqrt(large) * e.Sqrt((share + e.Sqrt(1 + squared)) / 2))
    minor = Where(Equal(major, 0), 0, Where(_is_infinite(b), INF, e.Abs(b) / major / 2))
    return Complex(
        Where(a < 0, minor, major), with_sign(Where(a < 0, major, minor), is_negative(b))
    )


@_on_parts("Rsqrt")
def _rsqrt(a: Value, b: Value) -> Value:
    root, length = _sqrt(a, b), _abs(a, b)
    y = Where(
        _is_infinite(a) | _is_infinite(b), 0, Complex(Real(root) / length, -Imag(root) / length)
    )
    return Where(Equal(length, 0), constant(complex(INF, math.nan), y.dtype), y)


@_on_parts("Exp")
def _exp(a: Value, b: Value) -> Value:
    root = e.Exp(a / 2)  # the product may be finite where exp(a) is not
    return Complex(root * e.Cos(b) * root, Where(~Equal(b, 0), root * e.Sin(b) * root, b))


@_on_parts("Expm1")
def _expm1(a: Value, b: Value) -> Value:
    half = e.Sin(b / 2)
    return Complex(e.Expm1(a) * e.Cos(b) - 2 * half * half, Imag(_exp(a, b)))


@_on_parts("Log")
def _log(a: Value, b: Value) -> Value:
    large, squared = _larger_and_ratio(a, b)
    return Complex(e.Log(large) + e.Log1p(squared) / 2, e.Atan2(b, a))


@_on_parts("Log1p")
def _log1p(a: Value, b: Value) -> Value:
    far, is_near = _log(a + 1, b), e.Max(e.Abs(a), e.Abs(b)) < 0.5
    return Complex(Where(is_near, e.Log1p(a * (a + 2) + b * b) / 2, Real(far)), Imag(far))


@_on_parts("Sinh")
def _sinh(a: Value, b: Value) -> Value:
    return Complex(e.Sinh(a) * e.Cos(b), _times(e.Cosh(a), e.Sin(b)))


@_on_parts("Cosh")
def _cosh(a: Value, b: Value) -> Value:
    return Complex(e.Cosh(a) * e.Cos(b), _times(e.Sinh(a), e.Sin(b)))


@_on_parts("Tanh")
def _tanh(a: Value, b: Value) -> Value:
    """(sinh a cosh a + i sin b cos b) / (sinh² a + cos² b), divided through by cosh² a."""
    t, sech = e.Tanh(a), e.Reciprocal(e.Cosh(a))
    sin, cos = e.Sin(b) * sech, e.Cos(b) * sech
    bottom = t * t + cos * cos
    return Where(_is_infinite(a), Complex(t, sech), Complex(t / bottom, sin * cos / bottom))


@_on_parts("Pow")
def _power(a: Value, b: Value, c: Value, d: Value) -> Value:
    length, angle = _abs(a, b), e.Atan2(b, a)
    size, turn = e.Pow(length, c) * e.Exp(-d * angle), c * angle + _times(e.Log(length), d)
    y = Complex(size * e.Cos(turn), _times(size, e.Sin(turn)))
    y = Where(Equal(length, 0) & Equal(d, 0) & (c > 0), 0, y)
    return Where((Equal(c, 0) & Equal(d, 0)) | (Equal(a, 1) & Equal(b, 0)), 1, y)


# Kahan's formulas, from "Branch cuts for complex elementary functions" (1987).


@_on_parts("Asin")
def _asin(a: Value, b: Value) -> Value:
    s, t = _sqrt(1 - a, -b), _sqrt(1 + a, b)
    real = e.Atan2(a, Real(s) * Real(t) - Imag(s) * Imag(t))
    return Complex(real, e.Asinh(Real(s) * Imag(t) - Imag(s) * Real(t)))


@_on_parts("Acos")
def _acos(a: Value, b: Value) -> Value:
    s, t = _sqrt(1 - a, -b), _sqrt(1 + a, b)
    return Complex(2 * e.Atan2(Real(s), Real(t)), e.Asinh(Real(t) * Imag(s) - Imag(t) * Real(s)))


@_on_parts("Acosh")
def _acosh(a: Value, b: Value) -> Value:
    s, t = _sqrt(a - 1, b), _sqrt(a + 1, b)
    return Complex(e.Asinh(Real(s) * Real(t) + Imag(s) * Imag(t)), 2 * e.Atan2(Imag(s), Real(t)))


@_on_parts("Atanh")
def _atanh(a: Value, b: Value) -> Value:
    twice = _log1p(a, b) - _log1p(-a, -b)
    return Complex(Real(twice) / 2, Imag(twice) / 2)


ON_COMPLEX.update(
    LessOrEqual=lambda x, y: (x < y) | Equal(x, y),
    Greater=lambda x, y: y < x,
    GreaterOrEqual=lambda x, y: y <= x,
    Max=lambda x, y: Where(x >= y, x, y),
    Min=lambda x, y: Where(x <= y, x, y),
    IsNaN=lambda z: e.IsNaN(Real(z)) | e.IsNaN(Imag(z)),
    Reciprocal=lambda z: 1 / z,
    Sigmoid=lambda z: 1 / (1 + e.Exp(-z)),
    Sin=lambda z: _over_i(e.Sinh(_times_i(z))),
    Cos=lambda z: e.Cosh(_times_i(z)),
    Tan=lambda z: _over_i(e.Tanh(_times_i(z))),
    Asinh=lambda z: _over_i(e.Asin(_times_i(z))),
    Atan=lambda z: _over_i(e.Atanh(_times_i(z))),
    Atan2=lambda y, x: _over_i(e.Log((x + _times_i(y)) / e.Sqrt(x * x + y * y))),
)
