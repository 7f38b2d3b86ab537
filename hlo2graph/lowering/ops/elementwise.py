"""Arithmetic, comparison and selection. Bit operations are in `bits`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from hlo2graph import graph as g
from hlo2graph.graph import Value, floats
from hlo2graph.hlo import Instruction, dtypes
from hlo2graph.hlo.dtypes import F32, F64, PRED, U8, DType
from hlo2graph.lowering.registry import lowers_elementwise, result_shape


def one_to_one(table: dict[str, Callable[..., Value]]) -> None:
    for opcode, function in table.items():
        lowers_elementwise(opcode)(lambda op, *xs, function=function: function(*xs))


def _or_on_pred(number: Callable[..., Value], logic: Callable[..., Value]) -> Callable[..., Value]:
    return lambda a, b: logic(a, b) if a.dtype == PRED else number(a, b)


maximum, minimum = _or_on_pred(g.Max, g.Or), _or_on_pred(g.Min, g.And)
COMBINERS = {
    "Add": _or_on_pred(g.Add, g.Or),
    "Mul": _or_on_pred(g.Mul, g.And),
    "Max": maximum,
    "Min": minimum,
}

one_to_one(
    {
        "add": COMBINERS["Add"],
        "subtract": _or_on_pred(g.Sub, g.Xor),
        "multiply": COMBINERS["Mul"],
        "maximum": maximum,
        "minimum": minimum,
        "clamp": lambda low, x, high: minimum(maximum(x, low), high),
        "fma": g.Fma,
        "negate": g.Neg,
        "abs": lambda x: x if dtypes.is_unsigned(x.dtype) else g.Abs(x),
        "floor": g.Floor,
        "ceil": g.Ceil,
        "round-nearest-even": g.Round,
        "sqrt": g.Sqrt,
        "rsqrt": g.Rsqrt,
        "exponential": g.Exp,
        "exp2": lambda x: g.Pow(2, x),
        "exponential-minus-one": g.Expm1,
        "log": g.Log,
        "log-plus-one": g.Log1p,
        "logistic": g.Sigmoid,
        "sine": g.Sin,
        "cosine": g.Cos,
        "tan": g.Tan,
        "asin": g.Asin,
        "acos": g.Acos,
        "atan": g.Atan,
        "atan2": g.Atan2,
        "sinh": g.Sinh,
        "cosh": g.Cosh,
        "tanh": g.Tanh,
        "asinh": g.Asinh,
        "acosh": g.Acosh,
        "atanh": g.Atanh,
        "erf": g.Erf,
        "erfc": g.Erfc,
        "is-finite": g.is_finite,
        "complex": g.Complex,
        "real": g.Real,
        "imag": g.Imag,
    }
)


@lowers_elementwise("select")
def select(op: Instruction, condition: Value, a: Any, b: Any) -> Any:
    if isinstance(a, tuple):  # old producers select whole tuples
        return tuple(select(op, condition, *pair) for pair in zip(a, b, strict=True))
    return g.Where(condition, a, b)


@lowers_elementwise("compare")
def compare(op: Instruction, a: Value, b: Value, *, direction: str, total_order: bool) -> Value:
    if total_order and dtypes.is_float(a.dtype):
        a, b = total_order_key(a), total_order_key(b)
    if direction in ("EQ", "NE"):
        if a is b and dtypes.is_float(a.dtype):
            return g.IsNaN(a) if direction == "NE" else ~g.IsNaN(a)
        return g.Equal(a, b) if direction == "EQ" else ~g.Equal(a, b)
    if a.dtype == PRED:
        a, b = g.cast(a, U8), g.cast(b, U8)
    return getattr(operator, direction.lower())(a, b)


def total_order_key(x: Value) -> Value:
    return g.TotalOrder(_at_least_f32(x))


@lowers_elementwise("divide")
def divide(op: Instruction, a: Value, b: Value) -> Value:
    if not _may_trap(b):
        return a / b
    # XLA gives all ones for x / 0, and wraps the lowest value / -1. A CPU would trap on both.
    quotient = a / _harmless(b)
    if dtypes.is_signed(a.dtype):
        quotient = g.Where(g.Equal(b, -1), -a, quotient)
    return g.Where(g.Equal(b, 0), -1, quotient)


@lowers_elementwise("remainder")
def remainder(op: Instruction, a: Value, b: Value) -> Value:
    if not _may_trap(b):
        return g.Rem(a, b)
    return g.Where(g.Equal(b, 0), a, g.Rem(a, _harmless(b)))


def _may_trap(divisor: Value) -> bool:
    return dtypes.is_integer(divisor.dtype) and g.scalar(divisor) in (None, 0, -1)


def _harmless(divisor: Value) -> Value:
    traps = g.Equal(divisor, 0)
    if dtypes.is_signed(divisor.dtype):
        traps = traps | g.Equal(divisor, -1)
    return g.Where(traps, 1, divisor)


@lowers_elementwise("power")
def power(op: Instruction, base: Value, exponent: Value) -> Value:
    if not dtypes.is_integer(base.dtype):
        return g.Pow(base, exponent)
    shape = g.broadcast_shapes(base.shape, exponent.shape)
    wide = dtypes.S64

    def square(_: Value, result: Value, factor: Value, rest: Value) -> list[Value]:
        half = rest / 2
        return [g.Where(g.Equal(half + half, rest), result, result * factor), factor * factor, half]

    counted = g.cast(exponent, dtypes.U64 if exponent.dtype == dtypes.U64 else wide)
    start = [g.full(shape, 1, wide), g.cast(base, wide), counted]
    result = g.cast(g.for_loop(dtypes.bits(base.dtype), square, start)[0], base.dtype)
    if dtypes.is_unsigned(base.dtype):
        return result
    return g.Where((exponent >= 0) | g.Equal(g.Abs(base), 1), result, 0)


@lowers_elementwise("sign")
def sign(op: Instruction, x: Value) -> Value:
    if dtypes.is_float(x.dtype):
        return g.Where(g.Abs(x) > 0, g.Sign(x), x)  # NaN and both zeros stay
    return g.Sign(x)


@lowers_elementwise("round-nearest-afz")
def round_away_from_zero(op: Instruction, x: Value) -> Value:
    even = g.Round(x)
    return g.Where(g.Equal(g.Abs(x - even), 0.5), x + g.Sign(x) * 0.5, even)


@lowers_elementwise("log2")
def log2(op: Instruction, x: Value) -> Value:
    if dtypes.is_complex(x.dtype):
        log = g.Log(x)
        return g.Complex(g.Real(log) / math.log(2), g.Imag(log) / math.log(2))
    # The nearest power of two is taken out first, so that its own logarithm is a whole number.
    wide = _at_least_f32(x)
    most = -np.finfo(wide.dtype).minexp
    whole = g.clamp(g.Round(g.Log(wide) / math.log(2)), -most, most)
    return g.cast(whole + g.Log(wide / g.Pow(2, whole)) / math.log(2), x.dtype)


@lowers_elementwise("cbrt")
def cube_root(op: Instruction, x: Value) -> Value:
    if dtypes.is_complex(x.dtype):
        return g.Pow(x, 1 / 3)
    wide = _at_least_f32(x)
    return g.cast(g.with_sign(g.Pow(g.Abs(wide), 1 / 3), g.is_negative(wide)), x.dtype)


@lowers_elementwise("reduce-precision")
def reduce_precision(op: Instruction, x: Value, *, exponent_bits: int, mantissa_bits: int) -> Value:
    source, y = ml_dtypes.finfo(x.dtype), _at_least_f32(x)
    if mantissa_bits < source.nmant:
        y = floats.round_mantissa(y, mantissa_bits, source.minexp)
    if exponent_bits < source.nexp:
        bias = 2 ** (exponent_bits - 1) - 1
        y = g.Where(g.Abs(y) >= 2.0 ** (bias + 1), y * np.inf, y)
        y = y * g.cast(g.Abs(y) >= 2.0 ** (1 - bias), y.dtype)  # there are no subnormals
    return g.cast(y, x.dtype)


@lowers_elementwise("convert")
def convert(op: Instruction, x: Value) -> Value:
    return converted(x, result_shape(op).dtype)


def converted(x: Value, dtype: DType) -> Value:
    """XLA's convert: from a float to an integer it saturates, and NaN is 0."""
    if not (dtypes.is_integer(dtype) and dtypes.is_float(dtypes.real_part(x.dtype))):
        return g.cast(x, dtype)
    x = _at_least_f32(g.Real(x))
    low, high = dtypes.limits(dtype)
    past = x.dtype.type(high + 1)
    below = min(float(np.nextafter(past, 0)), high)
    whole = g.cast(g.Where(g.IsNaN(x), 0, g.clamp(x, low, below)), dtype)
    return whole if below == high else g.Where(x >= float(past), high, whole)


def _at_least_f32(x: Value) -> Value:
    return x if x.dtype == F64 else g.cast(x, F32)
