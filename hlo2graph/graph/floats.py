"""Float formats by exact arithmetic on f32 or f64 values: rounding to one, and its bit patterns."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Value
from hlo2graph.hlo.dtypes import F32, F64, S32, S64, DType


def _powers(lowest: int, dtype: DType) -> Value:
    """The powers of two from 2**lowest up. A table is exact, which no runtime's Pow promises."""
    return g.constant(np.ldexp(1.0, np.arange(lowest, np.finfo(dtype).maxexp)), dtype)


def _binade(x: Value, lowest: int) -> tuple[Value, Value]:
    """The largest power of two up to |x| (at least 2**lowest), and its place from there."""
    own = np.finfo(x.dtype)
    lowest = max(lowest, own.minexp)
    size = g.Where(g.IsNaN(x), 1, g.clamp(g.Abs(x), 2.0**lowest, float(own.max)))
    nearest = g.cast(g.Round(g.Log(size) / math.log(2)), S32)
    guess = g.clamp(nearest, lowest, own.maxexp - 1) - lowest
    powers = _powers(lowest, x.dtype)
    place = guess - g.cast(g.Gather(powers, guess, axis=0) > size, S32)
    return g.Gather(powers, place, axis=0), place


def round_mantissa(x: Value, bits: int, lowest: int) -> Value:
    """Round to `bits` bits after the point, to even. Below 2**lowest the steps stay the same."""
    unit, place = _binade(x, lowest)
    scaled = x / unit * 2.0**bits
    if bits == 0:  # the last bit, which breaks a tie, is then the exponent's
        scaled = g.Where(
            g.Equal(g.Abs(scaled), 1.5) & g.Equal(g.Rem(place, 2), 1), scaled / 1.5, scaled
        )
    return g.Round(scaled) * 2.0**-bits * unit


def round_to(x: Value, dtype: DType) -> Value:
    """The value that `x` has once it is converted to the narrower `dtype`."""
    info = ml_dtypes.finfo(dtype)
    unit, _ = _binade(x, info.minexp)
    y = g.Round(x / unit * 2.0**info.nmant) * 2.0**-info.nmant * unit
    infinity, nan, minus_zero = np.array([np.inf, np.nan, -0.0]).astype(dtype).astype(float)
    largest = float(info.max)
    if np.isfinite(infinity):
        return g.Where(g.IsNaN(x), nan, g.clamp(y, -largest, largest))
    if np.isnan(minus_zero):  # only powers of two
        y = g.Where(x > 0, g.Max(y, float(info.min)), np.nan)
    elif not np.signbit(minus_zero):
        y = g.Where(g.Equal(y, 0), 0, y)
    return g.Where(g.Abs(y) > largest, y * infinity, y)


def remainder(a: Value, b: Value) -> Value:
    """C's fmod, by long division, in which no step rounds."""
    shape, info = g.broadcast_shapes(a.shape, b.shape), np.finfo(a.dtype)
    is_defined = g.is_finite(a) & (g.Abs(b) >= float(info.tiny))
    divisor = g.Where(is_defined, g.Abs(b), np.inf)
    digits = divisor / _binade(divisor, info.minexp)[0]

    def is_left(rest: Value) -> Value:
        return g.ReduceMax(rest >= divisor, axes=range(len(shape)))

    def take_away(rest: Value) -> list[Value]:
        multiple = digits * _binade(rest, info.minexp)[0]
        multiple = g.Where(multiple > rest, multiple / 2, multiple)
        return [g.Where(rest >= divisor, rest - multiple, rest)]

    start = g.Expand(g.Where(is_defined, g.Abs(a), np.nan), shape=shape)
    return g.with_sign(g.while_loop(is_left, take_away, [start])[0], g.is_negative(a))


def _pattern(value: float, dtype: DType) -> int:
    return int(np.array(value).astype(dtype).view(f"u{dtype.itemsize}"))


def _word_and_sign(bits: int) -> tuple[DType, int]:
    """The integer type that holds a pattern, and the value of the sign bit in it."""
    return S64 if bits == 64 else S32, (1 << (bits - 1)) * (-1 if bits >= 32 else 1)


def to_bits(x: Value, dtype: DType) -> Value:
    """The pattern, in an s32 or s64, of the `dtype` value in `x`. Every NaN gets the usual one."""
    info, x = ml_dtypes.finfo(dtype), x if x.dtype == F64 else g.cast(x, F32)
    unit, place = _binade(x, info.minexp)
    fraction = g.Where(g.is_finite(x), g.Abs(x) / unit * 2.0**info.nmant, 0)
    word, sign = _word_and_sign(info.bits)
    bits = g.cast(place, word) * (1 << info.nmant) + g.cast(fraction, word)
    bits = g.Where(g.is_finite(x), bits, _pattern(np.inf, dtype))
    return g.Where(
        g.IsNaN(x), _pattern(np.nan, dtype), g.Where(g.is_negative(x), bits + sign, bits)
    )


def from_bits(bits: Value, dtype: DType) -> Value:
    """The `dtype` value, in an f32 or f64, of a pattern. One of 16 bits is not negative."""
    info = ml_dtypes.finfo(dtype)
    if info.bits <= 8:
        table = np.arange(1 << info.bits, dtype=np.uint8).view(dtype)
        return g.Gather(g.constant(table, F32), g.cast(bits, S32), axis=0)
    word, sign = _word_and_sign(info.bits)
    wide, bits = (F64 if dtype == F64 else F32), g.cast(bits, word)
    negative = bits < 0 if sign < 0 else bits >= sign
    bits, one = g.Where(negative, bits - sign, bits), 1 << info.nmant
    infinity = _pattern(np.inf, dtype)
    place = g.clamp(bits / one, 1, infinity // one - 1) - 1
    unit = g.Gather(_powers(info.minexp, wide), place, axis=0)
    size = g.cast(bits - place * one, wide) * 2.0**-info.nmant * unit
    size = g.Where(bits > infinity, np.nan, g.Where(g.Equal(bits, infinity), np.inf, size))
    return g.with_sign(size, negative)
